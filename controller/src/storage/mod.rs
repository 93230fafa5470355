//! RocksDB, holding the Raft log and the replicated tables behind one write-ahead log.
//!
//! One log means one order: whatever a crash keeps is a prefix of what was written. So only votes and log entries
//! are synced, and applied state is at worst applied again.

mod check_and_open;
pub mod codec;
mod column_families;
mod digests;
mod error;
mod folder;
pub mod image;
pub mod log;
mod log_cache;
mod options;
mod replica;
mod state_machine;
mod store;
mod syncer;
pub mod types;
mod vote_sync;

pub use check_and_open::CheckedFolder;
pub use column_families::FORMAT;
pub use error::{Damage, OpenError};
pub use folder::{RebuildCause, Withdrawal};
pub use replica::{Committed, Events, Replica};
pub use state_machine::StateMachine;
pub use store::TablesView;
pub use vote_sync::VoteSync;
