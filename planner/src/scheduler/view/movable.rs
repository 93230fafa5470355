//! An index of the bookings that could start sooner than they are booked to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Phase, Policy, Start, Time};

use crate::scheduler::sieve::{Class, Needs, Sieves};

#[derive(Default)]
pub struct MovableBookings {
    pub by_age: Sieves<AllocationId>,
    pub by_start: BTreeSet<(Time, AllocationId)>,
    filed: BTreeMap<AllocationId, (Arc<Class>, Time)>,
}

impl MovableBookings {
    pub(super) fn update(&mut self, policy: &Policy, allocation: &Allocation) {
        let id = allocation.id;
        if let Some((class, start)) = self.filed.remove(&id) {
            self.by_age.remove(&class, &id);
            self.by_start.remove(&(start, id));
        }
        let Phase::Booked(placement) = &allocation.phase else { return };
        let start = placement.window.start;
        let is_as_early_as_asked = matches!(allocation.request().start, Start::NotBefore(first) if first >= start);
        if allocation.held.is_none() && allocation.is_movable() && !is_as_early_as_asked {
            let needs = Needs::of(allocation);
            let class = self.by_age.shared(Class::of(allocation, &needs).with_caps_of(allocation, policy));
            self.by_age.insert(&class, id, needs);
            self.by_start.insert((start, id));
            self.filed.insert(id, (class, start));
        }
    }
}
