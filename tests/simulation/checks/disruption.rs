//! G8: no job is preempted for nobody, no reservation ends over part of its hardware, and no GPU's drain vanishes.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationDiff, AllocationId, Change, ClockState, EndState, Entry, GpuAmount, Kind, Node,
    NodeName, Phase, Placement, Share, Span, Time, Window,
};
use berth_planner::NodeOperation;

use super::checker::Checker;
use super::violation::Violation;
use crate::call::{Call, Op};
use crate::stats::Seen;
use crate::time::Millis;

/// Enough for a leader to notice that a job need not give way.
const NOTICE_TIMEOUT: Millis = 2000;

fn share_a_device(one: &Share, other: &Share) -> bool {
    !one.cores.is_disjoint(&other.cores)
        || one.gpus.iter().any(|gpu| other.gpus.iter().any(|theirs| theirs.uuid == gpu.uuid))
}

impl Checker {
    fn others_on_cluster(&self, job: AllocationId) -> impl Iterator<Item = (&Arc<Allocation>, &Arc<Placement>)> {
        let live = self.ledger.allocations_from(AllocationId(0));
        let others = live.filter(move |other| other.id != job && other.request().options.within.is_none());
        others.filter_map(|other| Some((other, other.placement()?)))
    }

    /// Whether the job would share a device, or pass a node's memory or a cap, if it ran at `time`.
    fn is_opposed_at(&self, job: &Allocation, time: Time) -> bool {
        let is_there = |other: &Allocation, window: Window| {
            window.contains(time) || other.run().is_some() && window.end <= self.ledger.header().time
        };
        let others = Vec::from_iter(
            self.others_on_cluster(job.id).filter(|(other, placement)| is_there(other, placement.window)),
        );
        let on_node = |own: &Share| {
            let shares =
                || others.iter().flat_map(|(other, _)| other.held_shares()).filter(|share| share.node == own.node);
            let size_mib = self.hardware[self.node_number(&own.node)].memory_mib;
            shares().any(|share| share_a_device(share, own))
                || shares().map(|share| share.memory_mib).sum::<u64>() + own.memory_mib > size_mib
        };
        let past_cap = |payer| {
            let own = others.iter().filter(|(other, _)| other.submission.payers().any(|theirs| theirs == payer));
            let held = own.map(|(_, placement)| placement.kept_gpus()).chain([job.charged_gpus()]).sum::<GpuAmount>();
            self.ledger.policy().sharing.entitlement(&payer).caps.gpus.is_some_and(|most| held.rounded_down() > most)
        };
        let has_pools = job.placement().is_some_and(|placement| !placement.claims.pools.is_empty());
        job.held_shares().any(on_node)
            || job.submission.payers().any(past_cap)
            || others
                .iter()
                .any(|(_, other)| !other.claims.groups.is_empty() || has_pools && !other.claims.pools.is_empty())
    }

    /// Call it before the entry is applied.
    pub(super) fn check_none_is_left_cut_short(&mut self, entry: &Entry) {
        let is_neglected = |&(id, since): &(&AllocationId, &Millis)| {
            let Some(job) = self.ledger.allocation(*id) else { return false };
            let lead = job.request().options.warning.map_or(Span::ZERO, |warning| warning.lead);
            let overdue = self.decided.checked_sub(self.steady_since.max(*since) + NOTICE_TIMEOUT);
            overdue
                .is_some_and(|overdue| job.deadline() > Some(entry.time - Span::from_millis(overdue * 19 / 20) + lead))
        };
        if let Some((id, _)) = self.unopposed.iter().find(is_neglected) {
            self.violation(
                Violation::NeedlessPreemption,
                format!("job {id} is to give way, and nothing is in its way"),
            );
        }
    }

    pub(super) fn note_unopposed(&mut self) {
        let is_in_doubt = |share: &Share| {
            let node = self.ledger.fleet().node(share.node.as_str());
            node.is_none_or(|node| node.condition.silent || node.condition.unreconciled)
        };
        let is_unopposed = |job: &&Arc<Allocation>| {
            job.request().options.preemptible
                && matches!(&job.phase, Phase::Running(run) if !self.is_opposed_at(job, run.placement.window.end))
                && job.is_cut_short()
                && !job.held_shares().any(is_in_doubt)
                && self.ledger.header().clock != ClockState::Disputed
        };
        let unopposed = self.ledger.allocations_from(AllocationId(0)).filter(is_unopposed);
        let since = |id| self.unopposed.get(&id).copied().unwrap_or(self.decided);
        self.unopposed = unopposed.map(|job| (job.id, since(job.id))).collect();
    }

