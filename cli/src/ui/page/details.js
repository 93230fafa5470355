// One allocation: its facts, why it waits, and what its owner can do to it.

import { call, errorMessage, write } from "./api.js";
import { element, find, listItem, setText, updateChildren } from "./dom.js";
import {
  count,
  dateTime,
  devices,
  duration,
  enumLabel,
  escapeText,
  fieldTime,
  HOUR,
  localSentence,
  period,
  rfc3339,
} from "./format.js";
import { isLive, isWaiting } from "./store.js";

/** @import { Allocation, Answers } from "./api.js" */
/** @import { Store } from "./store.js" */

/** An allocation's reason for waiting can change without any event, so the details are fetched again this often. */
const REFRESH_MS = 5000;

/** @type {(time: string) => string} */
const formatTime = (time) => dateTime(Date.parse(time));

/** @type {(allocation: Allocation) => string | null} */
const windowOf = ({ start, end }) => start && end && period(Date.parse(start), Date.parse(end));

/** @type {(allocation: Allocation) => HTMLElement} */
function facts(allocation) {
  const { nodes, start_by, usage, exit_code } = allocation;
  const gpus = nodes.flatMap((share) => share.gpus);
  const types = [...new Set(gpus.map((gpu) => gpu.type))].join(", ");
  const cpus = count(
    nodes.reduce((sum, share) => sum + share.cpus, 0),
    "CPU",
  );
  /** @type {[string, string | null | false][]} */
  const all = [
    ["User", allocation.user + (allocation.account ? ` (${allocation.account})` : "")],
    ["Window", windowOf(allocation)],
    ["Limit", duration(allocation.time_limit_s * 1000)],
    ["Size", nodes.length > 0 && (gpus.length ? `${gpus.length} × ${types}, ${cpus}` : cpus)],
    ["Devices", devices(nodes)],
    ["Starts by", isWaiting(allocation) && !allocation.fixed && start_by && `${formatTime(start_by)}, as promised`],
    ["Submitted", formatTime(allocation.submitted)],
    ["Inside", allocation.parent !== null && `reservation #${allocation.parent}`],
    ["Comment", allocation.comment && escapeText(allocation.comment)],
    ["Exit code", exit_code !== null && `${exit_code}`],
    ["GPU use", typeof usage?.mean_gpu_percent === "number" && `${usage.mean_gpu_percent}% on average`],
  ];
  const shown = all.flatMap(([label, value]) => (value ? [element("dt", "", label), element("dd", "", value)] : []));
  return element("dl", "", ...shown);
}

/** @type {(allocation: Allocation) => string[]} Its moves and broken promises, oldest first. */
function history({ moves, exceptions }) {
  const events = [
    ...moves.map((move) => ({
      ...move,
      what: `moved from ${formatTime(move.from)} to ${move.to ? formatTime(move.to) : "the queue"}`,
    })),
    ...exceptions.map((exception) => ({ ...exception, what: `lost its promise of ${formatTime(exception.promised)}` })),
  ];
  events.sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  return events.map((event) => `At ${formatTime(event.at)} it ${event.what} (${event.cause.replaceAll("_", " ")}).`);
}

export class Details {
  /** @type {number | null} */
  id = null;
  /** @type {Allocation | null} */
  #shown = null;
  #asked = { at: 0, version: 0 };
  #card = find("details", HTMLElement);
  #title = find("details-title", HTMLElement);
  #note = find("details-note", HTMLElement);
  #until = find("extend-until", HTMLInputElement);

