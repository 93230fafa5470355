//! The allocation ledger: who holds which devices, and when.
//!
//! [`Ledger::apply`] is the only way to change it, and refuses whatever would break a guarantee.
//! This crate reads no clock and does no I/O.

mod allocation;
pub mod audit;
mod bitset;
mod calendar;
mod change;
mod claim_rules;
mod fleet;
mod graph;
mod ledger;
mod links;
mod log_paths;
mod names;
mod nested;
mod node;
mod placement;
pub mod planted;
mod policy;
mod ranks;
mod receipts;
mod refusal;
mod request;
mod resources;
mod rules;
mod tasks;
mod time;
mod transaction;
mod usage;
mod whole;

pub use allocation::{
    Allocation, AllocationRecord, Cause, Exception, Exit, Kind, Outcome, Phase, Promise, Run, State, Step, Submission,
    Verdict,
};
pub use bitset::BitSet;
pub use calendar::{Calendar, Claimed, Devices, Hold, Need, Opening, Timeline};
pub use change::{Action, Change, Entry};
pub use fleet::{Class, ClassId, Fleet, Unfit};
pub use graph::{BadGraph, Graph, Placed, Role, Vertex, memory_mib};
pub use ledger::{ClockState, Header, Ledger};
pub use links::{BadLink, GpuLinks, Link};
pub use log_paths::{LogPaths, Writer};
pub use names::{
    AllocationId, BadName, Epoch, GpuType, GpuUuid, JobName, Label, NodeName, RequestKey, UserName, VertexPath,
};
pub use nested::{Branch, Constraint, Count, Growth, Nested, TaskCount, TaskSpec, Tenure, kinds};
pub use node::{BadNode, Condition, Core, Gpu, Node, NodeSpec, Strays, Topology};
pub use placement::{Binding, Claim, Claims, HeldGpu, Placement, Share, TaskGroup, Thread};
pub use policy::{BadPolicy, CoreOrder, DefaultMemory, MatchPolicy, Policy, Unit};
pub use ranks::natural_order;
pub use receipts::{KEY_LIFETIME, Receipt};
pub use refusal::Refusal;
pub use request::{BadRequest, Limit, Request, Start, Wish};
pub use resources::{Distribution, Gpus, Memory, NodeRange, Resources, Seats, SocketOrder, TaskLayout};
pub use tasks::{Task, placed_tasks};
pub use time::{START_TOLERANCE, Span, Time, Window};
pub use transaction::{Applied, Revised, Transaction};
pub use usage::Usage;
pub use whole::NotWhole;

#[cfg(test)]
mod tests;
