// Builds the page's elements. Strings are only ever inserted as text, and never as markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Replaces only the children that differ, so that an update neither swallows a click nor moves the focus.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
export function updateChildren(parent, children) {
  const focused = document.activeElement;
  const target = focused instanceof HTMLElement && parent.contains(focused) ? focused.dataset.target : undefined;
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
  if (target === undefined || focused?.isConnected) return;
  const heir = parent.querySelector(`[data-target="${CSS.escape(target)}"]`) ?? parent.querySelector("button");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * Sets an element's text. Unchanged text is left alone, because a screen reader would read it out again.
 * @param {HTMLElement} place
 * @param {string} text
 * @param {"" | "good" | "warn" | "bad" | "muted"} [tone]
 */
export function setText(place, text, tone = "") {
  if (place.textContent !== text) place.textContent = text;
  for (const each of ["good", "warn", "bad", "muted"]) place.classList.toggle(each, each === tone);
}

/**
 * @typedef {object} Item One entry of a list.
 * @property {string} [target] What a click shows: "allocation:7" or "node:gpu01".
 * @property {string} colour A CSS colour.
 * @property {string} title
 * @property {string} aside
 * @property {(string | null)[]} lines
 */

/**
 * @param {Item} item
 * @returns {HTMLElement}
 */
export function listItem({ target, colour, title, aside, lines }) {
  const dot = element("i", "dot");
  dot.style.color = colour;
  const below = lines.flatMap((line) => (line ? [element("small", "", line)] : []));
  const made = element(
    target ? "button" : "div",
    "item",
    dot,
    element("strong", "", title),
    element("span", "", aside),
  );
  made.append(...below);
  if (target) made.dataset.target = target;
  return made;
}
