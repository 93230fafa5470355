//! Windows that people plan around: an operator's for maintenance, and the release of those left unused.

use std::sync::Arc;

use berth_ledger::{
    Action, AllocationId, Change, Claims, EndState, ExceptionCause, GpuUuid, HeldGpu, Kind, MoveCause, Node, Outcome,
    Placement, Policy, RequestSpec, Resources, Share, Span, Start, Submission, Time, TimeLimit, Transaction, Window,
};

use super::lifecycle::booking::{MoveError, book, plan_context};
use super::lifecycle::stop::stop;
use super::repair::{self, make_room};
use super::sessions::silence::NodeSessions;
use super::{Scheduler, WriteContext, WriteResult, recovery};
use crate::{PlanContext, SchedulerError};

/// A longer gap between entries is an outage. An idle cluster writes one each minute.
const MAX_FAILOVER_GAP: Span = Span::from_secs(120);

impl Scheduler {
    /// Books a node, or one of its GPUs, for no work. Returns the bookings that had to move.
    pub(crate) fn book_maintenance(
        &mut self,
        write: &WriteContext,
        (node, gpu): (&Node, Option<&GpuUuid>),
        (start, until): (Option<Time>, Time),
        reason: &str,
    ) -> Result<Vec<AllocationId>, SchedulerError> {
        let mut moved = Vec::new();
        let written = self.once(write, |transaction, contacts| {
            let share = maintenance_share(node, gpu);
            let now = start.map_or_else(
                || once_preemptibles_have_gone(plan_context(transaction), &share),
                |_| plan_context(transaction).now,
            );
            let resources = Resources { named_nodes: [node.spec.name.clone()].into(), ..Resources::default() };
            let wish = RequestSpec {
                resources,
                limit: TimeLimit::Until(until),
                start: start.map_or(Start::Earliest, Start::At),
                ..RequestSpec::default()
            };
            let request = wish.resolve(&Policy::default(), now)?;
            let window = Window::starting(start.unwrap_or(now), request.limit);
            let name = reason.parse().map_err(|cause| SchedulerError::WrongState(format!("{cause}")))?;
            let submission = Submission {
                kind: Kind::Maintenance,
                user: write.user.clone(),
                name,
                key: write.key.clone(),
                request: Arc::new(request),
                by_operator: true,
                work_bytes: 0,
            };
            let id = transaction.ledger().header().next_id;
            transaction.apply(Change::Submit { id, submission: Arc::new(submission) })?;
            let placement =
                Placement::new(plan_context(transaction).fleet, window, Span::ZERO, vec![share], Claims::default());
            moved = book_displacing_others(transaction, contacts, id, placement)?;
            Ok(WriteResult::of(id))
        })?;
        Ok(written.allocation.into_iter().chain(moved).collect())
    }

    /// The ledger has the time from which each has stood unused. After an outage each gets the whole grace again.
    pub(crate) fn release_unused_reservations(&mut self) {
        let (now, grace) = (self.now(), self.ledger.policy().unused_reservation_grace);
        let outages = [self.leaderless, self.last_step].into_iter().filter(|gap| gap.length() > MAX_FAILOVER_GAP);
        let outage_ended = outages.map(|outage| outage.end).fold(Time::MIN, Time::max);
        for id in self.reservations.clone() {
            let Some((reservation, run)) = self.ledger.allocation(id).and_then(|it| Some((it, it.run()?))) else {
                continue;
            };
            let is_unused = grace.is_some()
                && run.steps.is_empty()
                && self.ledger.jobs_inside(id).next().is_none()
                && !recovery::may_have_forgotten_steps(&self.ledger, &self.contacts, reservation);
            let since = is_unused.then(|| run.unused_since.unwrap_or(now).max(outage_ended));
            if let Some((_, grace)) = since.zip(grace).filter(|&(since, grace)| since + grace <= now) {
                let released =
                    Outcome::new(EndState::Completed, format!("released, since nothing had run in it for {grace}"));
                self.decide_or_report(|transaction, contacts| stop(transaction, contacts, id, released));
            } else if since != run.unused_since {
                self.decide_or_report(|transaction, _| transaction.update(id, Action::SetUnusedSince(since)));
            }
        }
    }
}

fn once_preemptibles_have_gone(site: PlanContext, share: &Share) -> Time {
    let Ok((_, devices, timeline)) = site.ledger.locate(share) else { return site.now };
    let yielding = timeline.started().filter(|hold| hold.preemption_delay.is_some() && hold.devices.overlaps(&devices));
    yielding.map(|hold| hold.window.end.min(hold.blocked_window(site.now).end)).fold(site.now, Time::max)
}

fn maintenance_share(node: &Node, only: Option<&GpuUuid>) -> Share {
    let gpus = node.spec.gpus.iter().filter(|gpu| only.is_none_or(|only| gpu.uuid == *only));
    let gpus = gpus.map(|gpu| HeldGpu { uuid: gpu.uuid.clone(), kind: gpu.kind.clone(), index: gpu.index }).collect();
    let cores = if only.is_some() { Default::default() } else { node.spec.bookable_cores() };
    let cpus = node.spec.topology.cpu_count(&cores);
    Share {
        node: node.spec.name.clone(),
        tasks: 0,
        cpus,
        cores,
        memory_mib: 0,
        gpus,
        task_groups: Vec::new(),
        binding: Default::default(),
    }
}

/// Flexible bookings give way, past their promise if need be. A fixed window does only if it can have other devices.
fn book_displacing_others(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<Vec<AllocationId>, SchedulerError> {
    let now = plan_context(transaction).now;
    let stuck = |other: &berth_ledger::Allocation, what: &str| {
        let end = other.placement().map_or(placement.window.start, |theirs| theirs.window.end);
        let end = other.earliest_preempted_end(now).unwrap_or(end);
        SchedulerError::WrongState(format!(
            "allocation {} {what} until {end}; cancel it, or begin the maintenance then",
            other.id
        ))
    };
    let mut others = Vec::new();
    for (_, other) in make_room::conflicting_allocations(transaction, id, &placement, placement.window)? {
        let other = transaction.ledger().live(other)?.clone();
        if other.run().is_some() || other.submission.kind == Kind::Maintenance {
            return Err(stuck(&other, "has the hardware"));
        }
        let inside =
            repair::unbook_with_jobs_inside(transaction, other.id, MoveCause::Repair(ExceptionCause::OperatorOrder))?;
        others.push((other, inside));
    }
    let no_room = |other: &berth_ledger::Allocation| stuck(other, "has a fixed window, and no other devices are free");
    book(transaction, contacts, id, placement.clone())?;
    others.sort_by_key(|(other, _)| !other.submission.is_fixed());
    for (other, inside) in &others {
        match repair::place_again(
            transaction,
            contacts,
            other,
            inside,
            ExceptionCause::OperatorOrder,
            repair::Urgency::MayBreakPromise,
        ) {
            Err(MoveError::NoPlacement) => return Err(no_room(other)),
            Err(MoveError::Refused(refusal)) => return Err(refusal.into()),
            Ok(()) => {}
        }
    }
    Ok(others.into_iter().map(|(other, _)| other.id).collect())
}
