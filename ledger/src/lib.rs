//! The allocation ledger: who holds which devices, and when.
//!
//! [`Ledger::apply`] is the only way to change it, and refuses whatever would break a guarantee.
//! It and loading check only what is true for ever. The `validate` methods add today's limits, and are for admission.
//! This crate reads no clock and does no I/O.

mod allocation;
pub mod audit;
mod bitset;
mod booking_rules;
mod calendar;
mod change;
mod claim_rules;
mod clock;
mod consequences;
mod explanation;
mod fleet;
mod graph;
mod index_set;
mod indexes;
mod kept_gpus;
mod ledger;
mod likes;
mod links;
mod log_paths;
mod names;
mod nested;
mod node;
mod placement;
pub mod planted;
mod policy;
mod preemption;
mod promise;
mod ranks;
mod receipts;
mod recovery;
mod refusal;
mod refused_keys;
mod renewal;
mod request;
mod resources;
mod rules;
mod scope;
mod standing;
mod step;
mod tasks;
mod terms;
mod time;
mod transaction;
mod usage;
mod whole;
mod workflow;

pub use allocation::{
    Allocation, AllocationRecord, EndState, Exit, JobHold, Kind, Outcome, Phase, Run, State, Submission,
};
pub use bitset::BitSet;
pub use calendar::{Calendar, ClaimHold, DeviceHold, Devices, IsSpared, Need, Opening, Timeline};
pub use change::{Action, Change, Entry};
pub use clock::{ClockCount, ClockOffset, SLEW_RATIO};
pub use explanation::{Explanation, Obstacle, WaitFacts};
pub use fleet::{ClassId, FitError, Fleet, NodeClass};
pub use graph::{Graph, GraphRole, GraphVertex, InvalidGraph, InvalidVertex, Vertex, memory_mib};
pub use index_set::IndexSet;
pub use kept_gpus::{MILLI_PER_GPU, gpu_ms, max_milli_gpus_under_cap};
pub use ledger::{ClockState, Ledger, LedgerHeader, StoredLedger};
pub use links::{GpuLink, GpuLinks, InvalidGpuLink};
pub use log_paths::{LogPathContext, LogPaths};
pub use names::{
    AllocationId, Epoch, GpuType, GpuUuid, InvalidName, JobName, Label, Name, NameLengthError, NodeName, RequestKey,
    UserName, VertexPath,
};
pub use nested::{
    Branch, Constraint, Count, CountStep, InvalidConstraint, InvalidCount, InvalidNestedRequest, NestedRequest,
    TaskCount, TaskSpec, UseMode, kinds,
};
pub use node::{Core, Gpu, InvalidNode, Node, NodeCondition, NodeSpec, Strays, Topology};
pub use placement::{Binding, Claim, Claims, HeldGpu, Placement, Share, TaskGroup, Thread};
pub use policy::{
    Account, AllocationUnit, Bounds, Caps, CoreOrder, DefaultMemory, Entitlement, InvalidPolicy, InvalidPolicyValue,
    MatchPolicy, Partition, Policy, SharingPolicy, TooManyPartitions, UserRules,
};
pub use preemption::Victims;
pub use promise::{ExceptionCause, Move, MoveCause, Promise, PromiseException};
pub use ranks::natural_order;
pub use receipts::{IdempotencyRecord, KeyDigest};
pub use refusal::ApplyError;
pub use refused_keys::RefusedKey;
pub use renewal::{GpuSwap, Renewal};
pub use request::{InvalidRequest, Request, RequestSpec, Start, TimeLimit};
pub use resources::{
    Distribution, Gpus, InvalidResources, Memory, NodeCountSource, NodeRange, Resources, SocketOrder, TaskCapacity,
    TaskLayout,
};
pub use scope::Scope;
pub use standing::{Charge, Payer, QuotaUsage};
pub use step::{Step, StepShare};
pub use tasks::{Task, placed_tasks};
pub use terms::{
    Array, ArrayTask, Dependencies, Dependency, DependencyTarget, InvalidOptions, JobOptions, WarningSignal,
};
pub use time::{START_TOLERANCE, Span, Time, Window};
pub use transaction::{AllocationDiff, Applied, Transaction};
pub use usage::Usage;
pub use whole::InvalidPlacement;
pub use workflow::{ArrayProgress, DependencyResult, Readiness};

#[cfg(test)]
mod tests;
