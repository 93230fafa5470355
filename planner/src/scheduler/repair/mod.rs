//! Moves bookings that cannot stay as they are, after an outage, a late handover or a loss of hardware alike.
//!
//! `bookings` finds the ones that need it, and `rebook` places each again. `gpu_swaps` replaces a running reservation's
//! faulty GPUs. `make_room` moves bookings aside for a request that needs their very devices.

mod bookings;
mod gpu_swaps;
pub(super) mod make_room;
mod rebook;

pub(super) use bookings::{Repaired, Repairs, bookings_on, move_off_if_unfit, repair_booking};
pub(super) use gpu_swaps::swap_faulty_gpus;
pub(super) use rebook::{Urgency, place_again, place_jobs_inside, unbook_with_jobs_inside};
