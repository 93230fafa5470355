//! Uses capacity that has come free: starts bookings early, moves them earlier, and serves the queue.
//!
//! `pass` has the order of the stages. `start_early` has the stages for booked work, and `serve_queue` those for queued work.
//! They search only for the `candidates` that the sieves give, which are those for which there may be `room`.

mod candidates;
mod failed_shapes;
mod pass;
mod room;
mod serve_queue;
mod start_early;

pub(super) use pass::Backfill;
