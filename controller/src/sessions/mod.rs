//! The leader's side of each agent's session.

pub mod core;
