//! The lock files that give each GPU one holder at a time, across all agents of a host.

pub mod folder;
