//! What happens when a window's start or end comes.

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, ExceptionCause, FitError, Outcome, Phase, START_TOLERANCE,
    Span, Time, Transaction,
};

use super::lifecycle::booking::is_ready_to_start;
use super::lifecycle::stop::{retry_if_due, stop};
use super::sessions::silence::NodeSessions;
use super::{Scheduler, launches, recovery, repair};
use crate::share::access::denied_access;

/// How long a new leader lets agents find it before it treats a booking on their nodes as stuck.
const RECONNECT_GRACE: Span = Span::from_secs(4);

impl Scheduler {
    pub(crate) fn next_window_edge(&self) -> Option<Time> {
        let after_now = (self.now(), AllocationId(u64::MAX))..;
        let edges = [self.ledger.booked_by_start(), self.ledger.started_by_end()];
        edges.into_iter().filter_map(|edges| edges.range(after_now.clone()).next()).map(|&(time, _)| time).min()
    }

    fn due(&self, edges: &std::collections::BTreeSet<(Time, AllocationId)>) -> Vec<AllocationId> {
        edges.range(..=(self.now(), AllocationId(u64::MAX))).map(|&(_, id)| id).collect()
    }

    /// Ends reservations on time. A job is ended by its own nodes, unless they are silent.
    pub(crate) fn close_windows(&mut self) {
        let due = self.due(self.ledger.started_by_end());
        let give_up = !due.is_empty() && self.contacts.is_past_takeover_grace() && !self.contacts.is_mass_silence();
        for id in due {
            self.decide_or_report(|transaction, contacts| {
                // A job may have ended with its reservation.
                let Some(allocation) = transaction.ledger().allocation(id) else { return Ok(()) };
                if recovery::awaits_nodes(transaction.ledger(), contacts, allocation) {
                    return Ok(());
                }
                if !allocation.submission.kind.is_job() && allocation.outcome().is_none() {
                    stop(transaction, contacts, id, Outcome::new(EndState::Completed, ""))?;
                }
                if give_up { give_up_on_silent_nodes(transaction, contacts, id) } else { Ok(()) }
            });
        }
    }

    /// Starts the bookings whose time has come. Those that are stuck are repaired once a `round`.
    pub(crate) fn open_windows(&mut self, round: bool) {
        let now = self.now();
        for id in self.due(self.ledger.booked_by_start()) {
            // Repairing an earlier one may have moved it.
            let Some(allocation) = self.ledger.allocation(id).cloned() else { continue };
            let Phase::Booked(placement) = &allocation.phase else { continue };
            if placement.window.start > now {
                continue;
            }
            let (fixed, ready) =
                (allocation.submission.is_fixed(), is_ready_to_start(&self.ledger, &self.contacts, &allocation));
            let late = now > placement.window.start + START_TOLERANCE;
            let is_over = start_cutoff(&allocation) <= Some(now);
            // In a dispute a booking may start, since waiting could cost it its window. None is failed or moved.
            if self.is_paused() && (!ready || is_over || late && !fixed) {
                continue;
            }
            // It may have run since a restored backup.
            if fixed && is_over && recovery::is_on_awaited_node(&self.ledger, &self.contacts, &allocation) {
                continue;
            }
            if ready && !late && !is_over {
                self.decide_or_report(|transaction, _| launches::start(transaction, id));
            } else if fixed && is_over {
                let cause = self.cause_of_delay(&allocation, placement.window.start);
                self.decide_or_report(|transaction, contacts| fail_missed_window(transaction, contacts, id, cause));
            } else if fixed && ready {
                let cause = self.cause_of_delay(&allocation, placement.window.start);
                self.decide_or_report(|transaction, _| {
                    waive_promise_once(transaction, id, cause)?;
                    launches::start(transaction, id)
                });
            } else if (late || is_over) && (ready || round && self.is_stuck(&allocation)) {
                let cause = self.cause_of_delay(&allocation, placement.window.start);
                self.repair(id, cause, repair::Urgency::MayBreakPromise);
            }
        }
    }

    fn is_stuck(&self, booked: &Allocation) -> bool {
        let reached = booked.placement().is_some_and(|placement| self.contacts.reaches_all(placement));
        booked.held.is_none()
            && (reached || self.resumed + RECONNECT_GRACE <= self.now() && !self.contacts.is_mass_silence())
    }

