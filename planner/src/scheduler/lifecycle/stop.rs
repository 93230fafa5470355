//! Turns what agents report into endings and releases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, EndState, Epoch, ExceptionCause, Exit, JobHold, Kind, Ledger,
    LedgerHeader, NodeName, Outcome, Phase, Run, Share, Span, Step, Time, Transaction, Usage,
};

use super::renewals;
use crate::scheduler::liveness::describe::edit_condition;
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{RunRecord, Scheduler, launches, preemption, recovery};

/// A job that nodes keep failing to launch is given up at this attempt.
const MAX_LAUNCH_ATTEMPTS: u32 = 3;
/// A job that asks to run again after a node's failure may be the cause, so it is given up at this attempt.
const MAX_RUNS: u32 = 10;
/// A node's deadline may come this much before the ledger's, by a slow heartbeat or a slewed clock.
const DEADLINE_TOLERANCE: Span = Span::from_secs(15);

/// What has become of one attempt on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttemptReport {
    pub epoch: Epoch,
    pub allocation: AllocationId,
    pub number: u32,
    /// Each step that the node has recorded, with its ending once it has one.
    pub steps: BTreeMap<u32, Option<Ending>>,
    pub released: bool,
    pub share: Option<Share>,
    /// The end that the node has stored.
    pub stored_end: Time,
    pub exit_report: ExitReport,
    /// When the node released it, if its agent saw that.
    pub released_at: Option<Time>,
    /// What the ledger had told the node of it. Given only after a restore.
    pub record: Option<Arc<RunRecord>>,
    /// An earlier ledger had taken in its release, and the node has kept only this result.
    pub forgotten: bool,
}

/// What a node adds to the endings of an attempt's steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExitReport {
    pub usage: Usage,
    /// Why the node is ending it: a device that it holds is gone.
    pub lost_device: Option<String>,
    /// Why the node must take no more work until an operator has looked, such as a failed epilog.
    pub drain_reason: Option<String>,
}

impl AttemptReport {
    pub(crate) fn ending(&self, step: u32) -> Option<&Ending> {
        self.steps.get(&step)?.as_ref()
    }

    fn stops_step(&self, step: u32) -> bool {
        self.ending(step).is_some_and(|ending| ending.stops_step)
    }

    /// Whether it is about the allocation's present attempt, and not a late word on an earlier one. A reservation has
    /// one run, whose attempts each node numbers apart.
    pub(crate) fn is_about(&self, allocation: &Allocation) -> bool {
        (self.number == allocation.attempt || allocation.submission.kind == Kind::Reservation)
            && allocation.run().is_some_and(|run| run.epoch == self.epoch)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub cause: EndingCause,
    pub exit: Option<Exit>,
    pub detail: String,
    pub ran: bool,
    /// A task failed, and its user wants the others stopped then.
    pub stops_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndingCause {
    Exited,
    Deadline,
    Stopped,
    OutOfMemory,
    BadWork,
    NodeFault,
}

impl NodeSessions {
    /// The node's report of the present attempt. After a restore, a reservation's may be later than the ledger knows.
    pub(crate) fn report(&self, node: &NodeName, allocation: &Allocation) -> Option<&AttemptReport> {
        let latest = self.reports(node, allocation).max_by_key(|report| report.number);
        latest.filter(|report| report.number >= allocation.attempt_on(node))
    }

    /// Also those of the attempts that a reservation has replaced.
    pub(crate) fn reports<'a>(
        &'a self,
        node: &NodeName,
        allocation: &Allocation,
    ) -> impl Iterator<Item = &'a AttemptReport> {
        let reports = self.session(node).and_then(|session| session.attempts.get(&allocation.id));
        reports.into_iter().flatten().filter(|report| report.is_about(allocation))
    }

