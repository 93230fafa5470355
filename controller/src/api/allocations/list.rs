//! Get and List, which any replica answers from its own copy.

use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Explanation, Ledger};
use berth_planner::{PlanContext, explain};
use berth_proto::convert::InvalidMessage;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use prost::Message;
use tonic::Status;

use crate::api::{Service, page_size};
use crate::query::filter::Filter;
use crate::query::times;
use crate::state::{State, Tables};

/// One page looks at no more allocations than this, since `apply` waits for it.
const MAX_SCANNED_PER_PAGE: usize = 10_000;
/// Leaves room under the 4 MiB that stock clients accept.
pub const PAGE_BYTES: usize = 2 << 20;

pub fn describe_with(site: PlanContext, allocation: &Allocation, explanation: Explanation) -> v1::Allocation {
    let wire = v1::Allocation::describe(allocation, site.fleet, explanation);
    times::allocation_in_utc(site.ledger.header(), allocation, wire)
}

pub fn describe(ledger: &Ledger, allocation: &Allocation) -> v1::Allocation {
    let site = PlanContext::of(ledger, ledger.header().time);
    describe_with(site, allocation, explain(site, allocation))
}

/// After a restore, a node may yet bring back an allocation that the backup lacks.
fn check_not_awaited(ledger: &Ledger, missing: AllocationId) -> Result<(), Status> {
    if ledger.header().restored {
        return Err(Status::unavailable("a backup is being restored"));
    }
    let may_have_existed = missing < ledger.header().next_id;
    match ledger.fleet().nodes().find(|node| may_have_existed && node.condition.is_awaited_after_restore()) {
        None => Ok(()),
        Some(node) => Err(Status::unavailable(format!(
            "the restored backup has no allocation {missing}, and node {} has yet to say what it runs",
            node.spec.name
        ))),
    }
}

fn find(state: &State, tables: &impl Tables, id: AllocationId) -> io::Result<Result<Arc<Allocation>, Status>> {
    let not_found = || Reason::NotFound.status(format!("there is no allocation {id}; `berth list --all` lists them"));
    Ok(state.find(tables, id)?.ok_or_else(|| check_not_awaited(&state.ledger, id).err().unwrap_or_else(not_found)))
}

impl Service {
    pub async fn catch_up_unless(&self, stale: bool) -> Result<(), Status> {
        match (stale, self.controller.address_of(self.controller.id)) {
            (true, Some(_)) if !self.controller.is_removed() => Ok(()),
            _ => self.controller.catch_up().await,
        }
    }

    pub async fn find(&self, id: AllocationId) -> Result<Arc<Allocation>, Status> {
        self.controller.read(move |committed, tables| find(&committed.state, tables, id)).await?
    }

    /// Call it before a write that names `id`, since a refusal would stand for every retry.
    pub async fn check_not_awaited(&self, id: AllocationId) -> Result<(), Status> {
        match self.find(id).await {
            Err(status) if !Reason::NotFound.matches(&status) => Err(status),
            _ => Ok(()),
        }
    }

    pub async fn get_described(&self, id: AllocationId) -> Result<v1::Allocation, Status> {
        let found = self.controller.read(move |committed, tables| {
            Ok(find(&committed.state, tables, id)?.map(|allocation| describe(&committed.state.ledger, &allocation)))
        });
        found.await?
    }

    /// A task that has not left its array is described as the array.
    pub async fn get_described_task(&self, id: AllocationId, index: Option<u32>) -> Result<v1::Allocation, Status> {
        let Some(index) = index else { return self.get_described(id).await };
        let found = self.controller.read(move |committed, tables| {
            let found = find(&committed.state, tables, tables.task(id, index)?.unwrap_or(id))?;
            Ok(found.map(|found| (describe(&committed.state.ledger, &found), found)))
        });
        let (mut described, found) = found.await??;
        if found.id == id {
            let task = found.request().options.array.as_ref().and_then(|array| array.task(id, index));
            let task = task.ok_or_else(|| Reason::NotFound.status(format!("allocation {id} has no task {index}")))?;
            (described.kind, described.progress) = (v1::Kind::Job.into(), None);
            described
                .request
                .iter_mut()
                .flat_map(|request| &mut request.terms)
                .for_each(|terms| (terms.task, terms.array) = (Some(task.into()), None));
        }
        Ok(described)
    }

    pub async fn parse_filter(&self, wire: Option<v1::Filter>) -> Result<Filter, Status> {
        let filter = self.controller.read(|committed, _| {
            let (ledger, mut wire) = (&committed.state.ledger, wire.unwrap_or_default());
            times::filter_to_ledger(ledger.header(), &mut wire);
            Ok(Filter::new(wire, ledger.fleet()))
        });
        filter.await?
    }

    pub async fn list_page(&self, request: v1::ListRequest) -> Result<v1::ListResponse, Status> {
        let first = match request.page_token.as_str() {
            "" => AllocationId(0),
            token => AllocationId(
                token.parse().map_err(|_| InvalidMessage::field("page_token", "it is not one that List gave"))?,
            ),
        };
        self.catch_up_unless(request.stale).await?;
        let filter = self.parse_filter(request.filter).await?;
        // Tasks have later ids than their array.
        let first = filter.array.map_or(first, |array| array.max(first));
        let (size, with_ended) = (page_size(request.page_size), request.include_ended || filter.asks_for_ended());
        let page = self.controller.read(move |committed, tables| {
            let state = &committed.state;
            if !filter.ids.is_empty() {
                let mut missing = None;
                let found = filter.ids.range(first..).filter_map(|&id| {
                    let found = state.find(tables, id).transpose();
                    missing = missing.or(found.is_none().then_some(id));
                    found
                });
                let page = fill_page(state, found, &filter, size)?;
                let missing = missing.filter(|_| !request.stale);
                return Ok(missing.map_or(Ok(()), |id| check_not_awaited(&state.ledger, id)).map(|()| page));
            }
            let ended = with_ended.then(|| tables.ended_from(first)).into_iter().flatten();
            fill_page(state, merge_by_id(state.ledger.allocations_from(first), ended), &filter, size).map(Ok)
        });
        page.await?
    }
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
    for (looks, allocation) in allocations.enumerate() {
        let allocation = allocation?;
        if looks == MAX_SCANNED_PER_PAGE || page.allocations.len() == size || bytes > PAGE_BYTES {
            page.next_page_token = allocation.id.to_string();
            break;
        }
        if filter.matches(&allocation) {
            bytes += page.allocations.push_mut(describe(&state.ledger, &allocation)).encoded_len();
        }
    }
    Ok(page)
}
