// The page's copy of the cluster, kept up to date from the feed.

import { call, errorMessage } from "./api.js";
import { DAY, escapeText, HOUR, rfc3339, runs } from "./format.js";

/** @import { Brief, Cluster, FleetNode, Gpu, Message } from "./api.js" */

/**
 * An allocation, with its times as numbers (NaN if it has none) and the text that filters look at.
 * @typedef {Omit<Brief, "start" | "end"> & {start: number, end: number, ended: boolean, text: string}} Bar
 */

/** @typedef {{bar: Bar, first: number, count: number}} Piece A bar's part of one node: some GPUs side by side. */

const LIVE_STATES = ["queued", "booked", "running", "releasing"];
const HISTORY_KEPT = 30 * DAY;
const MAX_ENDED = 50_000;
const USER_COLOURS = 9;
/** A GPU is reported as idle only after this long, so that a job's start-up or a brief pause is not. */
const IDLE_AFTER_S = 60;
/** A smaller difference from the cluster's clock is ignored, since it may be only network delay. */
const CLOCK_TOLERANCE_MS = 5000;

/** @type {(gpu: Gpu) => boolean} */
export const isIdle = (gpu) => (gpu.idle_s ?? 0) >= IDLE_AFTER_S;

/** @type {(allocation: {state: string}) => boolean} */
export const isLive = ({ state }) => LIVE_STATES.includes(state);

/** @type {(allocation: {state: string}) => boolean} */
export const isWaiting = ({ state }) => state === "queued" || state === "booked";

/**
 * Whether a releasing allocation has already freed this node. There is no event for that, so it is inferred.
 * @type {(bar: Bar, node: FleetNode) => boolean}
 */
const hasReleasedNode = (bar, node) =>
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
  errors = new Map();

  /** @type {Map<string, Set<Bar>>} */
  #barsByNode = new Map();
  /** @type {Map<string, Piece[]>} */
  #pieces = new Map();
  /** @type {Brief[] | null} A listing in progress. Once complete, it replaces the live allocations. */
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
  apply(message) {
    switch (message.type) {
      case "hello":
        this.me = message;
        this.#colours = new Map([[message.user, 0]]);
        this.errors.clear();
        this.#unlisted = new Set(this.nodes.keys());
        break;
      case "trouble":
        if (message.message) this.errors.set(message.part, message.message);
        else this.errors.delete(message.part);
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
    const [start, end, name] = [Date.parse(brief.start ?? ""), Date.parse(brief.end ?? ""), escapeText(brief.name)];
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
   * Fetches the next range of allocations that have ended since `time`, and drops those that ended long before it.
   * @param {number} time
   */
  async loadHistorySince(time) {
    const [known, now] = [this.#historyFrom, this.now()];
    if (known === null || this.#isFetching) return;
    const needed = Math.min(Math.max(time, now - HISTORY_KEPT), now);
    const ended = [...this.bars.values()].filter((bar) => bar.ended);
    const forgotten = needed - (now - needed) - HOUR;
    for (const bar of ended) if (!(bar.end > forgotten)) this.#remove(bar);
    this.#historyFrom = Math.max(known, forgotten);
    if (known <= needed || (known < now && ended.length > MAX_ENDED)) return;
    // Each range is as long as all earlier ones together, so a busy cluster's history is never fetched in one call.
    const to = Math.min(known, now + HOUR);
    const from = Math.floor(Math.max(forgotten, Math.min(now - HOUR, to - (now - to))));
    this.#isFetching = true;
    try {
      for (const brief of await call("history", { from: rfc3339(from), to: rfc3339(to) })) this.#put(brief);
      if (this.#historyFrom === known) this.#historyFrom = from;
      this.errors.delete("history");
    } catch (error) {
      this.errors.set("history", errorMessage(error));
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
   * The pieces on a node in painting order, so that a job is drawn over the reservation that it runs in.
   * @param {FleetNode} node
   * @returns {Piece[]}
   */
  piecesOn(node) {
    const known = this.#pieces.get(node.name);
    if (known) return known;
    const slots = new Map(node.gpus.map((gpu, slot) => [gpu.uuid, slot]));
    const pieces = [...this.barsOn(node)].flatMap((bar) => {
      const held = bar.gpus.flatMap((uuid) => slots.get(uuid) ?? []);
      const part = hasReleasedNode(bar, node) ? { ...bar, end: Math.min(bar.end, this.now()) } : bar;
      return runs(held).map(([first, last]) => ({ bar: part, first, count: last - first + 1 }));
    });
    pieces.sort((a, b) => Number(a.bar.parent !== null) - Number(b.bar.parent !== null));
    this.#pieces.set(node.name, pieces);
    return pieces;
  }

  /**
   * A user's index into the theme's colours. Index 0 is reserved for the viewer.
   * @param {string} user
   * @returns {number}
   */
  colourOf(user) {
    const colour = this.#colours.get(user) ?? 1 + ((this.#colours.size - 1) % (USER_COLOURS - 1));
    this.#colours.set(user, colour);
    return colour;
  }
}