    /// When a released attempt was over on the node.
    pub(crate) fn held_until(&self, node: &NodeName, report: &AttemptReport, header: &LedgerHeader) -> Time {
        let last_heard = || self.session(node)?.lost_in_silence.get(&report.allocation).copied();
        let ended = report.released_at.or_else(last_heard);
        if report.epoch == header.epoch {
            // A little earlier is only the network's delay.
            return ended.filter(|&time| time + DEADLINE_TOLERANCE < header.time).unwrap_or(header.time);
        }
        // A restore has lost the handover. The node's reckoning of the time runs a little late, so the next start bounds it.
        ended.into_iter().chain(self.next_start(node, report)).fold(header.time, Time::min)
    }

    /// The first start of another attempt on one of this one's devices, by the node's records.
    fn next_start(&self, node: &NodeName, report: &AttemptReport) -> Option<Time> {
        let (started, own) = (report.record.as_ref()?.started, report.share.as_ref()?);
        let took_over = |other: &AttemptReport| {
            let record = other.record.as_ref().filter(|record| record.started > started)?;
            let share =
                other.share.as_ref().filter(|_| record.submission.request.options.within != Some(report.allocation))?;
            let shares_a_gpu = || share.gpus.iter().any(|gpu| own.gpus.iter().any(|held| held.uuid == gpu.uuid));
            (!share.cores.is_disjoint(&own.cores) || shares_a_gpu()).then_some(record.started)
        };
        self.session(node)?.attempts.values().flatten().filter_map(took_over).min()
    }
}

impl Scheduler {
    pub(crate) fn act_on_reports(&mut self, id: AllocationId) {
        self.decide_or_report(|transaction, contacts| apply_reports(transaction, contacts, id));
    }
}

/// Stops an allocation with its tasks or the jobs inside it, and releases the nodes that are known to be clear already.
pub(crate) fn stop(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
    outcome: Outcome,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let tasks = ledger.tasks_of(id).filter_map(|(_, task)| ledger.allocation(task));
    // Those that wait come first, and an array that is stopped takes its tasks with it.
    let mut parts: Vec<_> = tasks.chain(ledger.jobs_inside(id)).map(|part| (part.run().is_some(), part.id)).collect();
    parts.sort_unstable();
    let is_array = ledger.live(id)?.progress.is_some();
    let ends_on_time = ledger.live(id)?.deadline().is_some_and(|deadline| deadline <= ledger.header().time);
    for (_, part) in parts {
        recovery::apply_known_result(transaction, contacts, part)?;
        let part = transaction.ledger().live(part)?;
        let verdict = if ends_on_time && part.run().is_some() { EndState::Timeout } else { EndState::Cancelled };
        let closed =
            Outcome { ordered_in: outcome.ordered_in, ..Outcome::new(verdict, format!("reservation {id} has ended")) };
        let theirs = if is_array { outcome.clone() } else { closed };
        if part.outcome().is_none() {
            stop(transaction, contacts, part.id, theirs)?;
        }
    }
    let outcome = with_requeue(transaction.ledger().live(id)?, outcome);
    transaction.update(id, Action::Stop(outcome))?;
    apply_reports(transaction, contacts, id)
}

/// Decides whether another run follows one that ends so.
pub(crate) fn with_requeue(stopped: &Allocation, outcome: Outcome) -> Outcome {
    let wants_another_run =
        stopped.request().options.requeue && stopped.attempt < MAX_RUNS && !stopped.submission.is_fixed();
    let requeue =
        outcome.requeue || outcome.end_state == EndState::NodeFail && stopped.run().is_some() && wants_another_run;
    Outcome { requeue: requeue && !stopped.work_lost, ..outcome }
}

