// Times, lengths and names as people read them. Times are milliseconds since 1970, shown in the browser's zone.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const CLOCK = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short" });
const ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

/** @type {(time: number) => string} */
export const clock = (time) => CLOCK.format(time);

/** @type {(time: number) => string} */
export const date = (time) => DATE.format(time);

/** @type {(time: number) => string} */
export const zone = (time) => ZONE.formatToParts(time).find((part) => part.type === "timeZoneName")?.value ?? "";

/** @type {(one: number, other: number) => boolean} */
const isSameDay = (one, other) => new Date(one).setHours(0, 0, 0, 0) === new Date(other).setHours(0, 0, 0, 0);

/**
 * Formats a time, with its date unless that is today.
 * @type {(time: number) => string}
 */
export const dateTime = (time) => (isSameDay(time, Date.now()) ? clock(time) : `${date(time)} ${clock(time)}`);

/** @type {(start: number, end: number) => string} */
export const period = (start, end) => `${dateTime(start)} – ${isSameDay(start, end) ? clock(end) : dateTime(end)}`;

/** @type {(time: number) => string} */
export const rfc3339 = (time) => new Date(time).toISOString().replace(".000", "");

/** @type {(time: number) => number} How far the local clock is ahead of UTC at that time. */
export const utcOffset = (time) => -new Date(time).getTimezoneOffset() * MINUTE;

/**
 * Formats a time as the value of a datetime-local field.
 * @type {(time: number, withSeconds?: boolean) => string}
 */
export const fieldTime = (time, withSeconds) =>
  new Date(time + utcOffset(time)).toISOString().slice(0, withSeconds ? 19 : 16);

/** @type {(number: number, noun: string) => string} */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Formats a duration, such as "1h 30m".
 * @param {number} span
 * @returns {string}
 */
export function duration(span) {
  if (span < MINUTE) return `${Math.max(0, Math.round(span / 1000))}s`;
  const minutes = Math.round(span / MINUTE);
  const [days, hours] = [Math.floor(minutes / 1440), Math.floor(minutes / 60) % 24];
  const parts = days ? [`${days}d`, `${hours}h`] : [`${hours}h`, `${minutes % 60}m`];
  return parts.filter((part) => !part.startsWith("0")).join(" ");
}

/**
 * Formats indices as ranges, such as "0–3, 7".
 * @param {number[]} indices
 * @returns {string}
 */
export function ranges(indices) {
  return runs(indices)
    .map(([first, last]) => (first === last ? `${first}` : `${first}–${last}`))
    .join(", ");
}

/**
 * The first and the last of each run of consecutive numbers.
 * @param {number[]} numbers
 * @returns {[number, number][]}
 */
export function runs(numbers) {
  /** @type {[number, number][]} */
  const found = [];
  for (const number of numbers.toSorted((a, b) => a - b)) {
    const run = found.at(-1);
    if (run?.[1] === number - 1) run[1] = number;
    else found.push([number, number]);
  }
  return found;
}

/** @type {(text: string) => string} Escapes the characters that break, reverse or hide text. */
const escapeControls = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);

/** The blocks of Unicode whose letters run from right to left. */
const RIGHT_TO_LEFT = /[\u05be-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

/**
 * Makes a user's text safe to show. Right-to-left text is isolated, so that it cannot reorder the words around it.
 * @type {(text: string) => string}
 */
export const escapeText = (text) =>
  RIGHT_TO_LEFT.test(text) ? `\u2068${escapeControls(text)}\u2069` : escapeControls(text);

/**
 * Capitalises one of the cluster's messages, unless it starts with a name such as gpu01, and makes its UTC times local.
 * @type {(text: string) => string}
 */
export const localSentence = (text) =>
  escapeControls(text)
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (found) => (Date.parse(found) ? dateTime(Date.parse(found)) : found))
    .replace(/^[a-z](?=[a-z]*(?:[ ,:]|$))/, (first) => first.toUpperCase());

/** @type {(word: string) => string} Turns a word such as out_of_memory into "Out of memory". */
export const enumLabel = (word) => localSentence(word.replaceAll("_", " "));

/**
 * Lists GPUs by node, such as "gpu01: 0–3; gpu02: 4".
 * @param {import("./api.js").Share[]} shares
 * @returns {string}
 */
export function devices(shares) {
  const SHOWN = 8;
  const named = shares.slice(0, SHOWN).map(({ name, gpus }) => {
    return gpus.length ? `${name}: ${ranges(gpus.map((gpu) => gpu.index))}` : name;
  });
  return named.join("; ") + (shares.length > SHOWN ? `; and ${shares.length - SHOWN} more` : "");
}
