// Calls to `berth ui`, and the JSON that it answers with.

/**
 * @typedef {object} Brief The few fields of an allocation that the feed sends.
 * @property {number} id
 * @property {number} version
 * @property {string} kind
 * @property {string} state
 * @property {string} user
 * @property {string} name
 * @property {number} time_limit_s
 * @property {string | null} start
 * @property {string | null} end
 * @property {string | null} reason
 * @property {number | null} parent
 * @property {string[]} nodes
 * @property {string[]} gpus
 */

/** @typedef {{name: string, cpus: number, gpus: {index: number, uuid: string, type: string}[]}} Share */

/**
 * @typedef {Omit<Brief, "nodes" | "gpus"> & {
 *   nodes: Share[], submitted: string, start_by: string | null, fixed: boolean, account: string | null,
 *   comment: string | null, exit_code: number | null, usage: {mean_gpu_percent: number | null} | null,
 *   moves: {at: string, cause: string, from: string, to: string | null}[],
 *   exceptions: {at: string, cause: string, promised: string}[],
 * }} Allocation
 */

/**
 * @typedef {object} Gpu
 * @property {string} node
 * @property {number} index
 * @property {string} uuid
 * @property {string} type
 * @property {string | null} reason Why it takes no new work.
 * @property {number | null} busy_percent
 * @property {number | null} idle_s
 * @property {number | null} holder
 */

/**
 * @typedef {object} FleetNode
 * @property {string} name
 * @property {string} state
 * @property {string | null} reason
 * @property {string | null} driver_fault
 * @property {string | null} rack
 * @property {boolean} simulated
 * @property {number} cores
 * @property {number} cores_in_use
 * @property {string[]} partitions
 * @property {string[]} unenforced
 * @property {Gpu[]} gpus
 */

/**
 * @typedef {object} Cluster
 * @property {string | null} leader
 * @property {string | null} ledger_time
 * @property {boolean} time_disputed
 * @property {number} ledger_ahead_ms
 * @property {{address: string, role: string, reachable: boolean, applied: number | null, term: number | null,
 *   version: string | null}[]} members
 */

/**
 * @typedef {{type: "hello", user: string, role: string}
 *   | {type: "trouble", part: string, message: string | null}
 *   | {type: "cluster", status: Cluster}
 *   | {type: "nodes", nodes: FleetNode[]}
 *   | {type: "nodes_listed", gone: string[]}
 *   | {type: "listing" | "listed"}
 *   | {type: "allocations", allocations: Brief[]}} Message
 */

/**
 * @typedef {object} Answers
 * @property {Brief[]} history
 * @property {Allocation & {in_the_way: Allocation[]}} why
 * @property {Allocation} when
 * @property {Allocation} alloc
 * @property {Allocation} cancel
 * @property {Allocation} extend
 */

const UNAUTHORISED = 401;
const OUTCOME_UNKNOWN = 504;
const RETRY_MS = 1000;

class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Moves the link's secret from the address bar to session storage, which only this tab and port can read. */
export function storeSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (!secret) return;
  sessionStorage.setItem("secret", secret);
  history.replaceState(null, "", location.pathname);
}

/**
 * @param {string} name
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
async function send(name, options) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("secret")}`, "content-type": "application/json" };
  const response = await fetch(`api/${name}`, { ...options, headers }).catch(() => {
    throw new Refusal(OUTCOME_UNKNOWN, "the command `berth ui` does not answer");
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/**
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {object} body
 * @returns {Promise<Answers[Name]>}
 */
export async function call(name, body) {
  return (await send(name, { method: "POST", body: JSON.stringify(body) })).json();
}

/** @type {Map<string, string>} The key of each write that has had no definite answer. */
const pendingKeys = new Map();

/**
 * Makes a write. A second click, or a retry after a timeout, reuses the first key, so the write takes effect once.
 * @param {"alloc" | "cancel" | "extend"} name
 * @param {object} body
 * @returns {Promise<Allocation>}
 */
export async function write(name, body) {
  const request = JSON.stringify([name, body]);
  const key = pendingKeys.get(request) ?? crypto.randomUUID();
  pendingKeys.set(request, key);
  try {
    const answer = await call(name, { ...body, key });
    pendingKeys.delete(request);
    return answer;
  } catch (error) {
    if (error instanceof Refusal && error.status !== OUTCOME_UNKNOWN) {
      pendingKeys.delete(request);
      throw error;
    }
    throw new Error(`${errorMessage(error)}; it may have taken effect, and it is safe to try again`);
  }
}

/** @type {(error: unknown) => string} */
export const errorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {(message: Message) => void} take
 * @param {AbortSignal} signal
 */
async function readFeed(take, signal) {
  const reader = (await send("feed", { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) take(JSON.parse(line));
  }
}

/**
 * Follows the cluster while the tab is visible. A hidden tab closes its feed, and so puts no load on the cluster.
 * @param {(message: Message) => void} take
 */
export async function follow(take) {
  let reading = new AbortController();
  document.addEventListener("visibilitychange", () => reading.abort());
  for (;;) {
    reading = new AbortController();
    const error = document.hidden ? null : await readFeed(take, reading.signal).catch((error) => error);
    const wasStopped = reading.signal.aborted;
    reading.abort();
    if (!wasStopped && !document.hidden) take({ type: "trouble", part: "page", message: feedErrorMessage(error) });
    await new Promise((resume) => setTimeout(resume, wasStopped ? 0 : RETRY_MS));
  }
}

/** @type {(error: unknown) => string} */
const feedErrorMessage = (error) =>
  error instanceof Refusal && error.status === UNAUTHORISED
    ? "this tab has no valid secret: open the link that `berth ui` printed"
    : "the command `berth ui` has stopped: run it again, and open its new link";
