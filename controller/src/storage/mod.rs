//! RocksDB, holding the Raft log and the replicated tables behind one write-ahead log.
//!
//! One log means one order: whatever a crash keeps is a prefix of what was written. So only votes and log entries
//! are synced, and applied state is at worst applied again.

pub mod codec;
mod digests;
mod error;
mod folder;
pub mod image;
mod layout;
pub mod log;
mod log_cache;
mod opening;
mod options;
mod replica;
mod state_machine;
mod store;
mod syncer;
pub mod types;
mod vote_sync;

pub use error::{Damage, OpenError};
pub use folder::{RebuildCause, Withdrawal};
pub use layout::FORMAT;
pub use opening::CheckedFolder;
pub use replica::{Committed, Events, Replica};
pub use state_machine::StateMachine;
pub use store::TablesView;
pub use vote_sync::VoteSync;
