//! Questions about live allocations that the indexes answer.

use std::sync::Arc;

use imbl::OrdSet;

use super::ledger::Ledger;
use crate::base::{AllocationId, NodeName, Span, Time};
use crate::index::{Awaited, FIRST, LAST, QuotaUsage, name_hash};
use crate::model::allocation::{Allocation, AllocationRecord};
use crate::model::keys::{KeyDigest, RefusedKey};
use crate::model::policy::Payer;
use crate::model::request::Submission;

impl Ledger {
    /// Whether this allocation is live and has started.
    pub(crate) fn has_started(&self, id: AllocationId) -> bool {
        self.allocation(id).is_some_and(|allocation| allocation.run().is_some())
    }

    pub fn booked_by_start(&self) -> &OrdSet<(Time, AllocationId)> {
        &self.indexes.booked_by_start
    }

    /// The bookings that start later than their requests would allow.
    pub fn waiting_by_start(&self) -> &OrdSet<(Time, AllocationId)> {
        &self.indexes.waiting_by_start
    }

    /// Running and releasing allocations, by the end of their window.
    pub fn started_by_end(&self) -> &OrdSet<(Time, AllocationId)> {
        &self.indexes.started_by_end
    }

    pub fn quota_usage(&self, payer: &Payer) -> &QuotaUsage {
        self.indexes.quota_usage.get(payer).unwrap_or_else(|| QuotaUsage::none())
    }

    pub fn quota_usages(&self) -> impl Iterator<Item = (&Payer, &QuotaUsage)> {
        self.indexes.quota_usage.iter()
    }

    /// The jobs that have never started and wait for something of `target`, in order, from `from` up to those that
    /// await `to`.
    pub fn dependents(
        &self,
        target: AllocationId,
        from: (Awaited, AllocationId),
        to: Awaited,
    ) -> impl Iterator<Item = (Awaited, AllocationId)> {
        let range = (target, from.0, from.1)..=(target, to, LAST);
        self.indexes.dependents.by_target.range(range).map(|&(_, awaited, id)| (awaited, id))
    }

    /// The live jobs with the same user and name, oldest first. An array is listed in place of its tasks.
    pub fn jobs_with_same_name<'a>(&'a self, of: &'a Submission) -> impl Iterator<Item = AllocationId> {
        self.namesakes_before(of, LAST).map(|job| job.id)
    }

    pub(super) fn namesakes_before<'a>(
        &'a self,
        of: &'a Submission,
        end: AllocationId,
    ) -> impl DoubleEndedIterator<Item = &'a std::sync::Arc<Allocation>> {
        let hash = name_hash(of);
        let candidates = self.indexes.by_job_name.range((hash, FIRST)..(hash, end));
        let candidates = candidates.filter_map(|&(_, id)| self.allocation(id));
        candidates.filter(move |it| (&it.submission.user, &it.submission.name) == (&of.user, &of.name))
    }

    /// The live tasks that have been split from an array, with their indices.
    pub fn tasks_of(&self, array: AllocationId) -> impl Iterator<Item = (u32, AllocationId)> {
        self.tasks_from(array, 0)
    }

    pub fn tasks_from(&self, array: AllocationId, first: u32) -> impl Iterator<Item = (u32, AllocationId)> {
        self.indexes.tasks.range((array, first, FIRST)..=(array, u32::MAX, LAST)).map(|&(_, index, id)| (index, id))
    }

    pub fn live_task_count(&self, array: AllocationId) -> u32 {
        self.indexes.task_counts.get(&array).map_or(0, |counts| counts.live)
    }

    /// Whether it is a task that its array's throttle leaves no room for.
    pub fn is_throttled(&self, queued: &AllocationRecord) -> bool {
        let array = queued.request().options.task.and_then(|task| self.allocation(task.array));
        let placed = |array: AllocationId| self.indexes.task_counts.get(&array).map_or(0, |counts| counts.placed);
        array.is_some_and(|array| {
            array.request().options.throttle().is_some_and(|throttle| placed(array.id) >= throttle)
        })
    }

    pub fn task(&self, array: AllocationId, index: u32) -> Option<AllocationId> {
        self.indexes.tasks.range((array, index, FIRST)..=(array, index, LAST)).next().map(|(.., id)| *id)
    }

    /// The live jobs that were submitted into a reservation. Queued ones come last.
    pub fn jobs_inside(&self, reservation: AllocationId) -> impl Iterator<Item = &Arc<Allocation>> {
        let ids = self.indexes.inside.range((reservation, false, FIRST)..=(reservation, true, LAST));
        ids.filter_map(|(.., id)| self.allocation(*id))
    }

    /// Triples of a reservation, whether the job is queued, and a live job inside it.
    pub fn jobs_by_reservation(&self) -> &OrdSet<(AllocationId, bool, AllocationId)> {
        &self.indexes.inside
    }

    /// The jobs inside a reservation that are booked or have started.
    pub fn placed_inside(&self, reservation: AllocationId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.jobs_inside(reservation).take_while(|job| job.placement().is_some())
    }

    /// The jobs inside a reservation that hold part of one of its nodes, now or later.
    pub fn placed_inside_on(
        &self,
        reservation: AllocationId,
        node: &NodeName,
    ) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        let on_node = self.indexes.inside_on(node, true).chain(self.indexes.inside_on(node, false));
        let has_any = self.placed_inside(reservation).next().is_some();
        let jobs = on_node.take_while(move |_| has_any).filter_map(|id| self.allocation(id));
        jobs.filter(move |job| job.request().options.within == Some(reservation))
    }

    /// The latest time, up to `wanted`, before which lie only about `max` used keys and as many refused ones. The keys
    /// of one millisecond are never parted, so pruning up to it always gets on.
    pub fn keys_prunable_before(&self, wanted: Time, max: usize) -> Time {
        let refused = self.refused_keys.time_after(max, wanted);
        let last = self.idempotency_records.time_after(max).map_or(refused, |used| used.min(refused));
        (last + Span::from_millis(1)).min(wanted)
    }

    pub fn refused_key(&self, digest: KeyDigest) -> Option<&RefusedKey> {
        self.refused_keys.get(digest)
    }
}
