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

pub use allocation::{Allocation, AllocationRecord, Exit, Held, Kind, Outcome, Phase, Run, State, Submission, Verdict};
pub use bitset::BitSet;
pub use calendar::{Calendar, Claimed, Devices, Hold, Need, Opening, Spares, Timeline};
pub use change::{Action, Change, Entry};
pub use clock::{ClockCount, ClockOffset, SLEW_RATIO};
pub use explanation::{Explanation, Obstacle, WaitFacts};
pub use fleet::{Class, ClassId, Fleet, Unfit};
pub use graph::{BadGraph, Graph, Placed, Role, Vertex, memory_mib};
pub use index_set::IndexSet;
pub use kept_gpus::{MILLI, gpu_ms, milli_gpus_under};
pub use ledger::{ClockState, Header, Ledger, Parts};
pub use links::{BadLink, GpuLinks, Link};
pub use log_paths::{LogPaths, Writer};
pub use names::{
    AllocationId, BadName, Epoch, GpuType, GpuUuid, JobName, Label, Name, NodeName, RequestKey, UserName, VertexPath,
};
pub use nested::{Branch, Constraint, Count, Growth, Nested, TaskCount, TaskSpec, Tenure, kinds};
pub use node::{BadNode, Condition, Core, Gpu, Node, NodeSpec, Strays, Topology};
pub use placement::{Binding, Claim, Claims, HeldGpu, Placement, Share, TaskGroup, Thread};
pub use policy::{
    Account, BadPolicy, Bounds, Caps, CoreOrder, DefaultMemory, Entitlement, MatchPolicy, Partition, Policy, Sharing,
    Unit, UserRules,
};
pub use preemption::Preempted;
pub use promise::{Cause, Exception, Move, MoveCause, Promise};
pub use ranks::natural_order;
pub use receipts::{KeyDigest, Receipt};
pub use refusal::Refusal;
pub use refused_keys::RefusedKey;
pub use renewal::{GpuSwap, Renewal};
pub use request::{BadRequest, Limit, Request, Start, Wish};
pub use resources::{Distribution, Gpus, Memory, NodeRange, Resources, Seats, SocketOrder, TaskLayout};
pub use scope::Scope;
pub use standing::{Charge, Payer, Standing};
pub use step::{Portion, Step};
pub use tasks::{Task, placed_tasks};
pub use terms::{Array, ArrayTask, Dependencies, Dependency, Target, Terms, Warning};
pub use time::{START_TOLERANCE, Span, Time, Window};
pub use transaction::{Applied, Revised, Transaction};
pub use usage::Usage;
pub use whole::NotWhole;
pub use workflow::{Fate, Progress, Readiness};

#[cfg(test)]
mod tests;
