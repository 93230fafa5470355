// The form for a new reservation. As it is filled in, the planner says what it would get.

import { call, errorMessage, write } from "./api.js";
import { element, find, setText, updateChildren } from "./dom.js";
import { devices, fieldTime, HOUR, localSentence, period, rfc3339 } from "./format.js";

/** @import { Area, Scene } from "./paint.js" */

const TYPING_PAUSE_MS = 250;

/** @type {(name: string) => HTMLInputElement} */
const field = (name) => find(`reserve-${name}`, HTMLInputElement);

/** @type {(word: string) => string} */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export class Reserve {
  #form = find("reserve", HTMLFormElement);
  #note = find("reserve-note", HTMLElement);
  /** Counts the edits, so that an answer which arrives after a later edit can be ignored. */
  #editCount = 0;
  #pause = 0;
  /** @type {Map<string, number>} The instant for each time's text, which is ambiguous when clocks go back. */
  #instants = new Map();

  /**
   * @param {Scene} scene
   * @param {{offered: () => void, booked: (id: number) => void}} on
   */
  constructor(scene, on) {
    this.scene = scene;
    this.on = on;
    this.#form.addEventListener("input", (event) => {
      if (event.target !== field("name")) scene.marked = null;
      clearTimeout(this.#pause);
      this.#pause = setTimeout(() => this.#preview(), TYPING_PAUSE_MS);
    });
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#book();
    });
  }

  /** @param {Area | null} area Without one, the form offers any GPU for an hour. */
  open(area) {
    const { layout, store } = this.scene;
    const rows = Array.from({ length: area ? area.lastRow - area.firstRow + 1 : 0 }, (_, step) => step);
    const gpus = rows.flatMap((step) => layout.row((area?.firstRow ?? 0) + step)?.gpu ?? []);
    const types = new Set(gpus.map((gpu) => gpu.type));
    const { start, end } = area ?? { start: store.now(), end: store.now() + HOUR };
    field("name").value = "";
    field("nodes").value = [...new Set(gpus.map((gpu) => gpu.node))].join(",");
    field("count").value = `${gpus.length || 1}`;
    field("type").value = types.size === 1 ? [...types].join() : "";
    field("from").value = start > store.now() ? fieldTime(start) : "";
    field("until").value = fieldTime(end);
    this.#instants = new Map(
      area
        ? [
            [`from${fieldTime(start)}`, start],
            [`until${fieldTime(end)}`, end],
          ]
        : [],
    );
    this.#form.hidden = false;
    field("name").focus();
    this.#preview();
  }

  close() {
    clearTimeout(this.#pause);
    [this.#form.hidden, this.scene.offer] = [true, null];
    this.#editCount += 1;
  }

  /** @returns {string[]} The form's values as flags of `berth alloc`. */
  #flags() {
    const text = (/** @type {string} */ name) => field(name).value.trim();
    const time = (/** @type {string} */ name) => {
      const instant = this.#instants.get(name + text(name)) ?? new Date(text(name)).getTime();
      return Number.isNaN(instant) ? "" : rfc3339(instant);
    };
    const flags = {
      "job-name": text("name"),
      gpus: [text("type"), text("count")].filter(Boolean).join(":"),
      nodelist: text("nodes"),
      at: time("from"),
      until: time("until"),
    };
    return Object.entries(flags).flatMap(([flag, value]) => (value ? [`--${flag}=${value}`] : []));
  }

  async #preview() {
    const [edition, flags] = [++this.#editCount, this.#flags()];
    const words = ["berth alloc", ...flags.map(quoted)].map((word) => element("span", "", `${word} `));
    updateChildren(find("reserve-command", HTMLElement), words);
    setText(this.#note, "Asking the planner…", "muted");
    try {
      const plan = await call("when", { flags });
      if (edition !== this.#editCount) return;
      const [start, end] = [Date.parse(plan.start ?? ""), Date.parse(plan.end ?? "")];
      const gpus = new Set(plan.nodes.flatMap((share) => share.gpus.map((gpu) => gpu.uuid)));
      [this.scene.offer, this.scene.marked] = [{ gpus, start, end }, null];
      if (plan.start) setText(this.#note, `You would get ${devices(plan.nodes)}, for ${period(start, end)}.`, "good");
      else setText(this.#note, localSentence(`it would wait in the queue: ${plan.reason}`), "warn");
    } catch (error) {
      if (edition !== this.#editCount) return;
      this.scene.offer = null;
      setText(this.#note, localSentence(errorMessage(error)), "bad");
    }
    this.on.offered();
  }

  async #book() {
    clearTimeout(this.#pause);
    const edition = ++this.#editCount;
    setText(this.#note, "Booking…", "muted");
    try {
      this.on.booked((await write("alloc", { flags: this.#flags() })).id);
    } catch (error) {
      if (edition === this.#editCount) setText(this.#note, localSentence(errorMessage(error)), "bad");
    }
  }
}
