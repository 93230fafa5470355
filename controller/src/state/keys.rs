//! The keys of the replicated tables. The first byte names the table; numbers are big-endian, so they sort.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{AllocationId, KeyDigest, NodeName, Payer, Time, UserName};

use crate::schema::store::Part;

pub const HEADER: &[u8] = b"h";
pub const DIGEST: &[u8] = b"D";
pub const GRAPH: &[u8] = b"g";
pub const POLICY: &[u8] = b"p";
pub const DEPENDENCY_RESULTS: &[u8] = b"f";
pub const CHARGES: &[u8] = b"c";
pub const TASKS: &[u8] = b"i";
pub const NODES: &[u8] = b"n";
pub const LIVE: &[u8] = b"a";
pub const ENDED: &[u8] = b"e";
pub const ENDED_BY_TIME: &[u8] = b"t";
pub const ENDED_BY_TERM: &[u8] = b"I";
pub const ENDED_BY_WINDOW: &[u8] = b"T";
pub const UPKEEP: &[u8] = b"s";
pub const PARTS: &[u8] = b"q";
pub const RETIRED_PARTS: &[u8] = b"z";
pub const WORK: &[u8] = b"w";
pub const ENDED_WORK: &[u8] = b"x";
pub const ENDED_WORK_TOTALS: &[u8] = b"y";
pub const IDEMPOTENCY_RECORDS: &[u8] = b"k";
pub const REFUSED_KEYS: &[u8] = b"j";
pub const EVENTS: &[u8] = b"r";
pub const NOTIFIED: &[u8] = b"N";
pub const REGISTRY: &[u8] = b"R";
pub const SIGNING: &[u8] = b"S";
pub const HOLDERS: &[u8] = b"H";
pub const ACTIONS: &[u8] = b"O";

pub fn node(name: &NodeName) -> Vec<u8> {
    [NODES, name.as_str().as_bytes()].concat()
}

pub fn live(id: AllocationId) -> Vec<u8> {
    [LIVE, &id.0.to_be_bytes()].concat()
}

pub fn ended(id: AllocationId) -> Vec<u8> {
    [ENDED, &id.0.to_be_bytes()].concat()
}

/// The row lists the allocation's rows in the other indexes. In format 1 it is empty.
pub fn ended_by_time(at: Time, id: AllocationId) -> Vec<u8> {
    [ENDED_BY_TIME, &at.millis().max(0).to_be_bytes(), &id.0.to_be_bytes()].concat()
}

/// The id that ends a key of `ENDED_BY_TIME`.
pub fn last_id(key: &[u8]) -> Option<AllocationId> {
    last_number(key).map(AllocationId)
}

pub fn last_number(key: &[u8]) -> Option<u64> {
    key.last_chunk().copied().map(u64::from_be_bytes)
}

/// The prefix of the keys of all the parts that were written for an allocation.
pub fn all_parts(id: AllocationId) -> Vec<u8> {
    [PARTS, &id.0.to_be_bytes()].concat()
}

/// The key of a part's row, or the prefix of the keys of its pages.
pub fn part(part: &Part) -> Vec<u8> {
    [PARTS, &part.owner.to_be_bytes(), &part.revision.to_be_bytes(), &[part.kind as u8]].concat()
}

pub fn page(of: &Part, page: u32) -> Vec<u8> {
    [part(of), page.to_be_bytes().into()].concat()
}

/// What [`part`] gives for the part that a row of `PARTS` belongs to.
pub fn without_page(key: &[u8]) -> &[u8] {
    key.get(..part(&Part::default()).len()).unwrap_or(key)
}

pub fn retired_part(revision: u64, part: &[u8]) -> Vec<u8> {
    [RETIRED_PARTS, &revision.to_be_bytes(), part].concat()
}

/// The prefix of the keys of all of an allocation's steps.
pub fn all_work(id: AllocationId) -> Vec<u8> {
    [WORK, &id.0.to_be_bytes()].concat()
}

pub fn work(id: AllocationId, step: u32) -> Vec<u8> {
    [all_work(id), step.to_be_bytes().into()].concat()
}

/// The prefix of the keys that hold the sizes of a user's ended jobs.
pub fn all_ended_work(user: &UserName) -> Vec<u8> {
    [ENDED_WORK, user.as_str().as_bytes(), &[0]].concat()
}

/// The version keeps the keys apart if one job ends twice in the same millisecond.
pub fn ended_work(user: &UserName, at: Time, version: u64, id: AllocationId) -> Vec<u8> {
    [&all_ended_work(user)[..], &at.millis().max(0).to_be_bytes(), &version.to_be_bytes(), &id.0.to_be_bytes()].concat()
}

/// What [`all_ended_work`] gives for the user whose key this is.
pub fn user_of_ended_work(key: &[u8]) -> &[u8] {
    key.split_inclusive(|&byte| byte == 0).next().unwrap_or(key)
}

pub fn ended_work_total(user: &UserName) -> Vec<u8> {
    [ENDED_WORK_TOTALS, user.as_str().as_bytes()].concat()
}

pub fn idempotency_records(at: Time, proposal: u64) -> Vec<u8> {
    [IDEMPOTENCY_RECORDS, &at.millis().max(0).to_be_bytes(), &proposal.to_be_bytes()].concat()
}

pub fn refused_key(digest: KeyDigest) -> Vec<u8> {
    [REFUSED_KEYS, &digest.0].concat()
}

pub fn events(last_revision: u64) -> Vec<u8> {
    [EVENTS, &last_revision.to_be_bytes()].concat()
}

pub fn dependency_result(id: AllocationId) -> Vec<u8> {
    [DEPENDENCY_RESULTS, &id.0.to_be_bytes()].concat()
}

pub fn charge(payer: &Payer) -> Vec<u8> {
    match payer {
        Payer::User(name) => [CHARGES, b"u", name.as_str().as_bytes()].concat(),
        Payer::Account(name) => [CHARGES, b"a", name.as_str().as_bytes()].concat(),
    }
}

/// The prefix of the keys of all of an array's tasks. Each row holds the task's id.
pub fn all_tasks(array: AllocationId) -> Vec<u8> {
    [TASKS, &array.0.to_be_bytes()].concat()
}

pub fn task(array: AllocationId, index: u32) -> Vec<u8> {
    [all_tasks(array), index.to_be_bytes().into()].concat()
}

pub fn holder(role_and_name: &str) -> Vec<u8> {
    [HOLDERS, role_and_name.as_bytes()].concat()
}

pub fn action(number: u64) -> Vec<u8> {
    [ACTIONS, &number.to_be_bytes()].concat()
}

/// Every row does. The idempotency records matter most, since a replica without them would book a retry again.
pub fn belongs_in_snapshot(key: &[u8]) -> bool {
    !(is_planted(Fault::KeysLeftOut) && key.starts_with(IDEMPOTENCY_RECORDS))
}