pub(crate) fn apply_reports(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let Some(allocation) = transaction.ledger().allocation(id).cloned() else { return Ok(()) };
    match &allocation.phase {
        Phase::Running(_) if recovery::awaits_nodes(transaction.ledger(), contacts, &allocation) => Ok(()),
        Phase::Running(run) => {
            if let Some(outcome) = reported_outcome(contacts, &allocation, run, transaction.ledger()) {
                return stop(transaction, contacts, id, outcome);
            }
            launches::confirm_launch(transaction, contacts, &allocation)?;
            preemption::confirm_end(transaction, contacts, &allocation)?;
            run.steps.iter().try_for_each(|step| apply_step_reports(transaction, contacts, &allocation, step))?;
            renewals::apply_node_reports(transaction, contacts, &allocation)
        }
        Phase::Releasing(run, outcome) => {
            let ledger = transaction.ledger();
            let inside = ledger.jobs_inside(id).flat_map(|job| job.held_shares());
            let still_used: BTreeSet<_> = inside.map(|share| share.node.clone()).collect();
            for Share { node, .. } in run.unreleased_shares().filter(|share| !still_used.contains(&share.node)) {
                let is_clear = contacts.reports(node, &allocation).all(|report| report.released);
                let dead = transaction.ledger().fleet().node(node.as_str()).filter(|node| node.condition.dead);
                if let Some(report) = contacts.report(node, &allocation).filter(|_| is_clear) {
                    // A node forgets what it ran in an earlier epoch, so its word that nothing ran is no proof.
                    let ran = report.steps.values().flatten().any(|ending| ending.ran)
                        || run.epoch < transaction.ledger().header().epoch;
                    // Tasks that were stopped because another failed must not hide that one's status.
                    let counts =
                        |it: &&Ending| it.cause != EndingCause::Stopped || outcome.end_state != EndState::Failed;
                    let exit = report.ending(0).filter(counts).and_then(|ending| ending.exit);
                    let usage = report.exit_report.usage;
                    let held_until = Some(contacts.held_until(node, report, transaction.ledger().header()));
                    transaction.update(id, Action::Release { node: node.clone(), ran, exit, usage, held_until })?;
                    // In the entry of the release, so that it happens once and before the next start.
                    drain_if_asked(transaction, contacts, &allocation, node)?;
                } else if let Some(dead) = dead.filter(|_| allocation.submission.kind == Kind::Reservation) {
                    let (usage, held_until) = (Usage::default(), dead.condition.last_heard);
                    transaction
                        .update(id, Action::Release { node: node.clone(), ran: true, exit: None, usage, held_until })?;
                } else if is_clear && recovery::has_no_record(transaction.ledger(), contacts, &allocation, node)
                    || is_planted(Fault::FalseRelease)
                {
                    transaction.update(id, release_without_record(node, run))?;
                }
            }
            retry_if_due(transaction, id)
        }
        Phase::Queued | Phase::Booked(_) | Phase::Ended { .. } => Ok(()),
    }
}

/// A step that one of its nodes cannot finish is stopped on the others.
fn apply_step_reports(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    allocation: &Allocation,
    step: &Step,
) -> Result<(), ApplyError> {
    let (fleet, number) = (transaction.ledger().fleet(), step.number);
    let nodes = || step.tasks.iter().map(|(node, _)| (node, contacts.report(node, allocation)));
    let is_dead = |node: &NodeName| fleet.node(node.as_str()).is_some_and(|node| node.condition.dead);
    let is_over = |report: &AttemptReport| report.released || report.ending(number).is_some();
    let is_failed = |report: &AttemptReport| {
        let is_lost = report.ending(number).is_none_or(|ending| ending.cause == EndingCause::NodeFault);
        let was_stopped = report.ending(number).is_some_and(|ending| ending.cause == EndingCause::Stopped);
        report.stops_step(number)
            || allocation.submission.kind == Kind::Reservation && (report.released && is_lost || was_stopped)
    };
    if nodes().all(|(node, report)| is_dead(node) || report.is_some_and(is_over)) {
        transaction.update(allocation.id, Action::EndStep { number })
    } else if !step.cancelled && nodes().any(|(node, report)| is_dead(node) || report.is_some_and(is_failed)) {
        transaction.update(allocation.id, Action::CancelStep { number })
    } else {
        Ok(())
    }
}

