//! A command's connection to its cluster, and the calls that several commands make.

use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Address, CallError, Client, Credentials, Identity, members_from_metadata};
use berth_ledger::RequestKey;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::cluster_client::ClusterClient;
use clap::Args;
use tonic::Status;

use crate::args::Global;
use crate::client_file::{self, Access};
use crate::failure::{Failure, Result};
use crate::files;
use crate::known_members::KnownMembers;
use crate::render::time;

/// Calls one method at whichever controller answers: `call!(client.allocations.get(request))`.
macro_rules! call {
    ($client:ident.$service:ident.$method:ident($request:expr)) => {{
        let (request, caller) = (&$request, &$client);
        $client.$service(move |mut stub| async move { stub.$method(caller.request(Clone::clone(request))).await }).await
    }};
}
pub(crate) use call;

const PAGE_SIZE: u32 = 2000;

#[derive(Args)]
pub struct Key {
    /// Makes a retry safe: the same request with the same key takes effect once [default: a new one]
    #[arg(long = "key", id = "request_key", value_name = "KEY", help_heading = None)]
    given: Option<RequestKey>,
}

impl Key {
    pub fn or_fresh(self) -> String {
        self.given.map_or_else(fresh_key, |key| key.to_string())
    }
}

pub fn fresh_key() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Says how to retry a write whose outcome is unknown.
pub fn write_failure(error: CallError, key: &str) -> Failure {
    let advice = match &error {
        CallError::Unanswered(_) => {
            format!("it may have taken effect, and is safe to retry if you repeat the command with --key {key}")
        }
        CallError::Refused(status) if Reason::KeyReused.matches(status) => {
            "a retry needs the same flags, folder and environment, and a fixed time in place of one such as now+2h"
                .into()
        }
        CallError::Refused(_) => return error.into(),
    };
    Failure::from(error).advise(advice)
}

pub struct Session {
    pub client: Client,
    pub identity: Identity,
    /// The client file, if commands inside a job would not find it by themselves.
    pub file_for_jobs: Option<PathBuf>,
}

impl Session {
    pub fn open(global: &Global) -> Result<Self> {
        let access = client_file::open(global)?;
        let known = access.known_members();
        let Access { controllers, credentials, found } = access;
        let client = Client::new(&controllers, &credentials, global.timeout).with_reason(global.why.as_deref());
        let members = known.as_ref().map(KnownMembers::load).unwrap_or_default();
        let is_remembered = !members.is_empty();
        let client = client.following_members(members, move |members| {
            let mut named = controllers.iter();
            let is_as_named = members.len() == named.len() && named.all(|address| members.contains(address));
            if let Some(known) = known.as_ref().filter(|_| is_remembered || !is_as_named) {
                // A home that cannot be written must not fail the command.
                let _ = known.save(members);
            }
        });
        tokio::spawn(client.clone().keep_renewing());
        Ok(Self {
            client,
            identity: credentials.identity().clone(),
            file_for_jobs: (!found.is_usual).then(|| files::absolute(&found.path)).transpose()?,
        })
    }
}

/// Asks once, with no retry. A daemon may not ask for the status, but being told so proves the way, TLS and its standing.
///
/// Returns the group's addresses, if that controller is sure of them.
pub async fn probe(credentials: &Credentials, controller: &Address, timeout: Duration) -> Result<Vec<Address>, Status> {
    let mut stub = ClusterClient::new(credentials.channel(controller));
    match tokio::time::timeout(timeout, stub.status(v1::StatusRequest {})).await {
        Ok(Ok(answer)) => Ok(members_from_metadata(answer.metadata())),
        Ok(Err(status)) if Reason::NotAllowed.matches(&status) => Ok(members_from_metadata(status.metadata())),
        Ok(Err(status)) => Err(status),
        Err(_) => Err(Status::deadline_exceeded("no reply")),
    }
}

pub async fn create(client: &Client, create: &v1::CreateRequest) -> Result<v1::Allocation> {
    call!(client.allocations.create(*create)).map_err(|error| {
        let times = create.request.as_ref().map(time_flags).unwrap_or_default();
        write_failure(error, &format!("{}{times}", create.key))
    })
}

/// The request's times as flags, since `now+2h` would mean something else in a retry.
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
    Ok(call!(client.allocations.get(v1::GetRequest { id, stale, array_index: None }))?)
}

/// Every page, under the first page's revision.
pub async fn list(client: &Client, request: v1::ListRequest) -> Result<v1::ListResponse, CallError> {
    let mut all: Option<v1::ListResponse> = None;
    let append = |page: v1::ListResponse| {
        let all = all.get_or_insert_with(|| v1::ListResponse { revision: page.revision, ..Default::default() });
        all.allocations.extend(page.allocations);
    };
    each_page(client, request, append).await?;
    Ok(all.unwrap_or_default())
}

pub async fn each_page(
    client: &Client,
    request: v1::ListRequest,
    mut take: impl FnMut(v1::ListResponse),
) -> Result<(), CallError> {
    let mut request = v1::ListRequest { page_size: PAGE_SIZE, ..request };
    loop {
        let mut page = call!(client.allocations.list(request))?;
        request.page_token = std::mem::take(&mut page.next_page_token);
        take(page);
        if request.page_token.is_empty() {
            return Ok(());
        }
    }
}

pub async fn list_nodes(client: &Client, stale: bool) -> Result<Vec<v1::Node>, CallError> {
    let mut request = v1::ListNodesRequest { page_size: PAGE_SIZE, page_token: String::new(), stale };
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

#[cfg(test)]
mod tests {
    use berth_ledger::{RequestSpec, Start, Time, TimeLimit};

    use super::*;

    #[test]
    fn an_unknown_outcome_gives_the_key_and_the_times_to_retry_with() {
        let (start, limit) = (Start::At(Time::from_millis(1500)), TimeLimit::Until(Time::from_millis(60_000)));
        let flags = time_flags(&(&RequestSpec { start, limit, ..RequestSpec::default() }).into());
        assert_eq!(flags, " --at 1970-01-01T00:00:01.5Z --until 1970-01-01T00:01:00Z");

        let failure = write_failure(CallError::Unanswered(vec![]), "k1");
        assert!(failure.status() == 3 && failure.message.ends_with("--key k1"), "{failure:?}");
    }
}
