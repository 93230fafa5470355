//! Gives the product's leader its turns, as `leader::runtime` does in a controller.

use berth_controller::leader::core::{Command, CommitItem, Reply, Request, TurnOutput};
use berth_ledger::Window;
use berth_ledger::work::Meter;

use crate::call::Op;
use crate::checks::Violation;
use crate::group::{Proposal, ReplyTo};
use crate::stats::Seen;
use crate::time::Millis;
use crate::world::{Event, World, trace};

/// Controllers ask the leader for the time this often.
const POLL_INTERVAL: Millis = 1000;

impl World {
    pub fn send_to_leader(&mut self, number: usize, command: Command, reply_to: ReplyTo) {
        let Some(leader) = &mut self.group.leaders[number] else { return };
        leader.inbox.push_back(Request { command, action: None, reply_to });
        let delay = if self.one_in(8) { 5 } else { 0 };
        self.schedule_turn(number, self.now + delay);
    }

    pub fn freeze(&mut self, number: usize, until: Millis) {
        let leader = self.group.leader(number);
        leader.frozen_until = leader.frozen_until.max(until);
        leader.next_turn = Millis::MAX;
        self.schedule_turn(number, until);
        self.checker.leader_is_steady_from(until);
    }

    /// An earlier turn that is due already stands.
    pub fn schedule_turn(&mut self, number: usize, time: Millis) {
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
            self.take_turn(number);
        }
    }

    fn take_turn(&mut self, number: usize) {
        let replica = self.group.leader(number).replica;
        let Some(sample) = self.group.clock_sample(replica, self.now) else { return self.retire(number) };
        let leader = self.group.leader(number);
        // After a freeze, the scheduler may well run before what has piled up is read.
        let waiting = leader.inbox.len();
        let read = if waiting > 1 { self.rng.usize(..=waiting) } else { waiting };
        leader.inbox.drain(..read).for_each(|request| leader.core.enqueue(request));

        let step_before = leader.clock.last_step;
        let mut outputs = Vec::new();
        let (meter, budget) = (Meter::start(), if self.setup.budget_ignored { u64::MAX } else { self.turn_budget });
        let sleep = leader.core.take_turn(sample, budget, || self.rng.u8(..4) > 0, |output| outputs.push(output));
        let entries = outputs.iter().flat_map(|output| match output {
            TurnOutput::Commit(CommitItem::Proposal(packed)) => &packed.entries[..],
            _ => &[],
        });
        self.checker.check_turn(meter.spent(), self.turn_budget, entries);
        let sleep = if leader.inbox.is_empty() { sleep.millis().max(1) } else { 1 };
        self.schedule_turn(number, self.now + sleep);

        let has_proposed = outputs.iter().any(|output| matches!(output, TurnOutput::Commit(CommitItem::Proposal(_))));
        for output in outputs {
            self.handle_output(number, output, step_before);
        }
        self.spread_time(number);
        if has_proposed && self.setup.start_before_commit {
            for replica in 0..self.group.holders.len() {
                self.group.holders[replica].relay.wake_all();
                self.serve_relay(replica);
            }
        }
        if has_proposed && self.group.leading == Some(number) {
            self.inject_with_entries_in_flight();
        }
    }

    fn handle_output(&mut self, number: usize, output: TurnOutput<ReplyTo>, step_before: Window) {
        match output {
            TurnOutput::Session(session, event) => self.on_session_event(session, event),
            TurnOutput::Decided(clock) => self.group.leader(number).clock = clock,
            TurnOutput::Log(line) => {
                trace!(self, "leader {number}: {line}");
                if line.contains("the ledger refused") {
                    self.checker.violation(Violation::Refused, line);
                }
            }
            TurnOutput::Commit(item) => {
                match &item {
                    CommitItem::Proposal(packed) => {
                        let (bytes, entries) = (packed.bytes.clone(), packed.entries.as_slice().into());
                        let proposal = Proposal { bytes, entries, decided: self.now, leader: number };
                        self.group.leader(number).proposals.insert(packed.bytes.clone(), proposal);
                    }
                    CommitItem::Replies(replies) => {
                        replies.iter().for_each(|reply| self.note_decided(number, reply, step_before));
                    }
                }
                if let Some(action) = self.group.leader(number).commit_queue.push(item) {
                    self.perform(number, action);
                }
            }
            TurnOutput::Reply(reply) => {
                self.note_decided(number, &reply, step_before);
                self.deliver(number, reply);
            }
        }
    }

    /// Shows the checker a command that the turn has run, whether or not its reply is ever delivered.
    fn note_decided(&mut self, number: usize, reply: &Reply<ReplyTo>, step_before: Window) {
        let clock = self.group.leader(number).clock;
        match reply.reply_to {
            ReplyTo::Call(call) if matches!(self.calls[call].op, Op::AcceptTime) => {
                self.checker.time_was_accepted(clock.now);
            }
            ReplyTo::News(news) => {
                let news = &mut self.group.news[news];
                self.stats
                    .see_if(news.has_clock_count && clock.last_step != step_before, Seen::OutagesVouchedForByNodes);
                let was_heard = reply.result.is_ok() && self.group.leading == Some(number);
                if let Some(report) = news.report.take().filter(|_| was_heard) {
                    self.checker.report_was_heard(&report, self.group.leader(number).core.view(), clock.now);
                }
            }
            _ => {}
        }
    }

    pub fn deliver(&mut self, number: usize, Reply { reply_to, result, needs_leadership_check }: Reply<ReplyTo>) {
        // A deposed leader fails the check, so its caller hears nothing.
        let result = (!needs_leadership_check || self.group.leading == Some(number)).then_some(result);
        match (reply_to, result) {
            (ReplyTo::Call(call), result) => self.finish_call(number, call, result),
            (ReplyTo::RequeueBarrier(call), Some(_)) => self.send_command(number, call),
            (ReplyTo::RequeueBarrier(call), None) => self.finish_call(number, call, None),
            (ReplyTo::News(news), Some(result)) => self.answer_news(number, news, result.map(drop)),
            (ReplyTo::News(_), None) | (ReplyTo::Nobody, _) => {}
        }
    }

    fn spread_time(&mut self, number: usize) {
        let clock = self.group.leader(number).clock;
        self.checker.check_ledger_time(clock.now);
        let count = clock.count().filter(|_| self.group.leading == Some(number));
        for replica in self.group.replicas.iter_mut().filter(|replica| !replica.down) {
            if replica.boot_record.count(self.now).is_none_or(|count| count.elapsed.millis() >= POLL_INTERVAL) {
                replica.boot_record.tell(count, self.now);
            }
        }
    }
}
