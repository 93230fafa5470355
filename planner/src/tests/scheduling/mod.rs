//! When things run, and who goes first.

mod kept_from_others;
mod preemption;
mod sharing;
mod timing;
