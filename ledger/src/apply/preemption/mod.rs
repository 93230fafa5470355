//! Preemption: which jobs must end early for a booking, and the changes that shorten their windows.

mod format_1;
mod move_end;
mod shared_limit;
mod victims;

pub(crate) use format_1::shorten_implied_victims;
pub(crate) use move_end::move_end;
pub use shared_limit::Victims;
