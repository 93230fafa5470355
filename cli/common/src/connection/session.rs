//! A command's connection to its cluster.

use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Address, Client, Credentials, Identity, members_from_metadata};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::cluster_client::ClusterClient;
use tonic::Status;

use super::client_file::{self, ClusterAccess};
use crate::failure::Result;
use crate::files;
use crate::global_flags::GlobalFlags;

pub struct Session {
    pub client: Client,
    pub identity: Identity,
    /// The client file's path, if commands inside a job would not find it without being told.
    pub client_file_for_jobs: Option<PathBuf>,
}

impl Session {
    pub fn open(global: &GlobalFlags) -> Result<Self> {
        let access = client_file::open(global)?;
        let known = access.known_members();
        let members = access.learnt_members();
        let ClusterAccess { controllers, credentials, location } = access;
        let client = Client::new(&controllers, &credentials, global.timeout).with_reason(global.why.as_deref());
        let is_remembered = !members.is_empty();
        let client = client.following_members(members, move |members| {
            let is_as_named =
                members.len() == controllers.len() && controllers.iter().all(|address| members.contains(address));
            // Nothing needs saving for as long as the client file has always named the right members.
            if let Some(known) = known.as_ref().filter(|_| is_remembered || !is_as_named) {
                // A home folder that cannot be written to must not fail the command.
                let _ = known.save(members);
            }
        });
        tokio::spawn(client.clone().keep_renewing());
        Ok(Self {
            client,
            identity: credentials.identity().clone(),
            client_file_for_jobs: (!location.is_default).then(|| files::absolute(&location.path)).transpose()?,
        })
    }
}

/// Checks once, with no retry, that a controller can be reached. A daemon is not allowed to ask for the status, but
/// that refusal still proves that the network, TLS and its certificate all work.
///
/// Returns the members' addresses, if that controller is sure of them.
pub async fn probe(credentials: &Credentials, controller: &Address, timeout: Duration) -> Result<Vec<Address>, Status> {
    let mut stub = ClusterClient::new(credentials.channel(controller));
    match tokio::time::timeout(timeout, stub.status(v1::StatusRequest {})).await {
        Ok(Ok(answer)) => Ok(members_from_metadata(answer.metadata())),
        Ok(Err(status)) if Reason::NotAllowed.matches(&status) => Ok(members_from_metadata(status.metadata())),
        Ok(Err(status)) => Err(status),
        Err(_) => Err(Status::deadline_exceeded("no reply")),
    }
}
