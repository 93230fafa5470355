//! Tables that make lookups fast: of live allocations, of usage against quotas, and of request keys.

mod allocations;
mod dependents;
mod idempotency;
mod interner;
mod kept_gpus;
mod pinned;
mod quota_usage;
mod refused_keys;

pub(crate) use allocations::{FIRST, Indexes, LAST, name_hash};
pub use dependents::Awaited;
pub(crate) use idempotency::IdempotencyRecords;
pub(crate) use interner::Interner;
pub(crate) use kept_gpus::GpuUse;
pub use kept_gpus::{GpuTimeline, KeptGpus};
pub use pinned::Pinned;
pub use quota_usage::QuotaUsage;
pub(crate) use refused_keys::RefusedKeys;
