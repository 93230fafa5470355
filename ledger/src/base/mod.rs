//! Building blocks that know nothing of allocations: names, times, clocks, amounts and sets of numbers.

mod bitset;
mod clock;
mod gpu_amount;
mod id_map;
mod index_set;
mod names;
mod node_list;
mod request_key;
mod time;
mod usage_timeline;

pub use bitset::BitSet;
pub use clock::{ClockCount, ClockOffset, ClockState, SLEW_RATIO};
pub use gpu_amount::GpuAmount;
pub use id_map::IdMap;
pub use index_set::IndexSet;
pub(crate) use names::check_lengths;
pub use names::{
    AllocationId, Epoch, GpuType, GpuUuid, InvalidName, JobName, Label, Name, NameLengthError, NodeName, UserName,
    VertexPath,
};
pub use node_list::{InvalidNameRange, NameRange, NodeList, NodeSet};
pub use request_key::RequestKey;
pub use time::{START_TOLERANCE, Span, Time, Window};
pub(crate) use usage_timeline::UsageTimeline;
