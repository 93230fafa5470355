// The page's copy of the cluster, kept up to date from the feed.

import { call, explain } from "./api.js";
import { DAY, HOUR, plain, rfc3339, runs } from "./format.js";

/** @import { Brief, Cluster, FleetNode, Gpu, Message } from "./api.js" */

/**
 * An allocation, with its times as numbers (NaN if it has none) and the text that filters look at.
 * @typedef {Omit<Brief, "start" | "end"> & {start: number, end: number, ended: boolean, text: string}} Bar
 */

/** @typedef {{bar: Bar, first: number, count: number}} Piece A bar's part of one node: some GPUs side by side. */

const LIVE_STATES = ["queued", "booked", "running", "releasing"];
const HISTORY_KEPT = 30 * DAY;
const MOST_ENDED = 50_000;
const USER_COLOURS = 9;
/** A job that has only just paused, or started, is not worth pointing at. */
const IDLE_AFTER_S = 60;
/** A smaller difference from the cluster's clock may be only the time that its answer took. */
const CLOCK_TOLERANCE_MS = 5000;

/** @type {(gpu: Gpu) => boolean} */
export const isIdle = (gpu) => (gpu.idle_s ?? 0) >= IDLE_AFTER_S;

/** @type {(allocation: {state: string}) => boolean} */
export const isLive = ({ state }) => LIVE_STATES.includes(state);

/** @type {(allocation: {state: string}) => boolean} */
export const isWaiting = ({ state }) => state === "queued" || state === "booked";

/**
 * Whether an allocation that waits for another of its nodes has released this one. No event tells of that.
 * @type {(bar: Bar, node: FleetNode) => boolean}
 */
const hasLeft = (bar, node) =>
  bar.state === "releasing" &&
  (bar.parent === null ? !node.gpus.some((gpu) => gpu.holder === bar.id) : node.state === "up");

export class Store {
  me = { user: "", role: "" };
  /** @type {Cluster | null} */
  cluster = null;
  /** @type {Map<string, FleetNode>} */
  nodes = new Map();
  nodesAreListed = false;
  /** @type {Map<number, Bar>} */
  bars = new Map();
  /** @type {Map<string, string>} Why each part of the feed is behind. */
  troubles = new Map();

