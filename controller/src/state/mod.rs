//! The replicated state: the ledger in memory, and the rows that store it and its history. It does no I/O of its own.

mod apply;
mod codec;
mod digest;
mod effects;
mod history;
pub mod index;
mod keys;
mod migration;
pub mod notifications;
mod openings;
mod parts;
mod proposal;
pub mod registry;
mod replicated;
mod restore;
mod retention;
mod rows;
mod stored_work;
mod tables;

pub use effects::{Declined, Effects};
pub use keys::belongs_in_snapshot;
pub use openings::ReadersOpenings;
pub use proposal::{Decision, PackedProposal, Proposer};
pub use replicated::State;
pub use restore::{RestoreChanges, prepare_restore};
pub use tables::{MemoryTables, Row, RowChange, Tables};
