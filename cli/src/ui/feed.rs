//! The cluster as the page sees it: a stream of JSON lines, first all that there is and then what changes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use berth_cli_common::allocation;
use berth_cli_common::connection::calls;
use berth_cli_common::follow::ResumingWatch;
use berth_cli_common::text::time::{rfc3339, seconds};
use berth_cli_common::text::{enum_name, non_empty};
use berth_client::{CallError, Client};
use berth_proto::v1;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;

use super::actions::{self, Answer, Shared};
use crate::output::Report;
use crate::output::fleet::Nodes;

/// Lines are kept short, so that the page never drops a frame while it parses one.
const ALLOCATIONS_PER_LINE: usize = 500;
const NODES_PER_LINE: usize = 50;
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Nodes cannot be watched, so they are polled. A larger fleet is polled less often.
const POLL_INTERVAL_PER_NODE: Duration = Duration::from_millis(5);

struct Feed {
    client: Client,
    lines: mpsc::Sender<String>,
}

pub async fn follow(State(session): Shared) -> impl IntoResponse {
    let (lines, stream) = mpsc::channel(4);
    let feed = Feed { client: session.client.clone(), lines };
    let identity = &session.identity;
    feed.send(json!({"type": "hello", "user": identity.name, "role": identity.role.as_str()})).await;
    tokio::spawn(async move {
        tokio::select! {
            () = feed.lines.closed() => {}
            _ = async { tokio::join!(feed.controllers(), feed.nodes(), feed.allocations()) } => {}
        }
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(ReceiverStream::new(stream).map(Ok::<_, Infallible>)))
}

impl Feed {
    async fn send(&self, message: Value) {
        self.lines.send(format!("{message}\n")).await.ok();
    }

    /// Says why one part of the feed is behind, or that it no longer is.
    async fn report(&self, part: &str, error: Option<&CallError>) {
        self.send(json!({"type": "trouble", "part": part, "message": error.map(CallError::to_string)})).await;
    }

    async fn controllers(&self) {
        loop {
            let status = actions::status(&self.client).await;
            self.report("controllers", status.as_ref().err()).await;
            if let Ok(status) = status {
                self.send(json!({"type": "cluster", "status": status.json()})).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn nodes(&self) {
        let mut sent = BTreeMap::new();
        loop {
            let listed = calls::list_nodes(&self.client, false).await;
            self.report("nodes", listed.as_ref().err()).await;
            if let Ok(nodes) = listed {
                let name = |node: &v1::Node| node.hardware.as_ref().map(|hardware| hardware.name.clone());
                // Each listed node is taken out of `sent`, which leaves those that are gone.
                let changed =
                    Vec::from_iter(nodes.iter().filter(|node| sent.remove(&name(node)).as_ref() != Some(*node)));
                for chunk in changed.chunks(NODES_PER_LINE) {
                    let chunk = Nodes(chunk.iter().copied().cloned().collect());
                    self.send(json!({"type": "nodes", "nodes": chunk.json()})).await;
                }
                self.send(json!({"type": "nodes_listed", "gone": Vec::from_iter(sent.into_keys())})).await;
                sent = nodes.into_iter().map(|node| (name(&node), node)).collect();
            }
            sleep(POLL_INTERVAL + POLL_INTERVAL_PER_NODE * sent.len() as u32).await;
        }
    }

    async fn allocations(&self) {
        loop {
            let Err(error) = self.list_and_watch().await;
            self.report("allocations", Some(&error)).await;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The watch resumes by itself on any controller. It fails only once it is too far behind, or is refused.
    async fn list_and_watch(&self) -> Result<Infallible, CallError> {
        let listed = calls::list(&self.client, v1::ListRequest::default()).await?;
        self.report("allocations", None).await;
        self.send(json!({"type": "listing"})).await;
        for chunk in listed.allocations.chunks(ALLOCATIONS_PER_LINE) {
            self.send_allocations(chunk).await;
        }
        self.send(json!({"type": "listed"})).await;
        drop(listed.allocations);
        let changes = ResumingWatch::new(&self.client, v1::Filter::default(), Some(listed.revision));
        let events = stream::unfold(changes, |mut changes| async { Some((changes.next().await, changes)) });
        let mut batches = pin!(events.ready_chunks(ALLOCATIONS_PER_LINE));
        loop {
            let events: Result<Vec<_>, _> = batches.next().await.into_iter().flatten().collect();
            let changed = events.map_err(CallError::Refused)?.into_iter().filter_map(|event| event.allocation);
            self.send_allocations(&Vec::from_iter(changed)).await;
        }
    }

    async fn send_allocations(&self, allocations: &[v1::Allocation]) {
        if !allocations.is_empty() {
            self.send(
                json!({"type": "allocations", "allocations": Value::from_iter(allocations.iter().map(brief_json))}),
            )
            .await;
        }
    }
}

/// The few fields of an allocation that the timeline and the queue need.
fn brief_json(allocation: &v1::Allocation) -> Value {
    json!({
        "id": allocation.id,
        "version": allocation.version,
        "kind": enum_name(allocation.kind().as_str_name()),
        "state": enum_name(allocation.state().as_str_name()),
        "user": allocation.user,
        "name": allocation.name,
        "time_limit_s": seconds(allocation.time_limit),
        "start": rfc3339(allocation.start),
        "end": rfc3339(allocation.end),
        "reason": non_empty(&allocation.reason),
        "parent": allocation::job_options(allocation).within,
        "nodes": Vec::from_iter(allocation.nodes.iter().map(|share| &share.name)),
        "gpus": Vec::from_iter(allocation.nodes.iter().flat_map(|share| &share.gpus).map(|gpu| &gpu.uuid)),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeRange {
    from: String,
    to: String,
}

/// The ended allocations that held devices during a range of time.
pub async fn history(State(session): Shared, Json(TimeRange { from, to }): Json<TimeRange>) -> Answer {
    let from = Some(actions::parse_timestamp("from", &from)?);
    let to = Some(actions::parse_timestamp("to", &to)?);
    let states = (v1::State::Completed as i32..=v1::State::NodeFail as i32).collect();
    let filter = Some(v1::Filter { from, to, states, ..Default::default() });
    let ended = calls::list(&session.client, v1::ListRequest { filter, ..Default::default() }).await?;
    Ok(Json(ended.allocations.iter().map(brief_json).collect()))
}
