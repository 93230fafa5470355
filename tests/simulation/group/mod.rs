//! The simulated controllers. `drivers` moves them.

mod controllers;
mod holder;
mod leader;
mod replica;

pub use controllers::{Group, Slot};
pub use holder::{Holder, Link, News};
pub use leader::{Leader, Proposal, ReplyTo};
pub use replica::Replica;
