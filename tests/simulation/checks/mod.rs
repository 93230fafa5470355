//! The checks. They read committed records and what really happens on the nodes, and use none of the ledger's rules.

mod admission;
mod bookings;
mod budget;
mod checker;
mod commits;
mod disruption;
mod endings;
mod history;
mod launches;
mod lost_nodes;
mod promises;
mod restores;
mod sharing;
mod time;
mod violation;
mod writes;

pub use checker::Checker;
pub use history::AtBackup;
pub use violation::Violation;
