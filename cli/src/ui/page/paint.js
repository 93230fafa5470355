// Draws the timeline. The work depends on what is on the screen, and not on the size of the fleet.

import { clock, DAY, date, zone } from "./format.js";
import { isIdle } from "./store.js";
import { AXIS_HEIGHT, LABEL_COLUMN_WIDTH } from "./viewport.js";

/** @import { Gpu } from "./api.js" */
/** @import { Band, Filter, Layout } from "./layout.js" */
/** @import { Piece, Store } from "./store.js" */
/** @import { Viewport } from "./viewport.js" */

/** @typedef {{firstRow: number, lastRow: number, start: number, end: number}} Area */
/** @typedef {{gpus: Set<string>, start: number, end: number}} Offer The GPUs and times that a reservation would get. */
/** @typedef {[x: number, y: number, width: number, height: number]} Box */

/**
 * @typedef {object} Scene
 * @property {Store} store
 * @property {Layout} layout
 * @property {Filter} filter
 * @property {Viewport} view
 * @property {number | null} selected An allocation's id.
 * @property {number | null} hovered
 * @property {Area | null} marked
 * @property {Offer | null} offer
 */

const FAILURES = ["failed", "timeout", "out_of_memory", "node_fail"];
const LINE_HEIGHT = 15;
const LABEL_WIDTH = 90;

/** @type {(name: string) => string} */
const variable = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @type {(colour: string) => HTMLCanvasElement} */
function stripes(colour) {
  const tile = Object.assign(document.createElement("canvas"), { width: 7, height: 7 });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  Object.assign(pen, { strokeStyle: colour, globalAlpha: 0.4 });
  pen.stroke(new Path2D("M0 7L7 0M-1 1L1 -1M6 8L8 6"));
  return tile;
}

/** The style sheet's colours, as they are in the present theme. */
export function readTheme() {
  return {
    surface: variable("surface"),
    past: variable("past"),
    line: variable("line"),
    faint: variable("faint"),
    text: variable("text"),
    muted: variable("muted"),
    accent: variable("accent"),
    warn: variable("warn"),
    bad: variable("bad"),
    ended: variable("ended"),
    onUser: variable("on-user"),
    users: variable("users").split(/\s*,\s*/),
    font: getComputedStyle(document.documentElement).fontFamily,
  };
}

