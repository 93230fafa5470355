//! The live allocations that have each term. It follows from the ledger, and is not stored.

use std::sync::Arc;

use berth_ledger::{AllocationDiff, AllocationId, Ledger};
use imbl::OrdMap;

use super::terms::Term;

const IDS_PER_BLOCK: u64 = u64::BITS as u64;

/// A bit for each id, by term and block of ids. Neighbours mostly share their terms, so a job costs a few bits.
///
/// It has no terms of devices, since the calendar has the holders of each node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveIndex(OrdMap<(Term, u64), u64>);

impl LiveIndex {
    pub fn of(ledger: &Ledger) -> Self {
        let mut index = Self::default();
        for allocation in ledger.allocations_from(AllocationId(0)) {
            let terms = Term::of_submission(allocation).chain([Term::of_state(allocation)]);
            terms.for_each(|term| index.insert(term, allocation.id));
        }
        index
    }

    pub fn update(&mut self, AllocationDiff { before, after }: &AllocationDiff) {
        let (id, live) = (after.id, Some(after).filter(|after| after.is_live()));
        let kept = before.as_ref().zip(live);
        if !kept.is_some_and(|(before, after)| Arc::ptr_eq(&before.submission, &after.submission)) {
            before.iter().flat_map(|before| Term::of_submission(before)).for_each(|term| self.remove(term, id));
            live.iter().flat_map(|after| Term::of_submission(after)).for_each(|term| self.insert(term, id));
        }
        if kept.is_none_or(|(before, after)| before.state() != after.state()) {
            before.iter().for_each(|before| self.remove(Term::of_state(before), id));
            live.iter().for_each(|after| self.insert(Term::of_state(after), id));
        }
    }

    /// The lowest id from `first` on that has the term.
    pub fn seek(&self, term: Term, first: AllocationId) -> Option<AllocationId> {
        let first_block = first.0 / IDS_PER_BLOCK;
        self.0.range((term, first_block)..=(term, u64::MAX)).find_map(|(&(_, block), &bits)| {
            let bits = if block == first_block { bits & (u64::MAX << (first.0 % IDS_PER_BLOCK)) } else { bits };
            (bits != 0).then(|| AllocationId(block * IDS_PER_BLOCK + u64::from(bits.trailing_zeros())))
        })
    }

    fn insert(&mut self, term: Term, id: AllocationId) {
        let (key, bit) = ((term, id.0 / IDS_PER_BLOCK), 1 << (id.0 % IDS_PER_BLOCK));
        match self.0.get_mut(&key) {
            Some(bits) => *bits |= bit,
            None => drop(self.0.insert(key, bit)),
        }
    }

    fn remove(&mut self, term: Term, id: AllocationId) {
        let key = (term, id.0 / IDS_PER_BLOCK);
        let Some(bits) = self.0.get_mut(&key) else { return };
        *bits &= !(1 << (id.0 % IDS_PER_BLOCK));
        if *bits == 0 {
            self.0.remove(&key);
        }
    }
}
