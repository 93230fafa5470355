// Handles the pointer and the keyboard on the timeline.

import { element, find, setText, updateChildren } from "./dom.js";
import { count, dateTime, duration, enumLabel, escapeText, localSentence, period } from "./format.js";
import { Painter } from "./paint.js";
import { isIdle } from "./store.js";
import { AXIS_HEIGHT, LABEL_COLUMN_WIDTH } from "./viewport.js";

/** @import { Area, Scene } from "./paint.js" */
/** @import { Bar } from "./store.js" */

/** @typedef {{row: number, time: number}} Cell One GPU, for one step of time. */
/** @typedef {{x: number, y: number, marksFrom: Cell | null, hasMoved: boolean}} Drag */

const DRAG_AFTER_PIXELS = 4;
/** A click this close to a bar hits it, so that even a booking of a few seconds can be picked. */
const HIT_TOLERANCE_PIXELS = 2;

export class Timeline {
  #scroller = find("timeline", HTMLElement);
  #canvas = find("canvas", HTMLCanvasElement);
  #tip = find("tip", HTMLElement);
  #isDue = false;
  /** @type {Drag | null} */
  #drag = null;
  /** @type {Cell | null} The keyboard's cursor. */
  #cursor = null;
  /** @type {Cell | null} Where a selection with Shift began. */
  #anchor = null;

