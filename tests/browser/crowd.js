// A made-up feed in place of the server's: 1,250 nodes of 8 GPUs, 30,000 allocations, and 100 changes a second.

/** @import { Brief, FleetNode, Message } from "../../cli/src/ui/page/api.js" */

const [NODES, ON_EACH, HOUR] = [1250, 24, 3_600_000];
const began = Date.now();

/** @type {(number: number) => FleetNode} */
function node(number) {
  const name = `gpu${number}`;
  const unused = { type: "h100", reason: null, busy_percent: 90, idle_s: null, holder: null };
  const gpus = Array.from({ length: 8 }, (_, index) => ({ ...unused, node: name, index, uuid: `${name}-${index}` }));
  const sound = { state: "up", reason: null, driver_fault: null, rack: null, simulated: true };
  return { ...sound, name, gpus, cores: 96, cores_in_use: 96, partitions: [], unenforced: [] };
}

/** @type {(id: number, version: number) => Brief} Each node has four lanes of two GPUs. */
function allocation(id, version) {
  const [name, lane, turn] = [`gpu${id % NODES}`, Math.floor(id / NODES) % 4, Math.floor(id / NODES / 4)];
  const start = began + (2 * turn - 1 + (id % 7) / 10) * HOUR;
  return {
    ...{ id, version, kind: "job", state: turn ? "booked" : "running", user: `user${id % 50}`, name: `train-${id}` },
    ...{ start: new Date(start).toISOString(), end: new Date(start + 1.3 * HOUR).toISOString(), time_limit_s: 4680 },
    ...{ reason: null, parent: null, nodes: [name], gpus: [`${name}-${2 * lane}`, `${name}-${2 * lane + 1}`] },
  };
}

/** @param {ReadableStreamDefaultController<Uint8Array>} stream */
function feed(stream) {
  const send = (/** @type {Message} */ message) =>
    stream.enqueue(new TextEncoder().encode(`${JSON.stringify(message)}\n`));
  send({ type: "hello", user: "user0", role: "user" });
  send({
    type: "cluster",
    status: { leader: "ctl1:7400", ledger_time: null, ledger_ahead_ms: 0, time_disputed: false, members: [] },
  });
  send({ type: "nodes", nodes: Array.from({ length: NODES }, (_, number) => node(number)) });
  send({ type: "nodes_listed", gone: [] });
  send({ type: "allocations", allocations: Array.from({ length: NODES * ON_EACH }, (_, id) => allocation(id, 1)) });
  let changes = 1;
  setInterval(() => {
    const changed = Array.from({ length: 10 }, () => allocation((++changes * 7919) % (NODES * ON_EACH), changes));
    send({ type: "allocations", allocations: changed });
  }, 100);
}

const ownFetch = fetch;
/** @type {typeof fetch} */
const standIn = async (address, options) =>
  address === "api/feed" ? new Response(new ReadableStream({ start: feed })) : ownFetch(address, options);
globalThis.fetch = standIn;