export class Painter {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Scene} scene
   */
  constructor(canvas, scene) {
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
    this.scene = scene;
    this.theme = readTheme();
    /** @type {CanvasPattern | string} */
    this.hatching = "";
    this.now = 0;
    this.height = 0;
    /** The offset that turns a position in the layout into one on the screen. */
    this.shift = 0;
    this.font = "";
    /** @type {Map<string, string>} A cache of labels cut to fit, since measuring text is the costliest step. */
    this.fitted = new Map();
  }

  changeTheme() {
    this.theme = readTheme();
    this.hatching = this.context.createPattern(stripes(this.theme.muted), "repeat") ?? this.theme.line;
  }

  /**
   * @param {number} height
   * @param {number} scrolled
   * @param {Area | null} cursor
   */
  paint(height, scrolled, cursor) {
    const { context, theme } = this;
    const { view, layout, store, marked } = this.scene;
    const [across, down] = [Math.round(view.width * devicePixelRatio), Math.round(height * devicePixelRatio)];
    if (context.canvas.width !== across || context.canvas.height !== down)
      [context.canvas.width, context.canvas.height] = [across, down];
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.textBaseline = "middle";
    [this.now, this.height, this.shift, this.font] = [store.now(), height, AXIS_HEIGHT - Math.round(scrolled), ""];

    const bands = layout.bandsBetween(scrolled, scrolled + height - AXIS_HEIGHT);
    const ticks = view.ticks(view.step(64));
    this.fill(theme.surface, [0, 0, view.width, height]);
    this.fill(theme.past, [LABEL_COLUMN_WIDTH, AXIS_HEIGHT, this.x(this.now) - LABEL_COLUMN_WIDTH, height]);
    for (const tick of ticks) {
      this.fill(new Date(tick).getHours() === 0 ? theme.line : theme.faint, [this.x(tick), AXIS_HEIGHT, 1, height]);
    }
    for (const band of bands) this.band(band);
    if (marked) this.area(marked, "2e");
    if (cursor) this.area(cursor, "66");
    this.fill(theme.surface, [0, 0, LABEL_COLUMN_WIDTH, height]);
    for (const band of bands) this.labels(band);
    this.axis(ticks);
  }

  /**
   * A time's x position, rounded to a whole pixel and clamped to stay near the screen.
   * @param {number} time
   */
  x(time) {
    return Math.round(Math.max(LABEL_COLUMN_WIDTH - 8, Math.min(this.scene.view.x(time), this.scene.view.width + 8)));
  }

  /**
   * @param {string | CanvasPattern} style
   * @param {Box} box
   * @param {number} [radius]
   */
  fill(style, box, radius = 0) {
    this.context.fillStyle = style;
    if (radius === 0) return this.context.fillRect(...box);
    this.context.beginPath();
    this.context.roundRect(...box, radius);
    this.context.fill();
  }

  /**
   * @param {string} colour
   * @param {Box} box
   * @param {number} weight
   */
  outline(colour, [x, y, width, height], weight) {
    [this.context.strokeStyle, this.context.lineWidth] = [colour, weight];
    this.context.beginPath();
    this.context.roundRect(x + weight / 2, y + weight / 2, width - weight, height - weight, height < 10 ? 0 : 3);
    this.context.stroke();
  }

  /**
   * @param {string} text
   * @param {string} style Such as "600 12px".
   * @param {string} colour
   * @param {[x: number, y: number, room: number]} place
   */
  write(text, style, colour, [x, y, room]) {
    if (this.font !== style) [this.font, this.context.font] = [style, `${style} ${this.theme.font}`];
    const width = room - (room % 4);
    const key = `${style} ${width} ${text}`;
    if (this.fitted.size > 10_000) this.fitted.clear();
    const fitted = this.fitted.get(key) ?? this.fit(text, width);
    this.fitted.set(key, fitted);
    this.context.fillStyle = colour;
    this.context.fillText(fitted, x, y);
  }

  /**
   * @param {string} text
   * @param {number} room
   */
  fit(text, room) {
    const whole = this.context.measureText(text).width;
    if (whole <= room) return text;
    const letters = [...text];
    for (let kept = Math.floor((letters.length * room) / whole); kept > 1; kept--) {
      const cut = `${letters.slice(0, kept).join("")}…`;
      if (this.context.measureText(cut).width <= room) return cut;
    }
    return "";
  }

  /**
   * Calls `draw` for each of a node's GPUs whose row is on the screen.
   * @param {Band} band
   * @param {(gpu: Gpu, y: number) => void} draw
   */
  eachRow(band, draw) {
    const { layout } = this.scene;
    const top = layout.topOf(band) + this.shift;
    band.node.gpus.forEach((gpu, slot) => {
      const y = top + slot * layout.rowHeight;
      if (y + layout.rowHeight > AXIS_HEIGHT && y < this.height) draw(gpu, y);
    });
  }

  /** @param {Band} band */
  band(band) {
    const { view, layout, store, filter, offer } = this.scene;
    const [top, { rowHeight }, x] = [layout.topOf(band) + this.shift, layout, this.x(this.now)];
    this.eachRow(band, (gpu, y) => {
      if (gpu.reason) this.fill(this.hatching, [x, y, view.width - x, rowHeight]);
      else if (y > top && rowHeight >= 10) this.fill(this.theme.faint, [x, y - 1, view.width - x, 1]);
    });
    const words = filter.unmatchedWords(band.node);
    for (const piece of store.piecesOn(band.node)) {
      if (!(piece.bar.end > view.start && piece.bar.start < view.end)) continue;
      this.context.globalAlpha = filter.matches(piece.bar, words) ? 1 : 0.2;
      this.piece(piece, top);
    }
    this.context.globalAlpha = 1;
    this.eachRow(band, (gpu, y) => {
      if (!offer?.gpus.has(gpu.uuid)) return;
      const [left, right] = [this.x(offer.start), this.x(offer.end)];
      this.fill(`${this.theme.accent}99`, [left, y, Math.max(2, right - left), rowHeight - 1]);
    });
  }

  /**
   * @param {Piece} piece
   * @param {number} bandTop
   */
  piece({ bar, first, count }, bandTop) {
    const { theme } = this;
    const { layout, store, selected, hovered, view } = this.scene;
    const [{ rowHeight }, left] = [layout, this.x(bar.start)];
    const inset = bar.parent !== null && rowHeight >= 10 ? 3 : 0;
    const [y, height] = [bandTop + first * rowHeight + inset, count * rowHeight - 1 - 2 * inset];
    if (y + height < AXIS_HEIGHT || y > this.height) return;
    const width = Math.max(2, this.x(bar.end) - left - 1);
    /** @type {Box} */
    const box = [left, y, width, height];
    const radius = height >= 10 && width >= 8 ? 4 : 0;
    const colour = theme.users[store.colourOf(bar.user)] ?? theme.accent;
    const isSolid = bar.kind === "job" && !bar.ended && bar.state !== "booked";

    if (bar.ended) {
      this.fill(theme.ended, box, radius);
      if (FAILURES.includes(bar.state)) this.fill(theme.bad, [left + width - 2, y, 2, height]);
    } else if (bar.kind === "maintenance") {
      this.fill(theme.faint, box, radius);
      this.fill(this.hatching, box, radius);
    } else {
      this.fill(isSolid ? colour : this.tint(colour), box, radius);
      if (bar.kind === "reservation") this.outline(colour, box, rowHeight < 10 ? 1 : 1.5);
    }
    if (bar.id === selected || bar.id === hovered) this.outline(theme.text, box, bar.id === selected ? 2 : 1);

    const [from, now, to] = [Math.max(left, LABEL_COLUMN_WIDTH), this.x(this.now), Math.min(left + width, view.width)];
    // If the "now" line would cross the name, start the name after the line, provided that it fits there.
    const x = (now > from && now - from < LABEL_WIDTH && to - now > LABEL_WIDTH ? now : from) + 7;
    const room = to - x - 4;
    if (height < 11 || room < 20) return;
    const ink = isSolid ? theme.onUser : bar.ended ? theme.muted : theme.text;
    const hasTwoLines = height >= 2 * LINE_HEIGHT + 3;
    // The name of a bar that is partly scrolled away stays in sight.
    const top = Math.max(y, Math.min(AXIS_HEIGHT, y + height - 40));
    const line = top + Math.min(height / 2 - (hasTwoLines ? LINE_HEIGHT / 2 : 0), 14) + 0.5;
    this.write(bar.name, height < 15 ? "500 10px" : "550 12px", ink, [x, line, room]);
    if (hasTwoLines) this.write(`${bar.user} · #${bar.id}`, "11px", `${ink}d0`, [x, line + LINE_HEIGHT, room]);
  }

  /**
   * A pale version of a colour. It is opaque, so that the grid does not show through.
   * @param {string} colour
   */
  tint(colour) {
    const [strong, pale] = [parseInt(colour.slice(1), 16), parseInt(this.theme.surface.slice(1), 16)];
    const mix = (/** @type {number} */ bits) => ((strong >> bits) & 255) * 0.22 + ((pale >> bits) & 255) * 0.78;
    return `rgb(${Math.round(mix(16))} ${Math.round(mix(8))} ${Math.round(mix(0))})`;
  }

  /**
   * @param {Area} area
   * @param {string} opacity As two hexadecimal digits.
   */
  area({ firstRow, lastRow, start, end }, opacity) {
    const { layout } = this.scene;
    const [top, bottom] = [layout.topOfRow(firstRow), layout.topOfRow(lastRow) + layout.rowHeight];
    /** @type {Box} */
    const box = [this.x(start), top + this.shift, Math.max(4, this.x(end) - this.x(start)), bottom - top];
    this.fill(this.theme.accent + opacity, box);
    this.outline(this.theme.text, box, 1);
  }

  /** @param {Band} band */
  labels(band) {
    const { theme } = this;
    const { layout, view } = this.scene;
    const [{ node }, { rowHeight }, top] = [band, layout, layout.topOf(band) + this.shift];
    const height = node.gpus.length * rowHeight;
    this.fill(theme.line, [0, top + height + layout.gap / 2 - 1, view.width, 1]);
    const tone = node.state === "up" ? null : node.state.startsWith("drain") ? theme.warn : theme.bad;
    if (tone) this.fill(tone, [0, top, 3, height]);
    if (height >= 10) {
      // The name of a node that is partly scrolled away stays in sight.
      const y = Math.max(top, Math.min(AXIS_HEIGHT + 2, top + height - 36)) + Math.min(height / 2, 13);
      this.write(node.name, "600 12px", theme.text, [16, y, 84]);
      const types = [...new Set(node.gpus.map((gpu) => gpu.type))].join(", ");
      if (height >= 34) this.write(tone ? node.state : types, "11px", tone ?? theme.muted, [16, y + LINE_HEIGHT, 84]);
    }
    this.eachRow(band, (gpu, y) => {
      const middle = y + rowHeight / 2;
      const size = Math.min(6, rowHeight - 1);
      if (rowHeight >= 10) this.write(`${gpu.index}`, "10px", theme.muted, [LABEL_COLUMN_WIDTH - 44, middle, 20]);
      if (isIdle(gpu)) this.fill(theme.warn, [LABEL_COLUMN_WIDTH - 20, middle - size / 2, size, size], size / 2);
      else if (gpu.busy_percent !== null && rowHeight >= 6) {
        this.fill(theme.line, [LABEL_COLUMN_WIDTH - 27, middle - 2, 20, 3]);
        this.fill(theme.muted, [LABEL_COLUMN_WIDTH - 27, middle - 2, gpu.busy_percent / 5, 3]);
      }
    });
  }

  /** @param {number[]} ticks */
  axis(ticks) {
    const { theme, context } = this;
    const { view } = this.scene;
    const [now, days, dayWidth] = [this.x(this.now), view.ticks(DAY), view.x(DAY) - view.x(0)];
    this.fill(theme.surface, [0, 0, view.width, AXIS_HEIGHT]);
    this.fill(theme.line, [0, AXIS_HEIGHT - 1, view.width, 1]);
    this.fill(theme.line, [LABEL_COLUMN_WIDTH - 1, 0, 1, this.height]);
    this.write(zone(this.now), "11px", theme.muted, [16, 32, 100]);
    const every = Math.ceil(84 / dayWidth);
    const labelled = days.filter((day) => Math.round(day / DAY) % every === 0);
    labelled.forEach((day, index) => {
      const x = Math.max(this.x(day), LABEL_COLUMN_WIDTH);
      if (this.x(labelled[index + 1] ?? Infinity) - x < 80 || (every > 1 && day < view.start)) return;
      if (day >= view.start) this.fill(theme.line, [x, 6, 1, AXIS_HEIGHT - 6]);
      this.write(date(day), "600 12px", theme.text, [x + 7, 14, 120]);
    });
    context.textAlign = "center";
    for (const tick of view.step(64) < DAY ? ticks : []) {
      const x = this.x(tick);
      const isClear =
        Math.abs(x - now) > 40 &&
        x > LABEL_COLUMN_WIDTH + 18 &&
        new Date(tick).getHours() + new Date(tick).getMinutes();
      if (isClear) this.write(clock(tick), "11px", theme.muted, [x, 32, 60]);
    }
    if (now >= LABEL_COLUMN_WIDTH) {
      this.fill(theme.bad, [now - 1, AXIS_HEIGHT - 4, 2, this.height]);
      this.fill(theme.bad, [now - 21, 24, 42, 17], 8);
      this.write(clock(this.now), "600 11px", theme.surface, [now, 33, 60]);
    }
    context.textAlign = "left";
  }
}
