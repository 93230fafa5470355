//! The leader's view: the committed ledger plus its own pending entries.
//!
//! Every decision goes through [`LedgerView::decide`]. The view then brings up to date whatever follows from the ledger:
//! the queue, the index of running work, and the agenda of things to look at.

mod agenda;
mod dependents;
mod freed;
mod ledger_view;
mod movable;
mod records;
mod running;

pub(super) use agenda::Emptying;
pub(super) use freed::{Freed, widened};
pub(super) use ledger_view::LedgerView;
pub(super) use running::early_warning;
