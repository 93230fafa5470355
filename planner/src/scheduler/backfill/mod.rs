//! Uses capacity that has come free: starts bookings early, moves them earlier, and serves the queue.
//!
//! `pass` has the order of the stages. `bookings` has the stages for booked work, and `lines` those for queued work.

mod bookings;
mod effort;
mod lines;
mod pass;

pub(super) use pass::Backfill;
