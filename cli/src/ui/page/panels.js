// The figures in the header, and the lists at the side: the queue, idle GPUs, nodes and controllers.

import { element, find, listItem, setText, updateChildren } from "./dom.js";
import { count, dateTime, duration, escapeText, localSentence } from "./format.js";
import { byName } from "./layout.js";
import { isIdle, isWaiting } from "./store.js";

/** @import { FleetNode, Gpu } from "./api.js" */
/** @import { Item } from "./dom.js" */
/** @import { Scene } from "./paint.js" */
/** @import { Store } from "./store.js" */

/** @typedef {{total: number, badge?: string, isAlarming?: boolean, none: string, items: () => Item[]}} List */

const MAX_SHOWN = 100;

/** @type {(node: FleetNode) => boolean} */
const hasProblem = (node) => node.state !== "up" || Boolean(node.driver_fault) || node.gpus.some((gpu) => gpu.reason);

/** @type {(store: Store) => Set<string>} The GPUs held now, from allocations, which update sooner than nodes. */
function heldGpus(store) {
  const held = new Set();
  for (const bar of store.bars.values()) if (!bar.ended && !isWaiting(bar)) for (const gpu of bar.gpus) held.add(gpu);
  return held;
}

/**
 * The first entries in order, as many as a list can show. Sorting all of a long queue would drop a frame.
 * @template T
 * @param {T[]} all
 * @param {(a: T, b: T) => number} order
 * @returns {T[]}
 */
function firstInOrder(all, order) {
  /** @type {T[]} */
  const kept = [];
  for (const entry of all) {
    const last = kept[MAX_SHOWN - 1];
    if (last !== undefined && order(entry, last) >= 0) continue;
    kept.splice(kept.findLastIndex((other) => order(other, entry) <= 0) + 1, 0, entry);
    kept.length = Math.min(kept.length, MAX_SHOWN);
  }
  return kept;
}

export class Panels {
  #tabs = [...find("tabs", HTMLElement).querySelectorAll("button")];
  #chosen = "queue";