/// Drains a node that has asked for that with a release.
pub(crate) fn drain_if_asked(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    allocation: &Allocation,
    node: &NodeName,
) -> Result<(), ApplyError> {
    let mut reasons = contacts.reports(node, allocation).filter_map(|report| report.exit_report.drain_reason.as_ref());
    reasons.try_for_each(|reason| edit_condition(transaction, node, |condition| condition.add_drain(None, reason)))
}

/// For a node that has no record of the attempt. It may have run, but nothing vouches for any of its time.
pub(crate) fn release_without_record(node: &NodeName, run: &Run) -> Action {
    Action::Release {
        node: node.clone(),
        ran: true,
        exit: None,
        usage: Usage::default(),
        held_until: Some(run.started),
    }
}

/// Queues a job again that has just ended, if its user asked for that or if nothing of it ran.
pub(crate) fn retry_if_due(transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
    let allocation = transaction.ledger().live(id)?.clone();
    let Phase::Ended { outcome, run: Some(run), .. } = &allocation.phase else { return Ok(()) };
    let never_launched = outcome.end_state == EndState::NodeFail && !run.ran && !allocation.submission.is_fixed();
    if !(outcome.requeue || never_launched && allocation.attempt < MAX_LAUNCH_ATTEMPTS) {
        return Ok(());
    }
    transaction.update(id, Action::Requeue)?;
    if !outcome.requeue && allocation.promise.is_some() {
        transaction.update(id, Action::WaivePromise(ExceptionCause::LostHardware))?;
    }
    let is_unasked = outcome.ordered_in < transaction.ledger().header().epoch && allocation.held.is_none();
    if is_unasked && recovery::may_have_run_again(transaction.ledger(), &allocation) {
        let (attempt, reason) = (allocation.attempt, &outcome.reason);
        let reason =
            format!("attempt {attempt} is over ({reason}), and it may have run again since the restored backup");
        transaction.update(id, Action::Hold(JobHold::new(reason)))?;
    }
    Ok(())
}

/// How a running allocation has ended, if its nodes' reports say that it has.
pub(crate) fn reported_outcome(
    contacts: &NodeSessions,
    allocation: &Allocation,
    run: &Run,
    ledger: &Ledger,
) -> Option<Outcome> {
    let header = ledger.header();
    let reports =
        run.placement.shares.iter().filter_map(|share| Some((&share.node, contacts.report(&share.node, allocation)?)));
    // A ledger that was lost had decided already.
    if let Some(decided) = reports.clone().find_map(|(_, report)| report.record.as_ref()?.outcome.clone()) {
        return Some(decided);
    }
    if !allocation.submission.kind.is_job() {
        return reservation_outcome(allocation, reports, header);
    }
    for (node, report) in reports.clone() {
        if let Some(loss) = &report.exit_report.lost_device {
            return Some(Outcome::new(EndState::NodeFail, format!("on {node}: {loss}")));
        }
        let fatal = report.steps.iter().filter(|&(&number, _)| number == 0 || report.released);
        for (&number, Ending { cause, detail, ran, .. }) in
            fatal.filter_map(|(number, ending)| Some((number, ending.as_ref()?)))
        {
            match cause {
                EndingCause::NodeFault => {
                    return Some(Outcome::new(EndState::NodeFail, format!("on {node}: {detail}")));
                }
                EndingCause::BadWork if number == 0 => {
                    return Some(Outcome::new(EndState::Failed, format!("on {node}: {detail}")));
                }
                EndingCause::Deadline if number == 0 && !ran => {
                    let reason = format!("its time was up before node {node} could launch it");
                    return Some(Outcome::new(EndState::NodeFail, reason));
                }
                _ => {}
            }
        }
    }
    let main = allocation.main_step()?;
    if main.tasks.iter().any(|(node, _)| recovery::has_no_record(ledger, contacts, allocation, node)) {
        return Some(Outcome::new(
            EndState::NodeFail,
            "it ended after the restored backup was taken, so its result is lost",
        ));
    }
    let endings = main.tasks.iter().map(|(node, _)| contacts.report(node, allocation)?.ending(0));
    let endings = match reports.clone().any(|(_, report)| report.stops_step(0)) {
        true => endings.flatten().collect(),
        false => endings.collect::<Option<Vec<_>>>()?,
    };
    let any = |cause| endings.iter().any(|ending| ending.cause == cause);
    let is_starved =
        |report: &AttemptReport| report.steps.values().flatten().any(|it| it.cause == EndingCause::OutOfMemory);
    let succeeded = endings.iter().all(|ending| ending.exit == Some(Exit::Code(0)));
    let reports_only = reports.clone().map(|(_, report)| report);
    Some(if was_preempted(allocation, reports_only, header, (any(EndingCause::Deadline), succeeded)) {
        Outcome { requeue: true, ..Outcome::new(EndState::Cancelled, "it gave way to the next holder") }
    } else if any(EndingCause::Deadline) && allocation.is_cut_short() {
        Outcome::new(EndState::Timeout, "it reached the end of its reservation")
    } else if any(EndingCause::Deadline) {
        Outcome::new(EndState::Timeout, format!("it reached its time limit of {}", allocation.request().limit))
    } else if let Some((node, _)) = reports.clone().find(|(_, report)| is_starved(report)) {
        Outcome::new(EndState::OutOfMemory, format!("on {node}: the kernel killed a process of it for want of memory"))
    } else if any(EndingCause::Stopped) {
        Outcome::new(EndState::NodeFail, "its node stopped it")
    } else if succeeded {
        Outcome::new(EndState::Completed, "")
    } else {
        Outcome::new(EndState::Failed, "")
    })
}

