//! The indexes that let a narrow question cost little: of live allocations in memory, and of ended ones in the tables.
//!
//! An index only proposes ids. Whoever reads one checks each allocation against the whole question.

pub mod ended;
mod live;
mod terms;

pub use live::LiveIndex;
pub use terms::Term;
