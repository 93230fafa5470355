//! Keeps each node's entry in the ledger true to what its agent says, or to its silence.
//!
//! A node is *up* from its agent's first heartbeat (`heartbeats`), *silent* once those stop (`silent_nodes`), and *lost*
//! if they do not come back (`lost_nodes`).

mod clones;
mod describe;
mod heartbeats;
mod lost_nodes;
mod silent_nodes;

pub(super) use describe::update_node;
pub(super) use heartbeats::{apply_pending_reports, heartbeat, open_session};
pub(super) use silent_nodes::SilenceWatch;
