//! What users and operators ask for.

use berth_ledger::{AllocationId, Kind, NodeName, Policy, RequestSpec, Span, Time};
use berth_planner::{NodeOperation, SchedulerError, StepLayout, SubmissionDraft, WriteContext, WriteResult};
use berth_proto::v1;

use crate::node::Program;

/// The first is the operator, whom no cap binds. The others share an account.
pub const USERS: [&str; 3] = ["ada", "bo", "cy"];

pub enum Op {
    Create(Box<SubmissionDraft>, Option<v1::Work>),
    Exec(AllocationId, StepLayout, v1::Work),
    Cancel(AllocationId, u32),
    Release(AllocationId),
    Requeue(AllocationId),
    /// Runs an array's failed tasks again.
    RequeueFailed(AllocationId),
    Hold(AllocationId),
    NewLimit(AllocationId, Span),
    Extend(AllocationId, Time),
    Maintain(NodeName, NodeOperation),
    SetPolicy(Policy),
    AddPools,
    AcceptTime,
}

impl Op {
    pub fn is_requeue(&self) -> bool {
        matches!(self, Self::Requeue(_) | Self::RequeueFailed(_))
    }
}

/// A call's number in the world is both its key and its digest.
pub struct Call {
    pub write: WriteContext,
    pub op: Op,
    pub answer: Option<Result<WriteResult, SchedulerError>>,
}

pub fn create(kind: Kind, spec: RequestSpec, program: Program) -> Op {
    let work = kind.is_job().then(|| program.work());
    let work_bytes = work.as_ref().map_or(0, prost::Message::encoded_len) as u32;
    Op::Create(Box::new(SubmissionDraft { kind, name: "work".parse().unwrap(), spec, work_bytes }), work)
}