  /**
   * @param {Store} store
   * @param {(user: string) => string} colourOf
   */
  constructor(store, colourOf) {
    this.store = store;
    this.colourOf = colourOf;
    find("extend", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      const until = new Date(this.#until.value).getTime();
      this.#act("extend", { id: this.id, until: rfc3339(until) }, `It now ends at ${dateTime(until)}.`);
    });
    const confirm = find("confirm", HTMLDialogElement);
    find("cancel", HTMLElement).addEventListener("click", () => {
      if (!this.#shown) return;
      const { id, user, name, state, kind } = this.#shown;
      const effect = state === "running" ? "What runs in it is stopped." : "It loses its place.";
      const inside = kind === "reservation" ? " Any job that waits in it is cancelled too." : "";
      setText(find("confirm-question", HTMLElement), `Cancel ${escapeText(name)}?`);
      setText(find("confirm-effect", HTMLElement), `Allocation #${id} belongs to ${user}. ${effect}${inside}`);
      confirm.returnValue = "";
      confirm.showModal();
    });
    confirm.addEventListener("close", () => {
      if (confirm.returnValue !== "cancel") return;
      this.#title.focus();
      this.#act("cancel", { id: this.id }, "It is cancelled.");
    });
  }

  /** @param {number} id */
  open(id) {
    [this.id, this.#shown, this.#card.hidden] = [id, null, false];
    setText(this.#title, this.store.bars.get(id)?.name ?? `#${id}`);
    setText(this.#note, "");
    updateChildren(find("facts", HTMLElement), []);
    find("actions", HTMLElement).hidden = true;
    this.#title.focus();
    this.#load(id);
  }

  close() {
    [this.id, this.#shown, this.#card.hidden] = [null, null, true];
  }

  /** Asks again if the allocation has changed, or its reason may have. */
  refresh() {
    if (this.id === null) return;
    const isOld = (!this.#shown || isWaiting(this.#shown)) && performance.now() - this.#asked.at > REFRESH_MS;
    if (isOld || (this.store.bars.get(this.id)?.version ?? 0) > this.#asked.version) this.#load(this.id);
  }

  /** @param {number} id */
  async #load(id) {
    const asked = { at: performance.now(), version: this.store.bars.get(id)?.version ?? 0 };
    this.#asked = asked;
    try {
      const answer = await call("why", { id });
      if (this.id === id && answer.version >= (this.#shown?.version ?? 0)) this.#show(answer);
    } catch (error) {
      asked.version = this.#shown ? 0 : asked.version;
      if (this.id === id && !this.#shown) setText(this.#note, localSentence(errorMessage(error)), "bad");
    }
  }

  /** @param {Answers["why"]} answer */
  #show(answer) {
    const { me } = this.store;
    if (!this.#shown) setText(this.#note, "");
    if (answer.end && answer.end !== this.#shown?.end)
      this.#until.value = fieldTime(Date.parse(answer.end) + HOUR, true);
    this.#shown = answer;
    setText(this.#title, escapeText(answer.name));
    const reasons = [...(answer.reason ? [`${localSentence(answer.reason)}.`] : []), ...history(answer)];
    const inTheWay = answer.in_the_way.map((other) => {
      const [title, aside] = [escapeText(other.name), other.end ? `until ${formatTime(other.end)}` : ""];
      const lines = [`${other.user} · #${other.id}`];
      return listItem({ target: `allocation:${other.id}`, colour: this.colourOf(other.user), title, aside, lines });
    });
    const why = element(
      "div",
      "why",
      element("h3", "", "Why"),
      ...reasons.map((text) => element("p", "", text)),
      ...inTheWay,
    );
    const state = element("p", "muted", `${enumLabel(answer.state)} ${answer.kind} #${answer.id}`);
    updateChildren(find("facts", HTMLElement), [state, facts(answer), ...(reasons.length ? [why] : [])]);
    const mayChange =
      (answer.user === me.user || me.role === "operator") && isLive(answer) && answer.state !== "releasing";
    find("actions", HTMLElement).hidden = !mayChange;
    find("extend", HTMLElement).hidden = answer.end === null;
  }

  /**
   * @param {"cancel" | "extend"} name
   * @param {{id: number | null, until?: string}} body
   * @param {string} done
   */
  async #act(name, body, done) {
    setText(this.#note, "Asking the cluster…", "muted");
    try {
      await write(name, body);
      if (this.id === body.id) setText(this.#note, done, "good");
    } catch (error) {
      if (this.id === body.id) setText(this.#note, localSentence(errorMessage(error)), "bad");
    }
  }
}