    /// A job's window is cut only if something needs the rest of it.
    pub(super) fn check_victim(&mut self, AllocationDiff { before, after }: &AllocationDiff, entry: &Entry) {
        let end = |job: &Allocation| Some(job.run()?.placement.window.end).filter(|_| job.is_live());
        let earlier =
            before.as_ref().filter(|before| before.attempt == after.attempt && before.request().options.preemptible);
        let Some((old, new)) = earlier.and_then(|before| end(before).zip(end(after))) else { return };
        self.stats.see_if(
            new > old && after.request().limit == earlier.expect("it has an end").request().limit,
            Seen::PreemptionsCalledOff,
        );
        let takes = |change: &&Change| {
            matches!(
                change,
                Change::Submit { placement: Some(_), .. }
                    | Change::Update {
                        action: Action::Book(_) | Action::Extend { .. } | Action::ExtendForClockStep(_),
                        ..
                    }
            )
        };
        // Of two bookings, the second may take a job that makes room for both.
        if new >= old || entry.changes.iter().filter(takes).count() > 1 {
            return;
        }
        let starts = self.others_on_cluster(after.id).map(|(_, placement)| placement.window.start.max(new));
        if !starts.filter(|&time| time < old).any(|time| self.is_opposed_at(after, time)) {
            self.violation(Violation::NeedlessPreemption, format!("job {} is cut short for nobody", after.id));
        }
    }

    /// Only the loss of all of its nodes, or an operator's removal of one, fails a reservation before its end.
    pub(super) fn check_reservation(&mut self, AllocationDiff { before, after }: &AllocationDiff, calls: &[Call]) {
        let Some(before) = before.as_ref().filter(|before| before.submission.kind == Kind::Reservation) else { return };
        let (Phase::Running(was), Some(is), header) = (&before.phase, after.run(), self.ledger.header().clone()) else {
            return;
        };
        self.stats.see_if(is.swaps != was.swaps, Seen::GpusSwapped);
        self.stats.see_if(is.renewals != was.renewals, Seen::ReservationsRenewed);
        let nodes = || was.placement.shares.iter().map(|share| &share.node);
        let is_dead = |name: &NodeName| self.ledger.fleet().node(name.as_str()).is_none_or(|node| node.condition.dead);
        let is_removed = |name: &NodeName| {
            calls.iter().any(|call| matches!(&call.op, Op::Maintain(node, NodeOperation::Remove) if node == name))
        };
        if let Some(outcome) = after.outcome().filter(|outcome| outcome.end_state == EndState::NodeFail)
            && was.epoch == header.epoch
            && header.time < was.placement.window.end
            && !nodes().all(is_dead)
            && !nodes().any(|node| is_dead(node) && is_removed(node))
        {
            self.violation(Violation::ReservationLost, format!("reservation {} ends: {}", after.id, outcome.reason));
        }
    }

    /// A GPU's drain, with its reason, lasts until that GPU is resumed.
    pub(super) fn check_drains(&mut self, Node { spec, condition: is }: &Node, calls: &[Call]) {
        let Some(was) = self.ledger.fleet().node(spec.name.as_str()).map(|node| node.condition.clone()) else { return };
        let is_node_resumed = was.drain.is_some() && is.drain.is_none();
        self.stats.see_if(is_node_resumed && !was.gpu_drains.is_empty(), Seen::NodesResumedBesideDrainedGpus);
        let is_resumed = |gpu: &str| {
            calls.iter().filter(|call| self.ledger.idempotency_record(call.write.key_digest()).is_none()).any(
                |call| matches!(&call.op, Op::Maintain(_, NodeOperation::Resume { gpu: Some(named) }) if named == gpu),
            )
        };
        let is_kept = |gpu, reason: &String| is.gpu_drains.get(gpu).is_some_and(|now| now.starts_with(reason));
        if let Some((gpu, _)) =
            was.gpu_drains.iter().find(|(gpu, why)| !is_kept(*gpu, why) && !is_resumed(gpu.as_str()))
        {
            self.violation(Violation::DrainLost, format!("the drain of {gpu} is gone, and nobody resumed it"));
        }
    }
}
