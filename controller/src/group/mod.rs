//! This controller as a member of its Raft group: what it knows of the others, and what it does together with them.

mod controller;
mod digest_vote;
mod handover;
pub mod leader_probe;
mod polling;
mod read_batcher;
mod reads;
mod registry_editor;
pub mod renewal;
pub mod upgrade;

pub use controller::{Controller, OtherLeader, blocking};
