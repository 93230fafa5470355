//! G6: an attempt that no fault touched on its nodes is not cut short, and is recorded as it really ended.

use berth_ledger::{
    Action, Allocation, AllocationDiff, AllocationId, Change, ClockState, EndState, Entry, Kind, Ledger, Outcome,
    Phase, Span, Time,
};
use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use super::checker::Checker;
use super::history::{Attempt, Key, key_of};
use super::violation::Violation;
use crate::stats::Seen;
use crate::time::{MAX_STALL, Millis};

/// A deadline counts from a heartbeat that may have stalled, and a new leader steps to clocks that may be skewed.
const DEADLINE_SLACK: Millis = MAX_STALL + 3100;
/// The same, plus the longest warning that a job asks for and the time to deliver it.
const WARNING_SLACK: Millis = DEADLINE_SLACK + 4000;
const LAUNCH_TIME: Millis = 60_000;

impl Checker {
    pub(super) fn follow_attempt(
        &mut self,
        AllocationDiff { before, after }: &AllocationDiff,
        entry: &Entry,
        by_request: bool,
    ) {
        let (id, options) = (after.id, &after.request().options);
        let Some(key) = key_of(after).or_else(|| key_of(before.as_ref()?)) else { return };
        if let (Some(run), false) = (after.run(), self.attempts.contains_key(&key)) {
            let attempt = Attempt {
                task: options.task,
                preemptible: options.preemptible,
                overruled: false,
                abandoned: false,
                ran: false,
                within: options.within,
                may_repeat: options.requeue || options.preemptible,
                placement: run.placement.clone(),
                devices: Vec::new(),
                is_reservation: after.submission.kind == Kind::Reservation,
                was_cut: false,
                began: self.decided,
                began_in_dispute: self.ledger.header().disputed_since.is_some(),
                length: after.deadline().expect("it has started").since(run.started).millis(),
                commands: match after.submission.kind {
                    Kind::Reservation | Kind::Maintenance => 0,
                    Kind::BatchJob(_) => 1,
                    Kind::StreamedJob => run.placement.shares.len(),
                },
                endings: Vec::new(),
                last_step: 0,
                end_state: None,
                excused: false,
            };
            self.stats.see(Seen::AttemptsStarted);
            self.stats.see_if(run.placement.shares.len() > 1, Seen::AttemptsOnSeveralNodes);
            self.stats.see_if(after.attempt > 1, Seen::LaterAttempts);
            self.stats.see_if(options.within.is_some(), Seen::JobsStartedInReservations);
            self.stats.see_if(after.submission.kind == Kind::Maintenance, Seen::MaintenanceWindowsStarted);
            self.attempts.insert(key, attempt);
        }
        if let Some((run, deadline)) = after.run().zip(after.deadline()) {
            self.stats.see_if(run.placement.window.end > self.attempts[&key].placement.window.end, Seen::RunsExtended);
            let attempt = self.attempt(key);
            attempt.length = attempt.length.min(deadline.since(run.started).millis());
            attempt.was_cut |= after.is_cut_short();
            if !attempt.has_had_devices(&run.placement) {
                attempt.devices.push(run.placement.clone());
            }
            (attempt.placement, attempt.last_step) = (run.placement.clone(), attempt.last_step.max(run.last_step));
        }
        let Some(before) = before.as_ref().filter(|before| before.run().is_some()) else { return };
        self.check_not_rerun_early(before, entry, by_request);
        let is_in_the_way = |change: &Change| {
            let Change::Recover { allocation, .. } = change else { return false };
            allocation.held_shares().any(|share| before.held_shares().any(|own| own.node == share.node))
        };
        // Maintenance gives way to work that a restore had forgotten.
        self.attempt(key).excused |=
            before.submission.kind == Kind::Maintenance && entry.changes.iter().any(is_in_the_way);
        for change in &entry.changes {
            match change {
                Change::Update { id: changed, action, .. } if *changed == id => self.follow(before, action, by_request),
                _ => {}
            }
        }
        let attempt = &self.attempts[&key];
        if let (Phase::Ended { run: Some(run), .. }, Some(EndState::Completed | EndState::Failed)) =
            (&after.phase, attempt.end_state)
            && !attempt.excused
            && attempt.commands > 0
        {
            self.stats.see(Seen::ExitsChecked);
            if run.exit != attempt.exit() {
                let detail =
                    format!("allocation {id} exited with {:?}, but {:?} is recorded", attempt.exit(), run.exit);
                self.violation(Violation::Disturbed, detail);
            }
        }
    }

