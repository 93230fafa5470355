//! Records what becomes of ledger time, and keeps a step of it from cutting short the work that began in a dispute.

pub mod clock;

use berth_ledger::{
    Action, Allocation, AllocationId, Change, ClockCount, ClockState, ExceptionCause, Kind, MoveCause, NodeName, Phase,
    Start, Time, Transaction, Window,
};

use super::lifecycle::booking::{MoveError, rebook_as_promised};
use super::repair::make_room;
use super::repair::{Urgency, place_again, unbook_with_jobs_inside};
use super::sessions::silence::NodeSessions;
use super::windows::{fail_missed_window, start_cutoff};
use super::{Scheduler, WriteContext, WriteResult};
use crate::SchedulerError;
use crate::share::gpu_caps::GpuCaps;

impl Scheduler {
    /// What a node has counted since it was last told the time. Call it before [`connect`](Self::connect).
    pub fn report_clock_count(&mut self, node: &NodeName, count: Option<ClockCount>) {
        self.clock.record_node_count(node, count);
        self.record_clock_state();
    }

    pub fn accept_time(&mut self, write: &WriteContext) -> Result<WriteResult, SchedulerError> {
        // A retry must not accept a later jump.
        if self.ledger.idempotency_record(write.key_digest()).is_none() {
            self.clock.accept();
            self.record_clock_state();
        }
        self.once(write, |_, _| Ok(WriteResult::default()))
    }

    /// What this leader last stepped over in a dispute. It is empty if there was no such step.
    pub fn last_clock_step(&self) -> Window {
        self.last_step
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.clock.state() == ClockState::Disputed
    }

    pub(crate) fn record_clock_state(&mut self) {
        let (state, offset, header) = (self.clock.state(), self.clock.offset(), self.ledger.header());
        let (is_new, has_new_offset) = (state != header.clock, offset != header.clock_offset);
        let step = self.clock.take_step().zip(header.disputed_since);
        if let Some((step, dispute_began)) = step {
            self.last_step = step;
            self.carry_over(step, dispute_began);
        }
        if is_new {
            self.notices.push(match state {
                ClockState::Disputed => format!(
                    "the controllers' clocks are far from ledger time ({}) and nothing vouches for them, so decisions \
                     that the time drives are paused; mend the clocks, or run `berth cluster accept-time`",
                    self.now()
                ),
                ClockState::Trusted | ClockState::Ahead => "decisions that the time drives go on".to_owned(),
            });
        }
        if is_new || has_new_offset || step.is_some() {
            self.resumed = self.now();
            self.decide_or_report(|transaction, _| {
                if has_new_offset {
                    transaction.apply(Change::SetClockOffset(offset))?;
                }
                transaction.apply(Change::SetClock(state))
            });
        }
    }

    /// The time that is stepped over had passed before this work began, so it must not count against its limit.
    fn carry_over(&mut self, step: Window, dispute_began: Time) {
        let began_in_dispute = |allocation: &Allocation| {
            matches!(&allocation.phase, Phase::Running(run) if run.started > dispute_began && run.recovered.is_none())
                && allocation.deadline() > Some(step.start)
                && allocation.submission.kind != Kind::Maintenance
                && !matches!(allocation.request().start, Start::At(_))
        };
        // In order of id, so a reservation comes before the jobs inside it.
        let running = self.ledger.allocations_from(AllocationId(0)).filter(|live| began_in_dispute(live));
        for id in Vec::from_iter(running.map(|running| running.id)) {
            // Before the step, since a window that has ended cannot be extended.
            let before = step.start.max(self.ledger.header().time);
            if self
                .decide_at(before, |transaction, contacts| extend_by_clock_step(transaction, contacts, id, step))
                .is_err()
            {
                self.notices.push(format!(
                    "allocation {id} began while the time was disputed, and has no room to make up for the step of {}",
                    step.length()
                ));
            }
        }
    }
}

/// A booking in the way is placed again within its promise. If it cannot be, a flexible one goes back to the queue.
fn extend_by_clock_step(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    step: Window,
) -> Result<(), MoveError> {
    let (running, now) = (transaction.ledger().live(id)?.clone(), transaction.ledger().header().time);
    let placement = running.placement().ok_or(MoveError::NoPlacement)?;
    let extra = Window::starting(placement.window.end, step.length());
    let mut displaced = Vec::new();
    for (_, other) in make_room::conflicting_allocations(transaction, id, placement, extra)? {
        let booked = transaction.ledger().allocation(other).filter(|other| matches!(other.phase, Phase::Booked(_)));
        let Some(booked) = booked.cloned() else { continue };
        if booked.submission.is_fixed() && start_cutoff(&booked) <= Some(step.end) {
            fail_missed_window(transaction, contacts, other, ExceptionCause::Outage)?;
        } else {
            displaced.push((
                unbook_with_jobs_inside(transaction, other, MoveCause::Repair(ExceptionCause::Outage))?,
                booked,
            ));
        }
    }
    transaction.update(id, Action::ExtendForClockStep(step.length()))?;
    let longer = transaction.ledger().live(id)?;
    if longer.placement().and_then(|it| GpuCaps::of(transaction.ledger(), longer, now).violation(extra, it)).is_some() {
        return Err(MoveError::NoPlacement);
    }
    for (inside, booked) in &displaced {
        if booked.submission.is_fixed() {
            place_again(transaction, contacts, booked, inside, ExceptionCause::Outage, Urgency::MayBreakPromise)?;
        } else if transaction
            .with_savepoint(|transaction| rebook_as_promised(transaction, contacts, booked.id))
            .is_err()
            && booked.promise.is_some()
        {
            transaction.update(booked.id, Action::WaivePromise(ExceptionCause::Outage))?;
        }
    }
    Ok(())
}
