//! The `call!` macro, and the API calls that several commands make.

use std::str::FromStr;

use berth_client::{CallError, Client, OLDER_CONTROLLER};
use berth_proto::{MAX_FILTER_NAMES, convert, v1};

use super::request_key::write_failure;
use crate::failure::{Failure, Result};
use crate::text::time;

/// Calls one method at whichever controller answers: `call!(client.allocations.get(request))`.
#[macro_export]
macro_rules! call {
    ($client:ident.$service:ident.$method:ident($request:expr)) => {{
        let request = &$request;
        let caller = &$client;
        $client.$service(move |mut stub| async move { stub.$method(caller.request(Clone::clone(request))).await }).await
    }};
}

const PAGE_SIZE: u32 = 2000;

pub async fn create(client: &Client, create: &v1::CreateRequest) -> Result<v1::Allocation> {
    call!(client.allocations.create(*create)).map_err(|error| {
        let times = create.request.as_ref().map(time_flags).unwrap_or_default();
        write_failure(error, &format!("{}{times}", create.key))
    })
}

/// Writes the request's times as flags with absolute values, because `now+2h` would mean another time in a retry.
fn time_flags(request: &v1::Request) -> String {
    let start = request.start.map(|start| match start {
        v1::request::Start::NotBefore(at) => ("begin", at),
        v1::request::Start::At(at) => ("at", at),
    });
    let end = if let Some(v1::request::Limit::Until(at)) = request.limit { Some(("until", at)) } else { None };
    start
        .into_iter()
        .chain(end)
        .filter_map(|(flag, at)| Some(format!(" --{flag} {}", time::rfc3339(Some(at))?)))
        .collect()
}

pub async fn get(client: &Client, id: u64, stale: bool) -> Result<v1::Allocation> {
    Ok(call!(client.allocations.get(v1::GetRequest { id, stale, ..Default::default() }))?)
}

/// Lists the allocations of every page. The result has the first page's revision, from which a watch misses nothing.
pub async fn list(client: &Client, request: v1::ListRequest) -> Result<v1::ListResponse, CallError> {
    let mut request = v1::ListRequest { page_size: PAGE_SIZE, ..request };
    let mut all = call!(client.allocations.list(request))?;
    request.page_token = std::mem::take(&mut all.next_page_token);
    while !request.page_token.is_empty() {
        let page = call!(client.allocations.list(request))?;
        all.allocations.extend(page.allocations);
        request.page_token = page.next_page_token;
    }
    Ok(all)
}

/// One of a filter's lists, which is left empty if the controller would refuse it. An older controller ignores such a
/// list too, so the caller must also filter what it gets.
pub fn filter_list<N: FromStr>(names: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let names = convert::to_strings(names.into_iter().take(MAX_FILTER_NAMES + 1));
    let is_accepted = names.len() <= MAX_FILTER_NAMES && names.iter().all(|name| name.parse::<N>().is_ok());
    if is_accepted { names } else { Vec::new() }
}

pub async fn list_nodes(client: &Client, stale: bool) -> Result<Vec<v1::Node>, CallError> {
    list_named_nodes(client, stale, Vec::new()).await
}

/// With no names, or from an older controller, it lists every node.
async fn list_named_nodes(client: &Client, stale: bool, names: Vec<String>) -> Result<Vec<v1::Node>, CallError> {
    let mut request = v1::ListNodesRequest { page_size: PAGE_SIZE, page_token: String::new(), stale, names };
    let mut nodes = Vec::new();
    loop {
        let page = call!(client.fleet.list_nodes(request))?;
        nodes.extend(page.nodes);
        if page.next_page_token.is_empty() {
            return Ok(nodes);
        }
        request.page_token = page.next_page_token;
    }
}

/// Like [`list_nodes`], for a command that shows which GPUs are free. It may list more than those in `names`.
pub async fn list_nodes_with_gpu_states(client: &Client, stale: bool, names: Vec<String>) -> Result<Vec<v1::Node>> {
    let nodes = list_named_nodes(client, stale, names).await?;
    if nodes.iter().flat_map(|node| &node.gpus).any(|gpu| gpu.state() == v1::gpu_status::State::Unspecified) {
        return Err(Failure::failed(OLDER_CONTROLLER));
    }
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    use berth_ledger::{RequestSpec, Start, Time, TimeLimit};

    use super::*;

    #[test]
    fn an_unknown_outcome_gives_the_key_and_the_times_to_retry_with() {
        let start = Start::At(Time::from_millis(1500));
        let limit = TimeLimit::Until(Time::from_millis(60_000));
        let flags = time_flags(&(&RequestSpec { start, limit, ..RequestSpec::default() }).into());
        assert_eq!(flags, " --at 1970-01-01T00:00:01.5Z --until 1970-01-01T00:01:00Z");

        let failure = write_failure(CallError::Unanswered(vec![]), "k1");
        assert!(failure.status() == 3 && failure.message.ends_with("--key k1"), "{failure:?}");
    }
}