  /** @type {Map<string, Set<Bar>>} */
  #barsByNode = new Map();
  /** @type {Map<string, Piece[]>} */
  #pieces = new Map();
  /** @type {Brief[] | null} A fresh listing, which replaces the live ones once it is whole. */
  #listing = null;
  /** Ended allocations are known from this time on. Null until the live ones are listed. */
  #historyFrom = /** @type {number | null} */ (null);
  /** @type {Set<string>} Nodes known from an earlier feed, which this one has not yet named. */
  #unlisted = new Set();
  #isFetching = false;
  #clockOffset = 0;
  /** @type {Map<string, number>} */
  #colours = new Map();

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
  }

  /** The cluster's time, even if this computer's clock is wrong. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  /** @param {Message} message */
  take(message) {
    switch (message.type) {
      case "hello":
        this.me = message;
        this.#colours = new Map([[message.user, 0]]);
        this.troubles.clear();
        this.#unlisted = new Set(this.nodes.keys());
        break;
      case "trouble":
        if (message.message) this.troubles.set(message.part, message.message);
        else this.troubles.delete(message.part);
        break;
      case "cluster":
        this.#takeCluster(message.status);
        break;
      case "nodes":
        for (const node of message.nodes) {
          this.nodes.set(node.name, node);
          this.#pieces.delete(node.name);
          this.#unlisted.delete(node.name);
        }
        break;
      case "nodes_listed":
        for (const name of [...message.gone, ...this.#unlisted]) this.nodes.delete(name);
        this.#unlisted.clear();
        this.nodesAreListed = true;
        break;
      case "listing":
        this.#listing = [];
        break;
      case "allocations":
        if (this.#listing) this.#listing.push(...message.allocations);
        else for (const brief of message.allocations) this.#put(brief);
        break;
      case "listed":
        for (const bar of this.bars.values()) if (!bar.ended) this.#remove(bar);
        for (const brief of this.#listing ?? []) this.#put(brief);
        [this.#listing, this.#historyFrom] = [null, Infinity];
        break;
    }
    this.changed();
  }

  /** @param {Cluster} cluster */
  #takeCluster(cluster) {
    this.cluster = cluster;
    if (!cluster.ledger_time || cluster.time_disputed) return;
    const offset = Date.parse(cluster.ledger_time) - cluster.ledger_ahead_ms - Date.now();
    if (Math.abs(offset - this.#clockOffset) > CLOCK_TOLERANCE_MS) this.#clockOffset = offset;
  }

  /** @param {Brief} brief */
  #put(brief) {
    const old = this.bars.get(brief.id);
    if (old && old.version > brief.version) return;
    const [start, end, name] = [Date.parse(brief.start ?? ""), Date.parse(brief.end ?? ""), plain(brief.name)];
    const text = `${name} ${brief.user} ${brief.state} ${brief.kind}`.toLowerCase();
    const bar = { ...brief, name, start, end, text, ended: !isLive(brief) };
    if (old) this.#remove(old);
    this.bars.set(bar.id, bar);
    for (const node of bar.nodes) {
      this.#barsByNode.set(node, (this.#barsByNode.get(node) ?? new Set()).add(bar));
      this.#pieces.delete(node);
    }
  }

  /** @param {Bar} bar */
  #remove(bar) {
    this.bars.delete(bar.id);
    for (const node of bar.nodes) {
      this.#barsByNode.get(node)?.delete(bar);
      this.#pieces.delete(node);
    }
  }

  /**
   * Fetches a further stretch of the allocations that ended since `time`, and forgets those from long before.
   * @param {number} time
   */
  async keepHistorySince(time) {
    const [known, now] = [this.#historyFrom, this.now()];
    if (known === null || this.#isFetching) return;
    const needed = Math.min(Math.max(time, now - HISTORY_KEPT), now);
    const ended = [...this.bars.values()].filter((bar) => bar.ended);
    const forgotten = needed - (now - needed) - HOUR;
    for (const bar of ended) if (!(bar.end > forgotten)) this.#remove(bar);
    this.#historyFrom = Math.max(known, forgotten);
    if (known <= needed || (known < now && ended.length > MOST_ENDED)) return;
    // Each stretch is as long as all before it, so a busy cluster's past is never asked for in one piece.
    const to = Math.min(known, now + HOUR);
    const from = Math.floor(Math.max(forgotten, Math.min(now - HOUR, to - (now - to))));
    this.#isFetching = true;
    try {
      for (const brief of await call("history", { from: rfc3339(from), to: rfc3339(to) })) this.#put(brief);
      if (this.#historyFrom === known) this.#historyFrom = from;
      this.troubles.delete("history");
    } catch (error) {
      this.troubles.set("history", explain(error));
    }
    this.#isFetching = false;
    this.changed();
  }

  /**
   * @param {FleetNode} node
   * @returns {Iterable<Bar>}
   */
  barsOn(node) {
    return this.#barsByNode.get(node.name) ?? [];
  }

  /**
   * In the order of painting: a job lies on top of the reservation that it runs in.
   * @param {FleetNode} node
   * @returns {Piece[]}
   */
  piecesOn(node) {
    const known = this.#pieces.get(node.name);
    if (known) return known;
    const slots = new Map(node.gpus.map((gpu, slot) => [gpu.uuid, slot]));
    const pieces = [...this.barsOn(node)].flatMap((bar) => {
      const held = bar.gpus.flatMap((uuid) => slots.get(uuid) ?? []);
      const part = hasLeft(bar, node) ? { ...bar, end: Math.min(bar.end, this.now()) } : bar;
      return runs(held).map(([first, last]) => ({ bar: part, first, count: last - first + 1 }));
    });
    pieces.sort((a, b) => Number(a.bar.parent !== null) - Number(b.bar.parent !== null));
    this.#pieces.set(node.name, pieces);
    return pieces;
  }

  /**
   * A place in the theme's colours. The first is the viewer's alone.
   * @param {string} user
   * @returns {number}
   */
  colourOf(user) {
    const colour = this.#colours.get(user) ?? 1 + ((this.#colours.size - 1) % (USER_COLOURS - 1));
    this.#colours.set(user, colour);
    return colour;
  }
}
