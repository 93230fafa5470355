//! One spell of leadership, driven turn by turn as the controller's desk drives it.

use std::collections::{BTreeMap, VecDeque};

use berth_controller::state::{Decision, Proposer, Tables};
use berth_ledger::{DependencyResult, JobOptions, Request, RequestSpec, Submission, TimeLimit};
use berth_planner::{Scheduler, SchedulerError, SubmissionDraft, WriteResult};
use berth_proto::v1;

use super::{Proposal, Replica};
use crate::checks::Violation;
use crate::faults::Fault;
use crate::stats::Seen;
use crate::workload::clients::Op;
use crate::world::{Event, Millis, World, trace};

pub enum Job {
    Call(usize),
    Heartbeat(usize, Box<v1::Heartbeat>),
    Close(usize),
}

/// An answer that waits for the commit of all that it rests on.
struct Decided {
    call: usize,
    answer: Result<WriteResult, SchedulerError>,
    proposals: u64,
}

pub struct Leader {
    pub replica: usize,
    pub scheduler: Scheduler,
    /// The present session of each node.
    pub sessions: BTreeMap<usize, usize>,
    pub(super) in_flight: VecDeque<Proposal>,
    pub applied: u64,
    pub(super) frozen_until: Millis,
    proposer: Proposer,
    pub proposed: u64,
    inbox: VecDeque<Job>,
    decided: VecDeque<Decided>,
    next_turn: Millis,
    /// No proposal commits before this.
    pub last_commit: Millis,
}

impl Leader {
    pub fn new(
        replica: usize,
        scheduler: Scheduler,
        proposer: Proposer,
        in_flight: VecDeque<Proposal>,
        now: Millis,
    ) -> Self {
        let (sessions, inbox, decided, applied, proposed) = Default::default();
        let (frozen_until, next_turn, last_commit) = (now, now, now);
        Self {
            replica,
            scheduler,
            sessions,
            in_flight,
            applied,
            frozen_until,
            proposer,
            proposed,
            inbox,
            decided,
            next_turn,
            last_commit,
        }
    }
}

impl World {
    pub fn hand_in(&mut self, number: usize, job: Job) {
        let Some(leader) = &mut self.group.leaders[number] else { return };
        leader.inbox.push_back(job);
        if leader.frozen_until > self.now || leader.inbox.len() > 1 || self.one_in(8) {
            self.turn_by(number, self.now + 5);
        } else {
            self.turn(number);
        }
    }

    pub fn freeze(&mut self, number: usize, until: Millis) {
        let leader = self.group.leader(number);
        (leader.frozen_until, leader.next_turn) = (leader.frozen_until.max(until), Millis::MAX);
        self.turn_by(number, until);
        self.checker.leader_is_steady_from(until);
    }

    fn turn_by(&mut self, number: usize, time: Millis) {
        let leader = self.group.leader(number);
        let time = time.max(leader.frozen_until);
        if time < leader.next_turn {
            leader.next_turn = time;
            self.at(time, Event::Turn(number));
        }
    }

    pub fn turn_if_due(&mut self, number: usize) {
        if let Some(leader) = self.group.leaders[number].as_mut().filter(|leader| leader.next_turn == self.now) {
            leader.next_turn = Millis::MAX;
            self.turn(number);
        }
    }

    fn turn(&mut self, number: usize) {
        let replica = self.group.leader(number).replica;
        let Some(moment) = self.group.moment(replica, self.now) else { return self.retire(number) };
        let leader = self.group.leader(number);
        leader.scheduler.advance(moment);
        let mut decisions: Vec<_> = Decision::all(leader.scheduler.take_entries(), None).collect();
        // After a freeze, the scheduler may well run before what has piled up is read.
        let count = if leader.inbox.len() > 1 { self.rng.usize(..=leader.inbox.len()) } else { leader.inbox.len() };
        let (mut heard, answers_before) = (Vec::new(), leader.decided.len());
        for _ in 0..count {
            let mut work = None;
            match self.group.leader(number).inbox.pop_front().expect("they were counted") {
                Job::Call(call) => work = self.decide_call(number, call),
                Job::Heartbeat(session, heartbeat) => heard.extend(self.hear(session, *heartbeat)),
                Job::Close(session) => self.close_at_leader(session),
            }
            decisions.extend(Decision::all(self.group.leader(number).scheduler.take_entries(), work));
        }
        let leader = self.group.leader(number);
        let rest = leader.scheduler.tick().millis();
        decisions.extend(Decision::all(leader.scheduler.take_entries(), None));
        let rest = if leader.inbox.is_empty() { rest.max(1) } else { 1 };
        for notice in leader.scheduler.take_notices() {
            trace!(self, "leader {number}: {notice}");
            if notice.contains("the ledger refused") {
                self.checker.violation(Violation::Refused, notice);
            }
        }
        self.spread_time(number);
        let proposed = self.propose(number, decisions);
        let leader = self.group.leader(number);
        let proposals = leader.proposed;
        leader.decided.iter_mut().skip(answers_before).for_each(|decided| decided.proposals = proposals);
        self.turn_by(number, self.now + rest);
        heard.into_iter().for_each(|(session, new_report)| self.answer_heartbeat(session, new_report));
        self.answer_confirmed_calls(number);
        if proposed && self.setup.start_before_commit {
            (0..self.nodes.len()).for_each(|node| self.send_any_new_orders(number, node));
        }
        if proposed && self.group.leading == Some(number) {
            self.inject_with_entries_in_flight();
        }
    }

