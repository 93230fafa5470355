//! Update and Extend, which change what an allocation asks for.

use std::time::Duration;

use berth_ledger::{AllocationId, Span};
use berth_planner::{NewEnd, WriteContext};
use berth_proto::convert::{InvalidMessage, optional_name, required, span, time};
use berth_proto::v1;
use tonic::Status;

use super::dependencies::dependency_targets;
use crate::api::service::{LeaderCall, Service, unexpected_outcome};
use crate::leader::core::{Outcome, UserCommand};
use crate::query::times;

/// How long one call waits for the nodes to store a new end, and how often it looks.
const NODES_TIMEOUT: Duration = Duration::from_secs(3);
const NODES_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The policy bounds most extensions, but not those of a maintenance window.
const MAX_EXTENSION: Span = Span::from_days(365_250);

impl Service {
    pub async fn update_here(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        mut patch: v1::UpdateRequest,
    ) -> Result<v1::Allocation, Status> {
        leader.to_ledger_time(times::of_request(&mut patch.changes));
        self.resolve_delayed_task_ids(&mut patch.changes).await?;
        let (id, name) = (AllocationId(patch.id), optional_name("name", &patch.name)?);
        let update =
            |ended| UserCommand::Update { write: write.clone(), id, patch: patch.clone(), name: name.clone(), ended };
        self.execute_with_dependencies(leader, dependency_targets(&patch.changes), update).await?;
        self.get_described(id).await
    }

    /// Returns only once every node has stored the new end, since each enforces the end that it knows.
    pub async fn extend_here(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        mut request: v1::ExtendRequest,
    ) -> Result<v1::Allocation, Status> {
        leader.to_ledger_time(&mut request.until);
        let id = AllocationId(request.id);
        let end = match (request.until, request.by) {
            (until, None) => NewEnd::At(time("until", required("until", until)?)?),
            (None, Some(by)) => match span("by", by)? {
                by if by > MAX_EXTENSION => return Err(InvalidMessage::field("by", "it is over 1,000 years").into()),
                by => NewEnd::LaterBy(by),
            },
            (Some(_), Some(_)) => return Err(InvalidMessage::field("by", "give it or `until`, not both").into()),
        };
        leader.commit(UserCommand::Extend { write, id, end }).await?;
        let deadline = tokio::time::Instant::now() + NODES_TIMEOUT;
        loop {
            let Outcome::NodesWithoutDeadline(nodes) =
                leader.commit(UserCommand::FindNodesWithoutDeadline { id }).await?
            else {
                return Err(unexpected_outcome());
            };
            match nodes.first() {
                None => return self.get_described(id).await,
                Some(node) if tokio::time::Instant::now() >= deadline => {
                    return Err(Status::unavailable(format!(
                        "the longer window is booked, but node {node} has not stored it yet"
                    )));
                }
                Some(_) => tokio::time::sleep(NODES_POLL_INTERVAL).await,
            }
        }
    }
}