  /**
   * @param {Scene} scene
   * @param {(user: string) => string} colourOf
   */
  constructor(scene, colourOf) {
    this.scene = scene;
    this.colourOf = colourOf;
    this.#tabs.forEach((tab, index) => {
      tab.addEventListener("click", () => {
        this.#chosen = tab.id;
        this.render();
      });
      tab.addEventListener("keydown", ({ key }) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
        const next = step && this.#tabs.at((index + step) % this.#tabs.length);
        if (!next) return;
        next.focus();
        next.click();
      });
    });
  }

  render() {
    const { store } = this.scene;
    const [gpus, held] = [[...store.nodes.values()].flatMap((node) => node.gpus), heldGpus(store)];
    const idle = gpus.filter((gpu) => isIdle(gpu) && held.has(gpu.uuid));
    /** @type {Record<string, List>} */
    const lists = {
      queue: this.#queue(),
      idle: this.#idle(idle),
      nodes: this.#nodes(held),
      controllers: this.#controllers(),
    };
    for (const tab of this.#tabs) {
      const [list, badge, isChosen] = [lists[tab.id], tab.querySelector("b"), tab.id === this.#chosen];
      if (!list || !badge) continue;
      [tab.ariaSelected, tab.tabIndex] = [`${isChosen}`, isChosen ? 0 : -1];
      setText(badge, list.badge ?? list.total.toLocaleString("en"), list.isAlarming ? "bad" : "");
      if (isChosen) this.#list(tab.id, list);
    }
    this.#summary(gpus, held, idle.length);
  }

  /**
   * @param {string} name
   * @param {List} list
   */
  #list(name, { total, none, items }) {
    const [panel, rest] = [find("panel", HTMLElement), total - MAX_SHOWN];
    const note =
      total === 0 ? none : rest > 0 && `And ${rest.toLocaleString("en")} more. The filter narrows this list.`;
    panel.setAttribute("aria-labelledby", name);
    updateChildren(panel, [...items().map(listItem), ...(note ? [element("p", "", note)] : [])]);
  }

  /**
   * @param {Gpu[]} gpus
   * @param {Set<string>} held
   * @param {number} idle
   */
  #summary(gpus, held, idle) {
    const unheld = gpus.filter((gpu) => !held.has(gpu.uuid));
    const out = unheld.filter((gpu) => gpu.reason).length;
    /** @type {(number: number, label: string, tone?: string) => HTMLElement} */
    const figure = (number, label, tone = "") =>
      element("span", tone, element("b", "", number.toLocaleString("en")), ` ${label}`);
    const figures = [
      figure(gpus.length - unheld.length, `of ${count(gpus.length, "GPU")} held`),
      figure(unheld.length - out, "free"),
      ...(idle ? [figure(idle, "held and idle", "warn")] : []),
      ...(out ? [figure(out, "out of service", "bad")] : []),
    ];
    updateChildren(find("summary", HTMLElement), this.scene.store.nodesAreListed ? figures : []);
  }

  /** @returns {List} */
  #queue() {
    const { store, filter } = this.scene;
    const waiting = [...store.bars.values()].filter((bar) => isWaiting(bar) && filter.showsBar(store, bar));
    const items = () => {
      const soonest = firstInOrder(waiting, (a, b) => (a.start || Infinity) - (b.start || Infinity) || a.id - b.id);
      return soonest.map((bar) => {
        const size = bar.gpus.length ? `${count(bar.gpus.length, "GPU")} for ` : "";
        return {
          target: `allocation:${bar.id}`,
          colour: this.colourOf(bar.user),
          title: bar.name,
          aside: bar.start ? dateTime(bar.start) : "queued",
          lines: [
            `${bar.user} · #${bar.id} · ${size}${duration(bar.time_limit_s * 1000)}${bar.kind === "job" ? "" : ` · ${bar.kind}`}`,
            bar.state === "queued" && bar.reason ? localSentence(bar.reason) : null,
          ],
        };
      });
    };
    return { total: waiting.length, none: "Nothing is waiting.", items };
  }

  /**
   * @param {Gpu[]} idle
   * @returns {List}
   */
  #idle(idle) {
    const { store, filter } = this.scene;
    const holders = [...Map.groupBy(idle, (gpu) => store.bars.get(gpu.holder ?? 0))].flatMap(([bar, gpus]) => {
      const wasted = gpus.reduce((least, gpu) => Math.min(least, gpu.idle_s ?? 0), Infinity) * 1000;
      return bar && filter.showsBar(store, bar) ? [{ bar, gpus: gpus.length, wasted }] : [];
    });
    holders.sort((a, b) => b.gpus * b.wasted - a.gpus * a.wasted);
    const items = () =>
      holders.slice(0, MAX_SHOWN).map(({ bar, gpus, wasted }) => ({
        target: `allocation:${bar.id}`,
        colour: this.colourOf(bar.user),
        title: bar.name,
        aside: `idle for ${duration(wasted)}`,
        lines: [
          `${bar.user} · #${bar.id} · ${gpus} of ${count(bar.gpus.length, "GPU")} · held until ${dateTime(bar.end)}`,
        ],
      }));
    const badge = holders.reduce((sum, { gpus }) => sum + gpus, 0).toLocaleString("en");
    return { total: holders.length, badge, none: "No GPU has been held and unused for a minute.", items };
  }

  /**
   * @param {Set<string>} held
   * @returns {List}
   */
  #nodes(held) {
    const { store, filter } = this.scene;
    const nodes = [...store.nodes.values()].filter((node) => filter.showsNode(store, node));
    const troubled = new Set(nodes.filter(hasProblem));
    const items = () => {
      nodes.sort((a, b) => Number(troubled.has(b)) - Number(troubled.has(a)) || byName(a.name, b.name));
      return nodes.slice(0, MAX_SHOWN).map((node) => {
        const tone = ["silent", "dead"].includes(node.state) ? "bad" : troubled.has(node) ? "warn" : "good";
        const inUse = node.gpus.filter((gpu) => held.has(gpu.uuid)).length;
        const faulty = node.gpus.filter(
          (gpu) => gpu.reason && !gpu.reason.startsWith("its node is") && !node.driver_fault,
        );
        const remark = node.simulated
          ? " · simulated"
          : node.unenforced.length
            ? ` · unconfined: ${node.unenforced}`
            : "";
        const lines = [
          `${inUse} of ${count(node.gpus.length, "GPU")} · ${node.cores_in_use} of ${count(node.cores, "core")}${remark}`,
          node.reason && localSentence(node.reason),
          node.driver_fault && `GPU driver: ${escapeText(node.driver_fault)}`,
          ...faulty.map((gpu) => `GPU ${gpu.index}: ${escapeText(gpu.reason ?? "")}`),
        ];
        return { target: `node:${node.name}`, colour: `var(--${tone})`, title: node.name, aside: node.state, lines };
      });
    };
    const badge = troubled.size ? `${nodes.length - troubled.size}/${nodes.length}` : undefined;
    return { total: nodes.length, badge, isAlarming: troubled.size > 0, none: "No node is shown.", items };
  }

  /** @returns {List} */
  #controllers() {
    const members = this.scene.store.cluster?.members ?? [];
    const reachable = members.filter((member) => member.reachable).length;
    const items = () =>
      members.map(({ address, role, reachable, term, applied, version }) => ({
        colour: reachable ? "var(--good)" : "var(--bad)",
        title: address,
        aside: reachable ? role : "unreachable",
        lines: [reachable ? `term ${term} · applied ${applied?.toLocaleString("en")} · version ${version}` : null],
      }));
    const isAlarming = reachable < members.length;
    const badge = isAlarming ? `${reachable}/${members.length}` : `${members.length}`;
    return { total: members.length, badge, isAlarming, none: "No group has been formed.", items };
  }
}
