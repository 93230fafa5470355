//! Once the faults are over, everything is repaired. The cluster must then finish its work, and take more on every GPU.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, ClockState, Gpus, Kind, NodeCondition, Phase, RequestSpec, Resources, Span, Start,
    Submission, TimeLimit,
};
use berth_planner::{NodeOperation, PlanContext, SchedulerError, SubmissionDraft, explain, preview};

use crate::call::{Op, create};
use crate::checks::Violation;
use crate::faults::{Fault, Repair};
use crate::node::Program;
use crate::stats::Seen;
use crate::time::Millis;
use crate::world::{Event, MIN_STEPS, Stage, World, trace};

/// Longer than all of a run's work would take, one allocation after another.
const DRAIN_TIMEOUT: Millis = 3_600_000;

impl World {
    pub fn check_progress(&mut self) {
        self.after(2000..=2000, Event::CheckProgress);
        self.checker.check_recovery();
        if self.group.leading.is_some() {
            self.checker.check_silent_nodes();
        }
        match self.stage {
            Stage::Faulting { until } if self.now >= until && self.steps >= MIN_STEPS => self.repair_everything(),
            Stage::Scripted | Stage::Faulting { .. } | Stage::Over => {}
            Stage::Draining { since } | Stage::Proving { since, .. } if self.now > since + DRAIN_TIMEOUT => {
                self.give_up()
            }
            _ if self.calls.iter().any(|call| call.answer.is_none()) => {}
            _ if self.unfinished().is_some() => self.act_as_operator(),
            Stage::Draining { .. } => self.ask_for_every_gpu(),
            Stage::Proving { first_call, .. } => self.finish(first_call),
        }
    }

    fn repair_everything(&mut self) {
        self.stage = Stage::Draining { since: self.now };
        for replica in 0..self.group.replicas.len() {
            (self.group.holders[replica].cut_off_until, self.group.holders[replica].lags_until) = (0, 0);
            self.repair(Repair::MinorityClock(replica));
            self.repair(Repair::Controller(replica));
        }
        for node in 0..self.nodes.len() {
            (self.nodes[node].partitioned_until, self.nodes[node].host.effects_until_death) = (0, None);
            [Repair::Disk(node), Repair::Gpu(node), Repair::Agent(node)]
                .into_iter()
                .for_each(|repair| self.repair(repair));
        }
    }

    /// Undoes what only a person can: drains, holds, a tighter policy and a dispute about the time. It also cancels
    /// requests that are past a cap, because the cap came later or their nodes have since gained GPUs.
    fn act_as_operator(&mut self) {
        if let Some(usual) = self.relaxed_policy() {
            self.call(Op::SetPolicy(usual));
            return;
        }
        let ledger = self.checker.ledger();
        let resumes = ledger.fleet().nodes().flat_map(|node| {
            let gpus = node.condition.gpu_drains.keys().map(|gpu| Some(gpu.to_string()));
            let drained = gpus.chain(node.condition.drain.as_ref().map(|_| None));
            drained.map(|gpu| Op::Maintain(node.spec.name.clone(), NodeOperation::Resume { gpu }))
        });
        let accept = (ledger.header().clock == ClockState::Disputed).then_some(Op::AcceptTime);
        let held = ledger
            .allocations_from(AllocationId(0))
            .filter(|live| live.held.is_some() && !self.checker.is_recovering());
        let releases = held.map(|held| Op::Release(held.id));
        let queued = ledger.allocations_from(AllocationId(0)).filter(|live| live.phase == Phase::Queued);
        // A removed node that returns can give a request enough GPUs of one type, so that it no longer mixes types.
        let has_regained_gpus = self.stats.fired(Fault::GpuVanished) + self.stats.fired(Fault::DriverFailed) > 0
            || self.checker.stats.seen(Seen::NodesRemoved) > 0;
        let is_outgrown = |queued: &&Arc<Allocation>| {
            let (Submission { kind, name, user, request, .. }, context) =
                (&*queued.submission, PlanContext::of(ledger, ledger.header().time));
            let spec = RequestSpec { resources: Resources::clone(&request.resources), ..RequestSpec::default() };
            let anew = || preview(context, user.clone(), false, SubmissionDraft::new(kind.clone(), name.clone(), spec));
            (request.resources.exclusive || has_regained_gpus || self.checker.booked_before_the_policy)
                && matches!(anew(), Err(SchedulerError::AgainstPolicy(_)))
        };
        // A restore can take ledger time back by hours, after a user has named a time.
        let is_far_off = |live: &&Arc<Allocation>| {
            let start =
                if let Start::At(time) | Start::NotBefore(time) = live.request().start { Some(time) } else { None };
            ledger.header().may_be_restored()
                && start.max(live.deadline()) > Some(ledger.header().time + Span::from_secs(1200))
        };
        let far_off = ledger.allocations_from(AllocationId(0)).filter(is_far_off);
        let cancels = queued.filter(is_outgrown).chain(far_off).map(|unwanted| Op::Cancel(unwanted.id, 0));
        Vec::from_iter(resumes.chain(releases).chain(cancels).chain(accept))
            .into_iter()
            .for_each(|op| _ = self.call(op));
    }

