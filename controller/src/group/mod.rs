//! This controller as a member of its Raft group.

pub mod controller;
pub mod digest_vote;
pub mod handover;
pub mod leader_probe;
pub mod reads;
pub mod registry_editor;
pub mod renewal;
pub mod upgrade;
