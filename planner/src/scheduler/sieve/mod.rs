//! Finds the waiting requests that could use some room, without looking at those that could not.
//!
//! `needs` says the least that a request needs, and puts requests of a kind and size in one class. `tree` keeps a class
//! in order, and knows the least that any request in each part of it needs. If the room is too small for that, the whole
//! part is skipped. A request that passes may still not fit: only a search can tell.

mod needs;
mod tree;

pub(super) use needs::{Class, Needs, Spread};
pub(super) use tree::Sieves;
