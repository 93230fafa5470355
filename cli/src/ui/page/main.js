// Puts the page together.

import { follow, storeSecret } from "./api.js";
import { Details } from "./details.js";
import { find, setText } from "./dom.js";
import { HOUR, localSentence } from "./format.js";
import { Filter, Layout } from "./layout.js";
import { Panels } from "./panels.js";
import { Reserve } from "./reserve.js";
import { Store } from "./store.js";
import { Timeline } from "./timeline.js";
import { Viewport } from "./viewport.js";

/** However fast the cluster changes, the rows and the lists are worked out no more often than this. */
const REFRESH_PAUSE_MS = 400;
const ROW_HEIGHTS = { least: 13, most: 36 };

const filterField = find("filter", HTMLInputElement);
const mine = find("mine", HTMLButtonElement);
const rowHeight = find("row-height", HTMLInputElement);
const spans = [...find("spans", HTMLElement).querySelectorAll("button")];
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let pendingRefresh = 0;
let rowsAreFitted = true;

const store = new Store(() => {
  timeline.redraw();
  pendingRefresh ||= setTimeout(refresh, REFRESH_PAUSE_MS);
});

/** @type {import("./paint.js").Scene} */
const scene = {
  store,
  layout: new Layout(),
  filter: new Filter("", null),
  view: new Viewport(() => store.now()),
  selected: null,
  hovered: null,
  marked: null,
  offer: null,
};

/** @type {(user: string) => string} */
const colourOf = (user) => timeline.painter.theme.users[store.colourOf(user)] ?? "";

const timeline = new Timeline(scene, { open: openDetails, reserve: openReserve, drawn: showSpan });
const details = new Details(store, colourOf);
const reserve = new Reserve(scene, { offered: () => timeline.redraw(), booked: openDetails });
const panels = new Panels(scene, colourOf);

function closeCards() {
  details.close();
  reserve.close();
  scene.selected = null;
  timeline.unmark();
}

/** @param {number} id */
function openDetails(id) {
  closeCards();
  scene.selected = id;
  details.open(id);
}

/** @param {import("./paint.js").Area | null} area */
function openReserve(area) {
  closeCards();
  scene.marked = area;
  reserve.open(area);
}

function backToTimeline() {
  closeCards();
  timeline.focus();
}

/** @param {string} target As a list's item names it. */
function showTarget(target) {
  const [kind, name = ""] = target.split(":");
  if (kind === "node") return timeline.reveal(name, [], scene.view.start);
  const bar = store.bars.get(Number(name));
  openDetails(Number(name));
  const isInSight = bar && bar.start < scene.view.end && bar.end > scene.view.start;
  if (bar?.nodes[0]) timeline.reveal(bar.nodes[0], bar.gpus, isInSight ? scene.view.start : bar.start);
}

function showSpan() {
  for (const button of spans) button.ariaPressed = `${Number(button.dataset.hours) * HOUR === scene.view.span}`;
}

function showConnection() {
  const [trouble] = store.errors.has("page") ? [store.errors.get("page")] : store.errors.values();
  const { cluster, me } = store;
  const connection = find("connection", HTMLElement);
  if (trouble) setText(connection, "Out of date", "bad");
  else if (!cluster) setText(connection, "Connecting", "muted");
  else setText(connection, cluster.leader ? "Live" : "No leader", cluster.leader ? "good" : "warn");
  const paused =
    cluster?.time_disputed &&
    "The clocks have jumped, so nothing ends by time and bookings may wait: see `berth cluster accept-time`.";
  const warning = trouble ? `${localSentence(trouble)}.` : paused;
  find("banner", HTMLElement).hidden = !warning;
  setText(find("banner", HTMLElement), warning || "");
  setText(find("identity", HTMLElement), me.role === "operator" ? `${me.user} (operator)` : me.user);
}

function refresh() {
  clearTimeout(pendingRefresh);
  pendingRefresh = 0;
  const { layout, view } = scene;
  scene.filter = new Filter(filterField.value, mine.ariaPressed === "true" ? store.me.user : null);
  const nodes = [...store.nodes.values()];
  layout.arrange(nodes.filter((node) => scene.filter.showsNode(store, node)));
  showConnection();
  if (rowsAreFitted && layout.rows > 0) {
    const fitting = Math.floor((timeline.visibleHeight - 8 * layout.bands.length) / layout.rows);
    layout.rowHeight = Math.max(ROW_HEIGHTS.least, Math.min(fitting, ROW_HEIGHTS.most));
    rowHeight.value = `${layout.rowHeight}`;
  }
  const empty = find("empty", HTMLElement);
  empty.hidden = layout.rows > 0 || !store.nodesAreListed;
  setText(empty, nodes.some((node) => node.gpus.length) ? "No GPU matches the filter." : "No node has reported a GPU.");
  panels.render();
  details.refresh();
  store.loadHistorySince(view.start);
  timeline.redraw();
}

function applyTheme() {
  const isDark = (localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light")) === "dark";
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  setText(find("theme", HTMLElement), isDark ? "Light" : "Dark");
  timeline.painter.changeTheme();
  refresh();
}

/** @type {Record<string, () => void>} */
const clicks = {
  now: () => scene.view.showNow(scene.view.span),
  new: () => openReserve(null),
  mine: () => mine.setAttribute("aria-pressed", `${mine.ariaPressed !== "true"}`),
  theme: () => {
    localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    applyTheme();
  },
  "show-keys": () => find("keys", HTMLDialogElement).showModal(),
  "close-details": backToTimeline,
  "close-reserve": backToTimeline,
};

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  if (button.dataset.target) showTarget(button.dataset.target);
  if (button.dataset.hours) scene.view.showNow(Number(button.dataset.hours) * HOUR);
  clicks[button.id]?.();
  refresh();
});

document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") return event.target === filterField && filterField.value ? undefined : backToTimeline();
  if (event.key === "Enter" && event.target === filterField) return timeline.focus();
  if (event.target instanceof HTMLInputElement) return;
  if (event.key === "/") filterField.focus();
  else if (event.key === "?") clicks["show-keys"]?.();
  else return;
  event.preventDefault();
});

filterField.addEventListener("input", refresh);
rowHeight.addEventListener("input", () => {
  rowsAreFitted = false;
  timeline.setRowHeight(rowHeight.valueAsNumber);
});
prefersDark.addEventListener("change", applyTheme);
addEventListener("resize", refresh);
addEventListener("hashchange", storeSecret);
setInterval(() => store.changed(), 1000);

storeSecret();
scene.view.advance();
applyTheme();
follow((message) => store.apply(message));
