//! Encodes a changed allocation without its large parts, and writes those of them that are new.

use berth_ledger::{Allocation, AllocationDiff, AllocationId, AllocationRecord, IndexSet, Ledger};
use imbl::OrdMap;
use prost::Message;

use super::pages;
use super::retire::retire;
use crate::schema::store;
use crate::schema::store::Part;
use crate::schema::store::part::Kind;
use crate::state::keys;
use crate::state::tables::RowChange;

/// A part up to this size stays in its allocation's row.
const MAX_INLINE_BYTES: usize = 1024;
/// The same, for a set of an array's indices.
const MAX_INLINE_RUNS: usize = 16;

/// The parts that the rows of live allocations name. Most allocations have none, and are left out.
#[derive(Clone, Debug, Default)]
pub struct LiveParts(OrdMap<AllocationId, Vec<Part>>);

impl LiveParts {
    pub fn put(&mut self, id: AllocationId, parts: Vec<Part>) {
        if !parts.is_empty() {
            self.0.insert(id, parts);
        } else if self.0.contains_key(&id) {
            self.0.remove(&id);
        }
    }

    fn of(&self, id: AllocationId) -> &[Part] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The value of the allocation's row, and of its event. `revision` includes that event, if the change makes one.
    pub fn encode(
        &mut self,
        ledger: &Ledger,
        AllocationDiff { before, after }: &AllocationDiff,
        revision: u64,
        rows: &mut Vec<RowChange>,
    ) -> Vec<u8> {
        let carries_over = |part: &Part| before.as_ref().is_some_and(|old| part.kind().carries_over(old, after));
        let (mut parts, outdated): (Vec<Part>, Vec<Part>) = self.of(after.id).iter().copied().partition(carries_over);
        rows.extend(retire(&outdated, after.id, after.progress.is_some(), revision));
        if let Some(array) = after.request().options.task.and_then(|task| ledger.allocation(task.array)) {
            for part in self.of(array.id).iter().filter(|part| part.kind().is_lent()) {
                if lacks(&parts, part.kind()) && part.kind().carries_over(array, after) {
                    parts.push(*part);
                }
            }
        }

        let new_part = |kind: Kind| Part { kind: kind.into(), owner: after.id.0, revision };
        for (kind, set) in Kind::PAGED.into_iter().filter_map(|kind| Some((kind, kind.set_of(after)?))) {
            let old = before.as_ref().and_then(|before| kind.set_of(before));
            if let Some((part, old)) = parts.iter().find(|part| part.kind() == kind).zip(old) {
                rows.extend(pages::changed_rows(part, old, set));
            } else if set.run_count() > MAX_INLINE_RUNS {
                rows.extend(pages::changed_rows(parts.push_mut(new_part(kind)), &IndexSet::default(), set));
            }
        }

        let mut bytes = encode_without(after, &parts);
        if bytes.len() > MAX_INLINE_BYTES {
            let known = parts.len();
            for kind in Kind::WHOLE {
                let value = lacks(&parts, kind).then(|| kind.encode(after));
                if let Some(value) = value.filter(|value| value.len() > MAX_INLINE_BYTES) {
                    rows.push((keys::part(parts.push_mut(new_part(kind))), Some(value)));
                }
            }
            if parts.len() > known {
                bytes = encode_without(after, &parts);
            }
        }
        self.put(after.id, if after.is_live() { parts } else { Vec::new() });
        bytes
    }
}

fn lacks(parts: &[Part], kind: Kind) -> bool {
    parts.iter().all(|part| part.kind() != kind)
}

fn encode_without(allocation: &Allocation, parts: &[Part]) -> Vec<u8> {
    if parts.is_empty() {
        return store::Allocation::from(&**allocation).encode_to_vec();
    }
    let mut rest = AllocationRecord::clone(allocation);
    parts.iter().for_each(|part| part.kind().leave_out(&mut rest));
    store::Allocation { parts: parts.to_vec(), ..(&rest).into() }.encode_to_vec()
}