  /**
   * @param {Scene} scene
   * @param {{open: (id: number) => void, reserve: (area: Area) => void, drawn: () => void}} on
   */
  constructor(scene, on) {
    this.scene = scene;
    this.on = on;
    this.painter = new Painter(this.#canvas, scene);
    const [scroller, canvas] = [this.#scroller, this.#canvas];
    new ResizeObserver(() => this.redraw()).observe(scroller);
    scroller.addEventListener("scroll", () => this.#clearHover());
    scroller.addEventListener("keydown", (event) => this.#onKeyDown(event));
    for (const name of ["focus", "blur"]) scroller.addEventListener(name, () => this.redraw());
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.#onPointerDown(event));
    canvas.addEventListener("pointermove", (event) =>
      this.#drag ? this.#onDrag(event, this.#drag) : this.#onPointerMove(event),
    );
    canvas.addEventListener("pointerup", (event) => this.#onPointerUp(event));
    canvas.addEventListener("pointercancel", () => this.unmark());
    canvas.addEventListener("pointerleave", () => this.#clearHover());
  }

  /** The height that rows can have without scrolling. */
  get visibleHeight() {
    return this.#scroller.clientHeight - AXIS_HEIGHT;
  }

  redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      const { view, layout } = this.scene;
      find("extent", HTMLElement).style.height = `${Math.max(0, layout.height - this.visibleHeight)}px`;
      view.width = this.#scroller.clientWidth;
      if (!this.#drag) view.advance();
      const cursor = document.activeElement === this.#scroller ? this.#cursor : null;
      this.painter.paint(
        this.#scroller.clientHeight,
        this.#scroller.scrollTop,
        cursor && this.#between(cursor, cursor),
      );
      this.on.drawn();
    });
  }

  focus() {
    this.#scroller.focus();
  }

  unmark() {
    [this.#drag, this.#anchor, this.scene.marked] = [null, null, null];
    this.redraw();
  }

  /**
   * Changes the height of the rows, and scrolls so that the same row stays at the top.
   * @param {number} height
   */
  setRowHeight(height) {
    const { layout } = this.scene;
    const top = layout.rowAt(this.#scroller.scrollTop + layout.gap);
    layout.rowHeight = height;
    find("extent", HTMLElement).style.height = `${Math.max(0, layout.height - this.visibleHeight)}px`;
    this.#scroller.scrollTop = layout.topOfRow(top) - layout.gap;
    this.redraw();
  }

  /**
   * Scrolls to a node's row, unless the filter hides it.
   * @param {string} name
   * @param {string[]} gpus The first of these that the node has, or else its first GPU.
   * @param {number} time
   */
  reveal(name, gpus, time) {
    const band = this.scene.layout.bands.find(({ node }) => node.name === name);
    if (!band) return;
    const slot = band.node.gpus.findIndex((gpu) => gpus.includes(gpu.uuid));
    this.#show({ row: band.firstRow + Math.max(0, slot), time }, this.visibleHeight / 3);
  }

  /**
   * @param {Cell} cell
   * @param {number} margin
   */
  #show({ row, time }, margin) {
    const { layout, view } = this.scene;
    const [top, scrolled] = [layout.topOfRow(row), this.#scroller.scrollTop];
    if (top < scrolled) this.#scroller.scrollTop = top - margin;
    if (top + layout.rowHeight > scrolled + this.visibleHeight)
      this.#scroller.scrollTop = top + layout.rowHeight + margin - this.visibleHeight;
    view.reveal(time);
    this.redraw();
  }

  /** @type {(event: MouseEvent) => Cell} */
  #cellAt = ({ offsetX, offsetY }) => ({
    row: this.scene.layout.rowAt(offsetY - AXIS_HEIGHT + this.#scroller.scrollTop),
    time: this.scene.view.time(offsetX),
  });

  /** @type {(event: MouseEvent) => boolean} */
  #isOnARow = ({ offsetY }) =>
    offsetY >= AXIS_HEIGHT && offsetY - AXIS_HEIGHT + this.#scroller.scrollTop < this.scene.layout.height;

  /**
   * @param {Cell} one
   * @param {Cell} other
   * @returns {Area}
   */
  #between(one, other) {
    const { view } = this.scene;
    return {
      firstRow: Math.min(one.row, other.row),
      lastRow: Math.max(one.row, other.row),
      start: view.snapped(Math.min(one.time, other.time), Math.floor),
      end: view.snapped(Math.max(one.time, other.time), Math.floor) + view.snap,
    };
  }

  /**
   * Selects the area between two cells, without any part that is in the past.
   * @param {Cell} one
   * @param {Cell} other
   */
  #mark(one, other) {
    const [area, now] = [this.#between(one, other), this.scene.store.now()];
    this.scene.marked = area.end > now ? { ...area, start: Math.max(area.start, now) } : null;
    this.scene.offer = null;
  }

  /**
   * @param {number} row
   * @returns {Bar[]}
   */
  #barsOf(row) {
    const found = this.scene.layout.row(row);
    if (!found) return [];
    const pieces = this.scene.store.piecesOn(found.node);
    return pieces.filter(({ first, count }) => found.slot >= first && found.slot < first + count).map(({ bar }) => bar);
  }

  /**
   * @param {Cell} cell
   * @param {number} pixels How far off it may be, if nothing is right there.
   */
  #barAt({ row, time }, pixels) {
    const [bars, { view }] = [this.#barsOf(row), this.scene];
    const within = (/** @type {number} */ reach) =>
      bars.findLast((bar) => bar.start - reach <= time && time < bar.end + reach);
    return within(0) ?? within(view.time(pixels) - view.time(0));
  }

  /**
   * @param {Cell} cell
   * @param {Bar | undefined} bar
   * @returns {string[]}
   */
  #describe({ row, time }, bar) {
    const gpu = this.scene.layout.row(row)?.gpu;
    if (!gpu) return [];
    const use = isIdle(gpu) ? `idle for ${duration((gpu.idle_s ?? 0) * 1000)}` : `${gpu.busy_percent}% busy`;
    const place = `${gpu.node} GPU ${gpu.index}, ${gpu.type}${isIdle(gpu) || gpu.busy_percent !== null ? `, ${use}` : ""}`;
    if (!bar) return [place, gpu.reason ? `Out of service: ${escapeText(gpu.reason)}` : `Free at ${dateTime(time)}`];
    const what = `${enumLabel(bar.state)} ${bar.kind} #${bar.id} of ${bar.user}, ${count(bar.gpus.length, "GPU")}`;
    return [bar.name, what, `${period(bar.start, bar.end)} (${duration(bar.end - bar.start)})`, `On ${place}`];
  }

  /** @returns {string[]} */
  #describeMark() {
    const { marked } = this.scene;
    if (!marked) return [];
    const size = `${count(marked.lastRow - marked.firstRow + 1, "GPU")} for ${duration(marked.end - marked.start)}`;
    return [size, period(marked.start, marked.end)];
  }

  /**
   * @param {MouseEvent} event
   * @param {string[]} lines
   */
  #showTip({ clientX, clientY }, lines) {
    const tip = this.#tip;
    updateChildren(
      tip,
      lines.map((line, index) => element("p", "", index ? localSentence(line) : line)),
    );
    tip.hidden = lines.length === 0;
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - 328))}px`;
    tip.style.top = `${clientY + tip.offsetHeight + 24 > innerHeight ? clientY - tip.offsetHeight - 12 : clientY + 18}px`;
  }

  #clearHover() {
    [this.#tip.hidden, this.scene.hovered] = [true, null];
    this.redraw();
  }

  /** @param {PointerEvent} event */
  #onPointerMove(event) {
    const [cell, isOnARow, isOnLabels] = [
      this.#cellAt(event),
      this.#isOnARow(event),
      event.offsetX < LABEL_COLUMN_WIDTH,
    ];
    if (isOnLabels) cell.time = this.scene.store.now();
    const bar = isOnARow ? this.#barAt(cell, HIT_TOLERANCE_PIXELS) : undefined;
    const isFree = isOnARow && !bar && cell.time > this.scene.store.now();
    this.#canvas.style.cursor = isOnLabels ? "" : bar ? "pointer" : isFree ? "crosshair" : "grab";
    const isOut = this.scene.layout.row(cell.row)?.gpu.reason && isFree;
    this.#showTip(event, isOnARow && (bar || isOnLabels || isOut) ? this.#describe(cell, bar) : []);
    if (this.scene.hovered !== (bar?.id ?? null)) this.redraw();
    this.scene.hovered = bar?.id ?? null;
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    const { view } = this.scene;
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !event.shiftKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    if (zooms) view.zoom(2 ** Math.max(-0.4, Math.min(event.deltaY / 100, 0.4)), view.time(event.offsetX));
    else view.pan(event.deltaX || event.deltaY);
    this.#clearHover();
  }

  /** @param {PointerEvent} event */
  #onPointerDown(event) {
    if (event.button !== 0 || event.offsetX < LABEL_COLUMN_WIDTH) return;
    const cell = this.#cellAt(event);
    const isFree = this.#isOnARow(event) && !this.#barAt(cell, 0) && cell.time > this.scene.store.now();
    const marksFrom = isFree && event.pointerType !== "touch" ? cell : null;
    [this.#drag, this.#cursor] = [{ x: event.offsetX, y: event.offsetY, marksFrom, hasMoved: false }, null];
    this.#canvas.setPointerCapture(event.pointerId);
  }

  /**
   * @param {PointerEvent} event
   * @param {Drag} drag
   */
  #onDrag(event, drag) {
    drag.hasMoved ||= Math.hypot(event.offsetX - drag.x, event.offsetY - drag.y) > DRAG_AFTER_PIXELS;
    if (!drag.hasMoved) return;
    if (drag.marksFrom) this.#mark(drag.marksFrom, this.#cellAt(event));
    else this.scene.view.pan(drag.x - event.offsetX);
    drag.x = event.offsetX;
    this.#showTip(event, drag.marksFrom ? this.#describeMark() : []);
    this.redraw();
  }

  /** @param {PointerEvent} event */
  #onPointerUp(event) {
    const drag = this.#drag;
    this.#drag = null;
    this.#clearHover();
    const bar = this.#isOnARow(event) && this.#barAt(this.#cellAt(event), HIT_TOLERANCE_PIXELS);
    if (drag?.hasMoved && drag.marksFrom && this.scene.marked) this.on.reserve(this.scene.marked);
    else if (drag && !drag.hasMoved && bar) this.on.open(bar.id);
  }

  /**
   * Where a key takes the cursor, if it is one that moves it.
   * @param {string} key
   * @param {Cell} from
   * @returns {Partial<Cell> | undefined}
   */
  #destination(key, { row, time }) {
    const { view, layout, store } = this.scene;
    const page = Math.floor(this.visibleHeight / layout.rowHeight);
    const starts = this.#barsOf(row)
      .map((bar) => bar.start)
      .sort((a, b) => a - b);
    return {
      ArrowLeft: { time: time - view.snap },
      ArrowRight: { time: time + view.snap },
      ArrowUp: { row: row - 1 },
      ArrowDown: { row: row + 1 },
      PageUp: { row: row - page },
      PageDown: { row: row + page },
      Home: { row: 0 },
      End: { row: layout.rows },
      n: { time: starts.find((start) => start > time) ?? time },
      p: { time: starts.findLast((start) => start < time) ?? time },
      t: { time: store.now() },
    }[key];
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    const { view, layout, store } = this.scene;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isNowShown = store.now() >= view.start && store.now() < view.end;
    const first = {
      row: layout.rowAt(this.#scroller.scrollTop + layout.gap),
      time: isNowShown ? store.now() : view.start,
    };
    const from = this.#cursor ?? first;
    const move = this.#destination(event.key, from);
    if (move) {
      // The first press of an arrow only shows where the cursor is.
      const to = !this.#cursor && event.key.startsWith("Arrow") ? from : { ...from, ...move };
      this.#cursor = { row: Math.max(0, Math.min(to.row, layout.rows - 1)), time: to.time };
      this.#anchor = event.shiftKey ? (this.#anchor ?? from) : null;
      if (this.#anchor) this.#mark(this.#anchor, this.#cursor);
      else this.scene.marked = null;
      if (event.key === "t") view.showNow(view.span);
      this.#show(this.#cursor, layout.gap);
      const lines = this.#anchor ? this.#describeMark() : this.#describe(this.#cursor, this.#barAt(this.#cursor, 0));
      setText(find("spoken", HTMLElement), lines.join(". "));
    } else if (["+", "=", "-"].includes(event.key)) {
      view.zoom(event.key === "-" ? 2 : 0.5, from.time);
    } else if (event.key === "Enter") {
      const bar = this.#anchor ? undefined : this.#barAt(from, 0);
      if (!bar && !this.#anchor) this.#mark(from, from);
      if (bar) this.on.open(bar.id);
      else if (this.scene.marked) this.on.reserve(this.scene.marked);
    } else return;
    event.preventDefault();
    this.redraw();
  }
}
