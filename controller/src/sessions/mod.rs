//! The controllers' side of each agent's session: heartbeats come in, and orders go out.
//!
//! Any controller holds sessions, and works out their orders from its own committed state. It relays what its agents
//! report over one *link* to the leader, even if that is itself, and opens all of them again on each new link.
//!
//! [`core`] makes every decision, and has no clock, I/O, thread or lock. `runtime` drives it in a controller, and the
//! simulator drives it in tests.

pub mod core;
pub(crate) mod runtime;