    pub(super) fn follow(&mut self, before: &Allocation, action: &Action, by_request: bool) {
        let key = key_of(before).expect("it has started");
        let attempt = &self.attempts[&key];
        let was_cut_off =
            self.nodes_of(attempt).any(|node| self.was_recently_cut_off(node) || self.was_recently_delayed(node));
        let is_closed = |id| self.ledger.allocation(id).is_none_or(|reservation| reservation.outcome().is_some());
        let is_excused = |outcome: &Outcome| {
            by_request
                || attempt.within.is_some_and(is_closed)
                || self.is_damaged(attempt)
                || was_cut_off && outcome.end_state == EndState::NodeFail
        };
        match action {
            Action::Abandon { .. } => {
                if !was_cut_off && !by_request && !self.is_damaged(attempt) {
                    self.violation(
                        Violation::Disturbed,
                        format!("allocation {} is given up on nodes that are in reach", key.0),
                    );
                }
                self.stats.see(Seen::AttemptsAbandoned);
                (self.attempt(key).abandoned, self.attempt(key).excused) = (true, true);
            }
            Action::Stop(outcome) if is_excused(outcome) => {
                self.stats.see_if(outcome.reason.ends_with("was lost"), Seen::JobsStoppedForLostNodes);
                (self.attempt(key).end_state, self.attempt(key).excused) = (Some(outcome.end_state), true);
            }
            Action::Stop(outcome) => {
                let is_earlier = key.1 < self.ledger.header().epoch.0;
                let may_be_behind = is_earlier || self.ledger.header().clock != ClockState::Trusted;
                let is_true = match (attempt.commands, attempt.true_end_state()) {
                    // The ledger that was lost in a restore had recorded the same, or the launch was lost with that
                    // ledger.
                    _ if is_earlier && attempt.end_state == Some(outcome.end_state) => true,
                    _ if is_earlier && outcome.end_state == EndState::NodeFail && self.unlaunched(key) > 0 => true,
                    (0, _) => match outcome.end_state {
                        // Its node released it at its deadline, which comes before the end of its window.
                        EndState::Completed
                            if may_be_behind && self.may_have_run_for(attempt, attempt.length, DEADLINE_SLACK) =>
                        {
                            true
                        }
                        EndState::Completed => self.ledger.header().time >= attempt.placement.window.end,
                        _ if attempt.length < before.request().limit.millis() - attempt.placement.margin.millis() => {
                            self.may_have_run_for(attempt, attempt.length, DEADLINE_SLACK)
                        }
                        _ => self.clocks_were_stepped && self.may_have_run_for(attempt, attempt.length, 0),
                    },
                    (_, Some(end_state)) if end_state == outcome.end_state => true,
                    (_, Some(EndState::Timeout | EndState::Failed)) if outcome.requeue || before.work_lost => {
                        self.stats.see(Seen::JobsPreempted);
                        // Its node may not have heard of a later end in time.
                        let was_sooner = attempt.was_cut || attempt.length < before.request().limit.millis();
                        let missed_review = was_sooner && self.may_have_run_for(attempt, attempt.length, WARNING_SLACK);
                        before.request().options.preemptible && (before.is_cut_short() || missed_review || is_earlier)
                    }
                    // Its orders never got through to some node.
                    _ => {
                        outcome.end_state == EndState::NodeFail
                            && self.unlaunched(key) > 0
                            && self.may_have_run_for(attempt, attempt.length.min(LAUNCH_TIME), DEADLINE_SLACK)
                    }
                };
                self.stats.see_if(outcome.end_state == EndState::Timeout, Seen::TimeoutsChecked);
                if !is_true {
                    let detail = format!("{key:?} ends {outcome:?}, though its tasks ended {:?}", attempt.endings);
                    self.violation(Violation::Disturbed, detail);
                }
                self.attempt(key).end_state = Some(outcome.end_state);
            }
            _ => {}
        }
    }

