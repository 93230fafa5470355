//! The agent's connection to the leader.

pub mod connector;
