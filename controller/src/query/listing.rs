//! The allocations that match a filter, in order of id, a page at a time.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId};
use berth_proto::convert::InvalidMessage;
use berth_proto::v1;
use prost::Message;
use tonic::Status;

use super::candidates::{Candidates, Step};
use super::filter::Filter;
use super::lookup::check_not_awaited;
use super::paging::{PAGE_BYTES, SEARCHES_PER_PAGE, page_size};
use super::reader::{ReadError, Reader};
use crate::state::Tables;

/// One page takes no more steps through the indexes than this, and so reads no more allocations.
const STEPS_PER_PAGE: usize = 10_000;

pub(super) struct Scan<'a> {
    pub filter: &'a Filter,
    pub first: AllocationId,
    pub include_ended: bool,
    pub max_steps: usize,
}

#[derive(Default)]
pub(super) struct ScanEnd {
    /// Where the next page begins. Empty after the last.
    pub next_page_token: String,
    /// The first id that the filter names and that is not known.
    first_missing: Option<AllocationId>,
}

pub(super) fn parse_page_token(token: &str) -> Result<AllocationId, InvalidMessage> {
    let first = if token.is_empty() { Ok(0) } else { token.parse() };
    first.map(AllocationId).map_err(|_| InvalidMessage::field("page_token", "it is not one that this call gave"))
}

impl<T: Tables> Reader<'_, T> {
    /// Gives `visit` each match, until it breaks. The next page begins with the one that it broke at.
    pub(super) fn scan(
        &self,
        Scan { filter, mut first, include_ended, max_steps }: Scan,
        mut visit: impl FnMut(Arc<Allocation>) -> ControlFlow<()>,
    ) -> io::Result<ScanEnd> {
        let mut candidates =
            Candidates::new(self.state, self.tables, filter, include_ended || filter.asks_for_ended())?;
        let mut end = ScanEnd::default();
        for _ in 0..max_steps {
            match candidates.step(first)? {
                Step::End => return Ok(end),
                Step::Skipped(to) => first = to,
                Step::Found(id) => {
                    first = id;
                    let found = self.state.find(self.tables, id)?;
                    end.first_missing = end.first_missing.or((found.is_none() && filter.names_id(id)).then_some(id));
                    if found.filter(|found| filter.matches(found)).is_some_and(|found| visit(found).is_break()) {
                        break;
                    }
                    let Some(next) = id.0.checked_add(1) else { return Ok(end) };
                    first = AllocationId(next);
                }
            }
        }
        Ok(ScanEnd { next_page_token: first.to_string(), ..end })
    }

    /// Fails if the filter names an allocation that a node may yet bring back after a restore.
    pub(super) fn check_complete(&self, end: &ScanEnd) -> Result<(), Status> {
        end.first_missing.map_or(Ok(()), |missing| check_not_awaited(self.ledger(), missing))
    }

    pub fn list(&self, request: v1::ListRequest) -> Result<v1::ListResponse, ReadError> {
        let first = parse_page_token(&request.page_token)?;
        let filter = Filter::new(request.filter.unwrap_or_default(), self.ledger())?;
        let scan = Scan { filter: &filter, first, include_ended: request.include_ended, max_steps: STEPS_PER_PAGE };
        let (size, mut allocations, mut bytes) = (page_size(request.page_size), Vec::new(), 0);
        let end = self.scan(scan, |allocation| {
            if allocations.len() == size || bytes > PAGE_BYTES || self.searches() >= SEARCHES_PER_PAGE {
                return ControlFlow::Break(());
            }
            bytes += allocations.push_mut(self.describe(&allocation)).encoded_len();
            ControlFlow::Continue(())
        })?;
        if !request.stale {
            self.check_complete(&end)?;
        }
        Ok(v1::ListResponse { allocations, next_page_token: end.next_page_token, revision: self.state.revision() })
    }
}