    fn cause_of_delay(&self, booked: &Allocation, start: Time) -> ExceptionCause {
        let reached = booked.placement().is_some_and(|placement| self.contacts.reaches_all(placement));
        match (booked.exceptions.last().filter(|_| booked.submission.is_fixed()), self.ledger.check_handed_over(booked))
        {
            (Some(recorded), _) => recorded.cause,
            _ if booked.placement().is_some_and(|it| denied_access(&self.ledger, booked, it).is_some()) => {
                ExceptionCause::OperatorOrder
            }
            _ if start <= self.resumed => ExceptionCause::Outage,
            (_, Err(ApplyError::DoesNotFit(unfit))) => cause_of(self.ledger.fleet(), &unfit),
            (_, Err(ApplyError::NoOpenReservation(outer))) => self
                .ledger
                .allocation(outer)
                .map_or(ExceptionCause::LateHandover, |outer| self.cause_of_delay(outer, start)),
            (_, Err(_)) => ExceptionCause::LateHandover,
            (_, Ok(())) if reached => ExceptionCause::Outage,
            (_, Ok(())) => ExceptionCause::LostHardware,
        }
    }
}

/// From then on, a booking can no longer start in its window.
pub(crate) fn start_cutoff(booked: &Allocation) -> Option<Time> {
    let placement = booked.placement()?;
    Some(if booked.submission.kind.is_job() { placement.work_end() } else { placement.window.end })
}

pub(crate) fn fail_missed_window(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    cause: ExceptionCause,
) -> Result<(), ApplyError> {
    waive_promise_once(transaction, id, cause)?;
    let reason = format!("its window passed before it could start, because of {cause}");
    stop(transaction, contacts, id, Outcome::new(EndState::Failed, reason))
}

pub(crate) fn cause_of(fleet: &berth_ledger::Fleet, unfit: &FitError) -> ExceptionCause {
    match unfit {
        FitError::DrainedNode(_) | FitError::NoAccess(_) => ExceptionCause::OperatorOrder,
        FitError::GpuOutOfService { node, gpu, .. }
            if fleet.node(node.as_str()).is_some_and(|node| node.condition.gpu_drains.contains_key(gpu)) =>
        {
            ExceptionCause::OperatorOrder
        }
        FitError::StrayWork(_) => ExceptionCause::LateHandover,
        _ => ExceptionCause::LostHardware,
    }
}

/// A fixed window keeps its promise on record, so one exception covers all of its delay.
pub(crate) fn waive_promise_once(
    transaction: &mut Transaction,
    id: AllocationId,
    cause: ExceptionCause,
) -> Result<(), ApplyError> {
    if transaction.ledger().live(id)?.exceptions.is_empty() {
        transaction.update(id, Action::WaivePromise(cause))?;
    }
    Ok(())
}

/// Ends the attempt, and stops waiting for a release that its silent nodes cannot confirm.
pub(crate) fn give_up_on_silent_nodes(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    recovery::apply_known_result(transaction, contacts, id)?;
    let silent_node = |transaction: &Transaction| {
        let ledger = transaction.ledger();
        let work = ledger.allocation(id).filter(|it| it.submission.kind != berth_ledger::Kind::Maintenance);
        let mut nodes = work?.run()?.unreleased_shares().filter_map(|share| ledger.fleet().node(share.node.as_str()));
        nodes.find(|node| node.condition.silent).cloned()
    };
    let Some(node) = silent_node(transaction) else { return Ok(()) };
    if transaction.ledger().live(id)?.outcome().is_none() {
        let fate = if node.condition.dead { "was declared dead" } else { "was still silent when its window ended" };
        stop(transaction, contacts, id, Outcome::new(EndState::NodeFail, format!("node {} {fate}", node.spec.name)))?;
    }
    if silent_node(transaction).is_some() {
        for job in Vec::from_iter(transaction.ledger().jobs_inside(id).map(|job| job.id)) {
            give_up_on_silent_nodes(transaction, contacts, job)?;
        }
        transaction.update(id, Action::Abandon { replace_files: true })?;
        retry_if_due(transaction, id)?;
    }
    Ok(())
}
