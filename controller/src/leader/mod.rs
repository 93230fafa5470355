//! The leader: it turns commands into proposals, and answers each command once that is safe.
//!
//! [`core`] makes every decision, and has no clock, I/O, thread or lock. `runtime` drives it in a controller, and the
//! simulator drives it in tests.

pub mod core;
pub(crate) mod runtime;
