//! Turns each user's call into a command for the leader, as the gRPC service does.

use berth_controller::leader::core::{Outcome, UserCommand};
use berth_ledger::JobOptions;
use berth_planner::NewEnd;
use berth_planner::SchedulerError;
use berth_proto::convert::duration;
use berth_proto::v1;

use crate::call::{Call, Op};
use crate::group::{Replica, ReplyTo};
use crate::stats::Seen;
use crate::workload::pools;
use crate::world::World;

impl World {
    pub fn start_call(&mut self, number: usize, call: usize) {
        if !self.calls[call].op.is_requeue() {
            return self.send_command(number, call);
        }
        // If another requeue is under way, the user's next try will get through.
        if !std::mem::replace(&mut self.group.leader(number).is_requeueing, true) {
            self.send_to_leader(number, UserCommand::Barrier.into(), ReplyTo::RequeueBarrier(call));
        }
    }

    pub fn send_command(&mut self, number: usize, call: usize) {
        let leader = self.group.leader(number);
        let is_retry = leader.core.view().idempotency_record(self.calls[call].write.key_digest()).is_some();
        self.stats.see_if(is_retry, Seen::RetriesAnsweredFromRecords);
        let replica = leader.replica;
        let command = command_for(&self.calls[call], &self.group.replicas[replica]);
        self.send_to_leader(number, command.into(), ReplyTo::Call(call));
    }

    /// With no result, the outcome is unknown, and the user tries again.
    pub fn finish_call(&mut self, number: usize, call: usize, result: Option<Result<Outcome, SchedulerError>>) {
        if self.calls[call].op.is_requeue() {
            self.group.leader(number).is_requeueing = false;
        }
        let written = |outcome| match outcome {
            Outcome::Written(written)
            | Outcome::Submitted { written, .. }
            | Outcome::StepAdded { written, .. }
            | Outcome::NodeOperated { written, .. } => written,
            _ => panic!("every call is a write"),
        };
        if let Some(result) = result {
            self.answer_call(call, result.map(written));
        }
    }
}

/// `replica` is the leader's own, from which a controller reads what has ended.
fn command_for(call: &Call, Replica { state, tables, .. }: &Replica) -> UserCommand {
    let dependency_results = |options: &JobOptions| {
        let targets = options.dependencies.items.iter().filter_map(|dependency| Some(dependency.target()?.id));
        state.dependency_results(tables, targets).expect("stored records decode")
    };
    let write = call.write.clone();
    match &call.op {
        Op::Create(draft, work) => {
            let ended = dependency_results(&draft.spec.options);
            UserCommand::Submit { write, draft: (**draft).clone(), work: work.clone(), ended }
        }
        Op::Exec(id, layout, work) => UserCommand::Exec { write, id: *id, layout: layout.clone(), work: work.clone() },
        &Op::Cancel(id, step) => UserCommand::Cancel { write, id, step },
        &Op::Release(id) => UserCommand::Release { write, id },
        &(Op::Requeue(id) | Op::RequeueFailed(id)) => {
            let indices = matches!(call.op, Op::RequeueFailed(_)).then_some(0..=499);
            let Some((mut input, work)) = state.for_requeue(tables, id, indices).expect("stored records decode") else {
                return UserCommand::RefuseUnknown { write, id };
            };
            input.dependency_results =
                input.jobs.iter().flat_map(|job| dependency_results(&job.request().options)).collect();
            UserCommand::Requeue { write, id, input, work }
        }
        &Op::Hold(id) => UserCommand::Hold { write, id },
        &Op::NewLimit(id, limit) => {
            let limit = Some(v1::request::Limit::TimeLimit(duration(limit)));
            let patch =
                v1::UpdateRequest { changes: Some(v1::Request { limit, ..Default::default() }), ..Default::default() };
            UserCommand::Update { write, id, patch, name: None, ended: Vec::new() }
        }
        &Op::Extend(id, until) => UserCommand::Extend { write, id, end: NewEnd::At(until) },
        Op::Maintain(node, operation) => {
            UserCommand::OperateOnNode { write, node: node.clone(), operation: operation.clone() }
        }
        Op::AddPools => UserCommand::SetGraph { write, graph: pools::graph() },
        Op::SetPolicy(policy) => UserCommand::SetPolicy { write, policy: policy.clone() },
        Op::AcceptTime => UserCommand::AcceptTime { write },
    }
}
