// The range of time on the screen.

import { DAY, HOUR, MINUTE, utcOffset } from "./format.js";

/** The labels of nodes and GPUs take this much on the left, and those of times this much at the top. */
export const LABEL_COLUMN_WIDTH = 148;
export const AXIS_HEIGHT = 44;

const MIN_SPAN = 10 * MINUTE;
const MAX_SPAN = 90 * DAY;
/** Further than anything can be booked, and well within the dates that a browser can print. */
const MAX_DISTANCE = 3650 * DAY;
const NOW_AT = 0.2;
const STEPS = [1, 5, 15, 30, 60, 120, 180, 360, 720, 1440].map((minutes) => minutes * MINUTE);

export class Viewport {
  span = 12 * HOUR;
  width = 0;
  /** Where the "now" line stays, as a fraction of the width. It is null once the user has scrolled it off screen. */
  #nowAt = /** @type {number | null} */ (NOW_AT);
  #start = 0;

  /** @param {() => number} now */
  constructor(now) {
    this.now = now;
  }

  get start() {
    return this.#start;
  }

  get end() {
    return this.#start + this.span;
  }

  get #perPixel() {
    return this.span / Math.max(1, this.width - LABEL_COLUMN_WIDTH);
  }

  /** Moves the view along with the clock, so that the "now" line stays where it is. */
  advance() {
    if (this.#nowAt !== null) this.#start = this.now() - this.#nowAt * this.span;
  }

  /** @param {number} time */
  x(time) {
    return LABEL_COLUMN_WIDTH + (time - this.#start) / this.#perPixel;
  }

  /** @param {number} x */
  time(x) {
    return this.#start + (x - LABEL_COLUMN_WIDTH) * this.#perPixel;
  }

  /** @param {number} start */
  #moveTo(start) {
    this.#start = Math.max(this.now() - MAX_DISTANCE, Math.min(start, this.now() + MAX_DISTANCE));
    const nowAt = (this.now() - this.#start) / this.span;
    this.#nowAt = nowAt >= 0 && nowAt <= 1 ? nowAt : null;
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.#moveTo(this.#start + pixels * this.#perPixel);
  }

  /**
   * @param {number} factor
   * @param {number} anchor The time that keeps its place.
   */
  zoom(factor, anchor) {
    const part = (anchor - this.#start) / this.span;
    this.span = Math.max(MIN_SPAN, Math.min(this.span * factor, MAX_SPAN));
    this.#moveTo(anchor - part * this.span);
  }

  /** @param {number} span */
  showNow(span) {
    [this.span, this.#nowAt] = [span, NOW_AT];
    this.advance();
  }

  /** @param {number} time */
  reveal(time) {
    const margin = this.span / 10;
    if (time < this.#start) this.#moveTo(time - margin);
    else if (time > this.end - margin) this.#moveTo(time + margin - this.span);
  }

  /**
   * The shortest round length of time that is at least this many pixels wide.
   * @param {number} pixels
   */
  step(pixels) {
    return STEPS.find((step) => step >= pixels * this.#perPixel) ?? DAY;
  }

  /** The step of time by which dragging and the arrow keys move. */
  get snap() {
    return this.step(10);
  }

  /**
   * Rounds a time to a multiple of `snap` on the local clock.
   * @param {number} time
   * @param {(steps: number) => number} round
   */
  snapped(time, round) {
    return round((time + utcOffset(time)) / this.snap) * this.snap - utcOffset(time);
  }

  /**
   * The round local times on the screen, counted from each day's midnight.
   * @param {number} step At most a day.
   * @returns {number[]}
   */
  ticks(step) {
    const ticks = new Set();
    const day = new Date(this.#start);
    for (day.setHours(0, 0, 0, 0); day.getTime() < this.end; day.setHours(24, 0, 0, 0)) {
      for (let since = 0; since < DAY; since += step) {
        const tick = new Date(day).setHours(0, 0, 0, since);
        if (tick > this.#start - step - HOUR && tick < this.end) ticks.add(tick);
      }
    }
    return [...ticks];
  }
}
