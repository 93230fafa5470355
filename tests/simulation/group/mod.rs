//! The simulated controllers. `drivers` moves them.

mod controllers;
mod leader;
mod replica;

pub use controllers::{Group, Slot};
pub use leader::{Leader, Proposal, ReplyTo};
pub use replica::Replica;