    pub(super) fn check_task_ending(&mut self, key: Key, step: u32, ending: v1::Ending) {
        let Some(attempt) = self.attempts.get(&key) else { return };
        let had_cause = match ending.cause() {
            Cause::Exited | Cause::BadWork | Cause::OutOfMemory => true,
            Cause::Deadline => self.may_have_run_for(attempt, attempt.length, DEADLINE_SLACK),
            Cause::Stopped => step != 0 || attempt.end_state.is_some(),
            Cause::NodeFault | Cause::Unspecified => {
                attempt.end_state.is_some() || self.may_have_run_for(attempt, attempt.length, 0)
            }
        };
        if !had_cause && !self.is_damaged(attempt) {
            self.violation(Violation::Disturbed, format!("step {step} of {key:?} is cut short: {:?}", ending.cause()));
        }
        // A task that outlives SIGKILL takes its supervisor with it, so its own status is lost.
        let attempt = self.attempt(key);
        attempt.excused |= ending.cause() == Cause::NodeFault;
        if step == 0 {
            attempt.endings.push(ending);
        }
    }

    /// A node that has released a reservation runs nothing more in it, until it is given a new attempt.
    pub fn report_was_heard(&mut self, report: &v1::Report, view: &Ledger, now: Time) {
        let released = report.attempts.iter().filter(|attempt| attempt.released);
        for (id, share) in released.filter_map(|attempt| attempt.id.zip(attempt.share.as_ref())) {
            let node = share.name.parse().unwrap();
            let Some(live) = view.allocation(AllocationId(id.allocation)) else { continue };
            // After a restore, a reservation waits until all of its nodes have reported.
            let is_open = id.epoch == view.header().epoch.0
                && id.number == live.attempt_on(&node)
                // A command that spans the node is stopped first.
                && matches!(&live.phase, Phase::Running(run) if !run.has_step_on(&node))
                // If the node lost its renewal too before using it, the next renewal waits for the leader's next round.
                && live.run().is_some_and(|run| run.renewal_on(&node).is_none_or(|renewal| renewal.after_step < run.last_step))
                && live.submission.kind == Kind::Reservation;
            if is_open && live.deadline() > Some(now + Span::from_secs(20)) {
                self.violation(
                    Violation::UnusableReservation,
                    format!("reservation {} goes on after a node has released it", live.id),
                );
            }
        }
    }

    pub fn gpus_used_to_completion(&self, id: AllocationId) -> Option<usize> {
        let attempt = self.attempts.get(&(id, self.ledger.header().epoch.0, 1))?;
        let completed = attempt.ran && attempt.end_state == Some(EndState::Completed);
        completed.then(|| attempt.placement.shares.iter().map(|share| share.gpus.len()).sum())
    }

    /// Oldest first.
    pub(super) fn attempts_of(&self, id: AllocationId) -> impl Iterator<Item = (&Key, &Attempt)> {
        self.attempts.range((id, 0, 0)..=(id, u64::MAX, u32::MAX))
    }

    pub(super) fn attempt(&mut self, key: Key) -> &mut Attempt {
        self.attempts.get_mut(&key).expect("its start was seen")
    }

    pub(super) fn nodes_of<'a>(&'a self, attempt: &'a Attempt) -> impl Iterator<Item = usize> + 'a {
        attempt.placement.shares.iter().map(|share| self.node_number(&share.node))
    }

    /// On how many nodes its own command has not been launched.
    fn unlaunched(&self, key: Key) -> usize {
        let attempt = &self.attempts[&key];
        attempt.commands - self.nodes_of(attempt).filter(|&node| self.has_launched(node, key)).count()
    }

    pub(super) fn is_damaged(&self, attempt: &Attempt) -> bool {
        attempt.excused || self.nodes_of(attempt).any(|node| self.was_damaged_since(node, attempt.began))
    }

    /// Whether the attempt may have run for `length` of ledger time.
    ///
    /// Ledger time may gain a twentieth by slewing, and any amount once all clocks have been stepped or an operator has
    /// accepted a later time. Work that began in a dispute may find no room to make up for the step that ends it.
    fn may_have_run_for(&self, attempt: &Attempt, length: Millis, slack: Millis) -> bool {
        self.clocks_were_stepped
            || self.time.accepted >= Some(attempt.began)
            || attempt.began_in_dispute && self.time.settled >= Some(attempt.began)
            || (self.now - attempt.began + slack) * 21 / 20 >= length
    }
}
