//! One instant of the replicated state, as a caller's question is answered from it.

use std::cell::{Cell, OnceCell};
use std::io;

use berth_ledger::{Allocation, Ledger};
use berth_planner::{PlanContext, explain};
use berth_proto::convert::InvalidMessage;
use berth_proto::v1;
use tonic::Status;

use super::allocation::{describe_with, describe_without_search};
use crate::state::{ReadersOpenings, State};

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Status),
}

impl From<InvalidMessage> for ReadError {
    fn from(invalid: InvalidMessage) -> Self {
        Self::Refused(invalid.into())
    }
}

pub struct Reader<'a, T> {
    pub state: &'a State,
    pub tables: &'a T,
    openings: &'a ReadersOpenings,
    searchable: OnceCell<Ledger>,
    searches: Cell<usize>,
}

impl<'a, T> Reader<'a, T> {
    pub fn new(state: &'a State, tables: &'a T, openings: &'a ReadersOpenings) -> Self {
        Self { state, tables, openings, searchable: OnceCell::new(), searches: Cell::new(0) }
    }

    pub fn ledger(&self) -> &'a Ledger {
        &self.state.ledger
    }

    pub fn describe(&self, allocation: &Allocation) -> v1::Allocation {
        describe_without_search(self.ledger(), allocation).unwrap_or_else(|| {
            self.searches.update(|searches| searches + 1);
            let ledger = self.searchable.get_or_init(|| self.openings.added_to(self.ledger()));
            let explanation = explain(PlanContext::of(ledger, ledger.header().time), allocation);
            describe_with(ledger, allocation, explanation)
        })
    }

    /// How many of its descriptions have needed a search of the calendar.
    pub fn searches(&self) -> usize {
        self.searches.get()
    }
}

impl<T> Drop for Reader<'_, T> {
    fn drop(&mut self) {
        self.searchable.get().into_iter().for_each(|searched| self.openings.keep(searched));
    }
}