    fn propose(&mut self, number: usize, decisions: Vec<Decision>) -> bool {
        if decisions.is_empty() {
            return false;
        }
        let delay = if self.maybe_inject(Fault::CommitDelayed, 15) { 100..1500 } else { 1..20 };
        let (now, commit) = (self.now, self.now + self.rng.u64(delay));
        let leader = self.group.leader(number);
        let entries = decisions.iter().map(|decision| decision.entry.clone()).collect();
        let [bytes] = <[_; 1]>::try_from(leader.proposer.pack(decisions)).expect("a turn's decisions are small");
        leader.in_flight.push_back(Proposal { bytes, entries, decided: now, leader: number });
        leader.proposed += 1;
        leader.last_commit = leader.last_commit.max(commit);
        let commit = leader.last_commit;
        self.at(commit, Event::Commit(number));
        true
    }

    /// Returns the work that goes with its entry.
    fn decide_call(&mut self, number: usize, call: usize) -> Option<v1::Work> {
        let leader = self.group.leaders[number].as_mut()?;
        let (write, scheduler, mut work) = (&self.calls[call].write, &mut leader.scheduler, None);
        let Replica { state, tables, .. } = &self.group.replicas[leader.replica];
        let is_retry = scheduler.ledger().idempotency_record(write.key_digest()).is_some();
        let fates_for = |terms: &JobOptions| {
            let targets = terms.dependencies.items.iter().filter_map(|dependency| dependency.target());
            let ended = targets.filter_map(|target| tables.ended(target.id).expect("stored records decode"));
            Vec::from_iter(ended.filter_map(|ended| Some((ended.id, DependencyResult::of(&ended)?))))
        };
        let answer = match &self.calls[call].op {
            Op::Create(draft, its_work) => {
                work.clone_from(its_work);
                scheduler.submit_with_dependencies(write, Box::as_ref(draft).clone(), fates_for(&draft.spec.options))
            }
            Op::Exec(id, layout, its_work) => {
                work = Some(its_work.clone());
                scheduler.exec(write, *id, layout, prost::Message::encoded_len(its_work) as u32)
            }
            Op::Cancel(id, step) => scheduler.cancel(write, *id, *step),
            Op::Release(id) => scheduler.release(write, *id),
            op @ (Op::Requeue(id) | Op::RequeueFailed(id)) => {
                // The service takes requeues one at a time, each reading what the last one committed.
                let is_requeue = |op: &Op| matches!(op, Op::Requeue(_) | Op::RequeueFailed(_));
                if leader.decided.iter().any(|decided| is_requeue(&self.calls[decided.call].op)) {
                    return None;
                }
                let indices = matches!(op, Op::RequeueFailed(_)).then_some(0..=499);
                match state.for_requeue(tables, *id, indices).expect("stored records decode") {
                    None => scheduler.record_refusal(write, berth_planner::SchedulerError::NotLive(*id)),
                    Some((asked, its_work)) => {
                        let fates = asked.jobs.iter().flat_map(|job| fates_for(&job.request().options)).collect();
                        work = its_work;
                        scheduler.requeue(
                            write,
                            *id,
                            berth_planner::RequeueInput { dependency_results: fates, ..asked },
                        )
                    }
                }
            }
            Op::Hold(id) => scheduler.hold(write, *id),
            Op::NewLimit(id, limit) => {
                let change = |Submission { kind, name, request, .. }: &Submission| {
                    let Request { resources, start, options: terms, .. } = Request::clone(request);
                    let wish = RequestSpec { resources, limit: TimeLimit::Exactly(*limit), start, options: terms };
                    Ok(SubmissionDraft::new(kind.clone(), name.clone(), wish))
                };
                scheduler.update(write, *id, change, Vec::new())
            }
            Op::Extend(id, until) => scheduler.extend(write, *id, *until),
            Op::Maintain(node, order) => {
                let receipt =
                    |scheduler: &Scheduler| scheduler.ledger().idempotency_record(write.key_digest())?.allocation;
                scheduler
                    .operate_on_node(write, node, order.clone())
                    .map(|_| WriteResult { allocation: receipt(scheduler), step: 0 })
            }
            Op::AddPools => scheduler.set_graph(write, crate::workload::pools::graph()),
            Op::SetPolicy(policy) => scheduler.set_policy(write, policy.clone()),
            Op::AcceptTime => {
                let answer = scheduler.accept_time(write);
                self.checker.time_was_accepted(scheduler.now());
                answer
            }
        };
        self.stats.see_if(is_retry, Seen::RetriesAnsweredFromReceipts);
        leader.decided.push_back(Decided { call, answer, proposals: u64::MAX });
        work
    }

    /// A deposed leader can neither commit nor prove that it leads, so it confirms nothing.
    pub(super) fn answer_confirmed_calls(&mut self, number: usize) {
        self.answer_opening_sessions(number);
        while self.group.leading == Some(number) {
            let Leader { decided, applied, .. } = self.group.leader(number);
            let Some(Decided { call, answer, .. }) = decided.pop_front_if(|first| first.proposals <= *applied) else {
                return;
            };
            self.answer_call(call, answer);
        }
    }
}
