//! The rules for sharing the fleet among users and accounts.
//!
//! A *cap* belongs to one user or account, and is never passed. A *bound* is the same for everybody, and keeps the
//! calendar short and open to newcomers. These functions only judge: admission and the scheduler act on what they say.

mod access;
mod fair_share;
mod gpu_caps;
mod limits;
mod reserved_time;
mod violation;

pub(crate) use access::{Access, Denied, denied_access, may_enter};
pub(crate) use fair_share::{Owner, Precedence, rank};
pub(crate) use gpu_caps::GpuCaps;
pub(crate) use limits::{
    HOUR_MS, booking_count_violation, booking_violation, gpu_cap_violation, gpu_hours_bound_violation,
    gpu_hours_cap_violation, has_hours_ahead, is_overdrawn, waiting_jobs_violation,
};
pub(crate) use reserved_time::reserved_time_violation;
pub use violation::LimitViolation;