    /// The first thing that keeps the cluster from being idle and whole.
    fn unfinished(&self) -> Option<String> {
        let ledger = self.checker.ledger();
        if let Some(live) = ledger.allocations_from(AllocationId(0)).next() {
            let why = explain(PlanContext::of(ledger, ledger.header().time), live).reason;
            return Some(format!("allocation {} is {}: {why}", live.id, live.state()));
        }
        if ledger.header().clock == ClockState::Disputed {
            return Some("the time is disputed".to_owned());
        }
        if self.relaxed_policy().is_some() {
            return Some("the policy is still tight".to_owned());
        }
        self.nodes.iter().find_map(|node| {
            let name = &node.spec.name;
            let Some(listed) = ledger.fleet().node(name.as_str()) else { return Some(format!("{name} is not listed")) };
            let NodeCondition { machine, incarnation, session, resumed_gpus, .. } = listed.condition.clone();
            let healthy = NodeCondition { machine, incarnation, session, resumed_gpus, ..NodeCondition::default() };
            if listed.condition != healthy || listed.spec != node.spec {
                return Some(format!("{name} is listed as {listed:?}"));
            }
            (ledger.holders(name).next().is_some() || !node.is_clear()).then(|| format!("{name} is still held"))
        })
    }

    fn ask_for_every_gpu(&mut self) {
        trace!(self, "all is idle");
        self.stage = Stage::Proving { since: self.now, first_call: self.calls.len() };
        for node in 0..self.nodes.len() {
            let spec = &self.nodes[node].spec;
            let resources = Resources {
                gpus: Some(Gpus { per_node: Some(spec.gpus.len() as u32), ..Gpus::default() }),
                named_nodes: [spec.name.clone()].into(),
                ..Resources::default()
            };
            let spec =
                RequestSpec { resources, limit: TimeLimit::Exactly(Span::from_secs(600)), ..RequestSpec::default() };
            self.call(create(Kind::StreamedJob, spec, Program::Exits { after: 100, code: 0 }));
        }
    }

    fn finish(&mut self, first_call: usize) {
        for (call, node) in self.calls[first_call..].iter().zip(&self.nodes) {
            let id = call.answer.clone().and_then(|answer| answer.ok()?.allocation);
            if id.and_then(|id| self.checker.gpus_used_to_completion(id)) != Some(node.spec.gpus.len()) {
                let detail = format!("a job on all GPUs of {} did not complete: {:?}", node.spec.name, call.answer);
                self.checker.violation(Violation::NoProgress, detail);
            }
        }
        self.compare_replicas();
        self.stage = Stage::Over;
    }

    pub fn give_up(&mut self) {
        for node in self.checker.ledger().fleet().nodes() {
            let spec = &node.spec;
            let (cores, memory_mib, gpus) = (spec.topology.cores.len(), spec.memory_mib, spec.gpus.len());
            trace!(self, "{} has {cores} cores, {memory_mib} MiB and {gpus} GPUs", spec.name);
        }
        let detail = self.unfinished().unwrap_or_else(|| "a call is not answered".to_owned());
        self.checker.violation(Violation::NoProgress, format!("after {} steps, {detail}", self.steps));
        self.stage = Stage::Over;
    }
}
