//! The leader's side of each agent's session: heartbeats come in, and orders go out.
//!
//! [`core`] makes every decision, and has no clock, I/O, thread or lock. `runtime` drives it in a controller, and the
//! simulator drives it in tests.

pub mod core;
pub(crate) mod runtime;
