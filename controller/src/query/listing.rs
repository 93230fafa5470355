//! One page of the allocations that match a filter, in order of id.

use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId};
use berth_proto::v1;
use prost::Message;
use tonic::Status;

use super::allocation::describe_allocation;
use super::filter::Filter;
use super::lookup::check_not_awaited;
use super::paging::PAGE_BYTES;
use crate::state::{State, Tables};

/// One page looks at no more allocations than this, since it holds up `apply`.
const MAX_SCANNED_PER_PAGE: usize = 10_000;

pub struct PageRequest {
    pub filter: Filter,
    pub first: AllocationId,
    pub size: usize,
    pub include_ended: bool,
    /// The caller accepts an answer that is out of date.
    pub stale: bool,
}

pub fn list_allocations(
    state: &State,
    tables: &impl Tables,
    request: PageRequest,
) -> io::Result<Result<v1::ListResponse, Status>> {
    let PageRequest { filter, first, size, include_ended, stale } = request;
    // Tasks have later ids than their array.
    let first = filter.array.map_or(first, |array| array.max(first));
    if filter.ids.is_empty() {
        let with_ended = include_ended || filter.asks_for_ended();
        let ended = with_ended.then(|| tables.ended_from(first)).into_iter().flatten();
        return fill_page(state, merge_by_id(state.ledger.allocations_from(first), ended), &filter, size).map(Ok);
    }
    let mut first_missing = None;
    let named = filter.ids.range(first..).filter_map(|&id| {
        let found = state.find(tables, id).transpose();
        if found.is_none() {
            first_missing.get_or_insert(id);
        }
        found
    });
    let page = fill_page(state, named, &filter, size)?;
    Ok(match first_missing {
        Some(missing) if !stale => check_not_awaited(&state.ledger, missing).map(|()| page),
        _ => Ok(page),
    })
}

fn merge_by_id<'a>(
    live: impl Iterator<Item = &'a Arc<Allocation>>,
    ended: impl Iterator<Item = io::Result<Allocation>>,
) -> impl Iterator<Item = io::Result<Arc<Allocation>>> {
    let (mut live, mut ended) = (live.peekable(), ended.peekable());
    std::iter::from_fn(move || {
        let next_live = live.peek().map(|allocation| allocation.id);
        let earlier =
            ended.next_if(|ended| ended.as_ref().map_or(true, |ended| next_live.is_none_or(|id| ended.id < id)));
        earlier.map(|ended| ended.map(Arc::new)).or_else(|| live.next().cloned().map(Ok))
    })
}

fn fill_page(
    state: &State,
    allocations: impl Iterator<Item = io::Result<Arc<Allocation>>>,
    filter: &Filter,
    size: usize,
) -> io::Result<v1::ListResponse> {
    let mut page = v1::ListResponse { revision: state.revision(), ..Default::default() };
    let mut bytes = 0;
    for (scanned, allocation) in allocations.enumerate() {
        let allocation = allocation?;
        if scanned == MAX_SCANNED_PER_PAGE || page.allocations.len() == size || bytes > PAGE_BYTES {
            page.next_page_token = allocation.id.to_string();
            break;
        }
        if filter.matches(&allocation) {
            bytes += page.allocations.push_mut(describe_allocation(&state.ledger, &allocation)).encoded_len();
        }
    }
    Ok(page)
}
