//! Preemption: which jobs must end early for a booking, and the changes that shorten their windows.

mod move_end;
mod shared_limit;
mod victims;

pub(crate) use move_end::{move_end, shorten_victims};
pub use shared_limit::Victims;
