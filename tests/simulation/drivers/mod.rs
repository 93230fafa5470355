//! What stands in for threads, timers, Raft and the network around the product's pure cores.
//!
//! Nothing here decides anything that the product decides. Each driver feeds a core, and does what it asks.

mod agents;
mod calls;
mod elections;
mod leader;
mod links;
mod log;
mod network;
mod restore;
mod sessions;
