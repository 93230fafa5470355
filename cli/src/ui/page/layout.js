// Which nodes are shown, and where each GPU's row lies. Nothing here depends on what is on the screen.

/** @import { FleetNode, Gpu } from "./api.js" */
/** @import { Bar, Store } from "./store.js" */

/** @typedef {{node: FleetNode, order: number, firstRow: number}} Band One node's rows. */
/** @typedef {{node: FleetNode, slot: number, gpu: Gpu}} Row */

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** The search box. Every word must match either the node or an allocation on it. A word such as "#7" is an id. */
export class Filter {
  /**
   * @param {string} text
   * @param {string | null} user Leaves only this user's allocations.
   */
  constructor(text, user) {
    this.words = text.toLowerCase().split(/\s+/).filter(Boolean);
    this.user = user;
  }

  /**
   * The words that the node itself does not match, and that one of its allocations must therefore match.
   * @param {FleetNode | undefined} node
   * @returns {string[]}
   */
  unmatchedWords(node) {
    if (!node || this.words.length === 0) return this.words;
    const facts = [node.name, node.state, node.rack ?? "", ...node.partitions, ...node.gpus.map((gpu) => gpu.type)];
    const text = facts.join(" ").toLowerCase();
    return this.words.filter((word) => !text.includes(word));
  }

  /**
   * @param {Bar} bar
   * @param {string[]} words
   */
  matches(bar, words) {
    const isFound = (/** @type {string} */ word) => word === `#${bar.id}` || bar.text.includes(word);
    return (this.user === null || bar.user === this.user) && words.every(isFound);
  }

  /**
   * @param {Store} store
   * @param {Bar} bar
   */
  showsBar(store, bar) {
    const passesOn = (/** @type {string} */ name) => this.matches(bar, this.unmatchedWords(store.nodes.get(name)));
    return this.matches(bar, this.words) || bar.nodes.some(passesOn);
  }

  /**
   * @param {Store} store
   * @param {FleetNode} node
   */
  showsNode(store, node) {
    const words = this.unmatchedWords(node);
    if (words.length === 0 && this.user === null) return true;
    return [...store.barsOn(node)].some((bar) => this.matches(bar, words));
  }
}

export class Layout {
  /** @type {Band[]} */
  bands = [];
  rows = 0;
  rowHeight = 18;

  /** @param {FleetNode[]} nodes */
  arrange(nodes) {
    this.rows = 0;
    this.bands = nodes
      .filter((node) => node.gpus.length > 0)
      .sort((a, b) => byName(a.name, b.name))
      .map((node, order) => {
        this.rows += node.gpus.length;
        return { node, order, firstRow: this.rows - node.gpus.length };
      });
  }

  /** The space around each node's rows. */
  get gap() {
    return Math.min(8, 2 * Math.ceil(this.rowHeight / 4));
  }

  get height() {
    return this.rows * this.rowHeight + this.bands.length * this.gap;
  }

  /** @param {Band} band */
  topOf(band) {
    return band.firstRow * this.rowHeight + (band.order + 0.5) * this.gap;
  }

  /**
   * A binary search for the last band for which `isPast` is false. It gives the first band if there is none.
   * @param {(band: Band) => boolean} isPast
   * @returns {Band | undefined}
   */
  #search(isPast) {
    let [low, high] = [0, this.bands.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      const band = this.bands[middle];
      if (band && isPast(band)) high = middle - 1;
      else low = middle;
    }
    return this.bands[low];
  }

  /** @param {number} y */
  #bandAt(y) {
    return this.#search((band) => this.topOf(band) - this.gap / 2 > y);
  }

  /**
   * @param {number} top
   * @param {number} bottom
   */
  bandsBetween(top, bottom) {
    return this.bands.slice(this.#bandAt(top)?.order, (this.#bandAt(bottom)?.order ?? 0) + 1);
  }

  /**
   * The row that is nearest to this height.
   * @param {number} y
   */
  rowAt(y) {
    const band = this.#bandAt(y);
    if (!band) return 0;
    const slot = Math.floor((y - this.topOf(band)) / this.rowHeight);
    return band.firstRow + Math.max(0, Math.min(slot, band.node.gpus.length - 1));
  }

  /** @param {number} row */
  topOfRow(row) {
    const band = this.#search((band) => band.firstRow > row);
    return band ? this.topOf(band) + (row - band.firstRow) * this.rowHeight : 0;
  }

  /**
   * @param {number} row
   * @returns {Row | undefined}
   */
  row(row) {
    const band = this.#search((band) => band.firstRow > row);
    const gpu = band?.node.gpus[row - band.firstRow];
    return band && gpu && { node: band.node, slot: row - band.firstRow, gpu };
  }
}