/// A node that loses a reservation gets it again, so it ends only if a node has seen it out.
fn reservation_outcome<'a>(
    reservation: &Allocation,
    reports: impl Iterator<Item = (&'a NodeName, &'a AttemptReport)>,
    header: &LedgerHeader,
) -> Option<Outcome> {
    let is_early = |time| reservation.deadline().is_some_and(|deadline| time + DEADLINE_TOLERANCE < deadline);
    let mut released = reports.filter(|(_, report)| report.released && is_early(header.time));
    released.find_map(|(node, report)| match report.released_at {
        // Disputed ledger time may lack an outage, which the node has counted.
        Some(time) if !is_early(time) => Some(Outcome::new(EndState::Completed, "")),
        // The ledger that a restore has replaced was done with it.
        _ => (report.forgotten || is_planted(Fault::NoRenewal))
            .then(|| Outcome::new(EndState::NodeFail, format!("node {node} lost it before its end"))),
    })
}

/// Whether a preemptible job has ended for the sake of an end before its limit.
fn was_preempted<'a>(
    job: &Allocation,
    reports: impl Iterator<Item = &'a AttemptReport> + Clone,
    header: &LedgerHeader,
    (was_stopped, succeeded): (bool, bool),
) -> bool {
    let (Some(run), Some(deadline), Some(notice)) =
        (job.run(), job.deadline(), job.request().options.preemption_notice())
    else {
        return false;
    };
    let released = reports.clone().filter_map(|report| report.released_at).max();
    // A restored ledger may not know how long ago the job ended.
    let ended = released.filter(|_| run.epoch < header.epoch).unwrap_or(header.time);
    // A node may have kept an end that a restore has forgotten, or heard of a later one too late or never.
    let stored = reports.map(|report| report.stored_end).filter(|&end| end < deadline);
    let is_recent = |&end: &Time| released.unwrap_or(header.time) <= end + run.placement.margin + DEADLINE_TOLERANCE;
    let mut ends = stored.chain(run.earlier_deadline.filter(is_recent)).chain(job.is_cut_short().then_some(deadline));
    // A job that has been warned may save its state and leave early, with any status but success.
    ends.any(|end| was_stopped || !succeeded && job.warning_time(end).min(end - notice) <= ended)
}
