//! Copies a step's output from its nodes. If a stream breaks, it resumes from the last offset.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use berth_client::{Client, describe_status};
use berth_proto::v1;
use berth_proto::v1::output::Content;
use futures::future::try_join_all;
use tokio::time::sleep;
use tonic::{Status, Streaming};

use super::retry::{receive, retry_until_answered};
use super::sink::{Sink, StreamWriter};
use super::tracker::Tracker;
use crate::allocation::{has_ended, is_waiting};
use crate::failure::Result;
use crate::{call, terminal};

/// How long to wait for more output from a node once its job has been lost or cancelled.
const LOST_NODE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot read all of the output on {node}: {cause}")]
pub struct IncompleteOutputError {
    node: String,
    cause: String,
}

/// How the step ended on one node, if it has.
pub type StepEnd = Result<Option<v1::Ending>, IncompleteOutputError>;

/// Copies output from nodes to a sink. Its methods return `Err` if the output cannot be written here. A node that
/// cannot be read is reported in its [`StepEnd`] instead.
pub struct OutputRelay {
    client: Client,
    /// The request to send to each node, with `node` left empty.
    request: v1::LogsRequest,
    sink: Sink,
    /// The readers keep their offsets from one attempt to the next. A call does not name an attempt, so it may already
    /// have read from the later one.
    readers: BTreeMap<String, NodeReader>,
}

impl OutputRelay {
    pub fn new(client: &Client, request: v1::LogsRequest, sink: Sink) -> Self {
        Self { client: client.clone(), request, sink, readers: BTreeMap::new() }
    }

    /// Copies the output that exists now.
    pub async fn copy(&mut self, nodes: &[String], timeout: Duration) -> Result<Vec<StepEnd>> {
        self.copy_unless(nodes, || sleep(timeout)).await
    }

    /// Copies the output until the step has ended on every node.
    pub async fn follow_step(&mut self, nodes: &[String], tracker: &Tracker) -> Result<Vec<StepEnd>> {
        self.copy_unless(nodes, || wait_to_give_up(tracker)).await
    }

    /// Waits for a job to start and copies its output until it ends. If an attempt fails to launch, it follows the
    /// next.
    pub async fn follow_job(
        &mut self,
        nodes: impl Fn(&v1::Allocation) -> Vec<String>,
        tracker: &Tracker,
    ) -> Result<(v1::Allocation, Vec<StepEnd>)> {
        loop {
            let started = tracker.until_started().await?;
            if started.nodes.is_empty() {
                return Ok((started, Vec::new()));
            }
            // Whether this attempt has been given up, so that the job waits again or runs elsewhere.
            let is_superseded =
                |job: &v1::Allocation| job.attempt > started.attempt || job.nodes.is_empty() || is_waiting(job);
            let superseded = async {
                if !is_superseded(&tracker.until(is_superseded).await?) {
                    pending::<()>().await;
                }
                Result::<()>::Ok(())
            };
            let nodes = nodes(&started);
            let ends = tokio::select! {
                ends = self.follow_step(&nodes, tracker) => ends?,
                result = superseded => {
                    result?;
                    continue;
                }
            };
            let last = tracker.until(is_superseded).await?;
            if !is_superseded(&last) {
                return Ok((last, ends));
            }
        }
    }

    /// Copies from each node, and abandons one if `give_up` completes before that node's next piece arrives.
    async fn copy_unless<F: Future>(&mut self, nodes: &[String], give_up: impl Fn() -> F) -> Result<Vec<StepEnd>> {
        let mut earlier = std::mem::take(&mut self.readers);
        for node in nodes {
            let offset = earlier.remove(node).map_or(0, |reader| reader.request.offset);
            let request = v1::LogsRequest { node: node.clone(), offset, ..self.request.clone() };
            self.readers.insert(node.clone(), NodeReader::new(&self.client, request));
        }
        let sink = &self.sink;
        let readers = self.readers.values_mut();
        if self.request.follow {
            return try_join_all(readers.map(|reader| reader.copy(sink, &give_up))).await;
        }
        let mut ends = Vec::new();
        for reader in readers {
            ends.push(reader.copy(sink, &give_up).await?);
        }
        Ok(ends)
    }
}

/// Completes when it is no longer worth waiting for a node's output. That is never for a job that ran to its end. One
/// that was lost or cancelled may be on a node that never comes back.
async fn wait_to_give_up(tracker: &Tracker) {
    let final_state = tracker.until(has_ended).await.map(|allocation| allocation.state());
    match final_state {
        Ok(v1::State::NodeFail | v1::State::Cancelled) | Err(_) => sleep(LOST_NODE_TIMEOUT).await,
        Ok(_) => pending().await,
    }
}

struct NodeReader {
    client: Client,
    request: v1::LogsRequest,
    stream: Option<Streaming<v1::Output>>,
}

impl NodeReader {
    fn new(client: &Client, request: v1::LogsRequest) -> Self {
        Self { client: client.clone(), request, stream: None }
    }

    async fn copy<F: Future>(&mut self, sink: &Sink, give_up: impl Fn() -> F) -> Result<StepEnd> {
        let node = self.request.node.clone();
        let [mut stdout, mut stderr] = [false, true].map(|is_stderr| StreamWriter::new(sink.clone(), &node, is_stderr));
        let cause = loop {
            let output = tokio::select! {
                biased;
                output = self.next() => output,
                _ = give_up() => break "the node cannot be reached".to_owned(),
            };
            let v1::Output { offset, content } = match output {
                Ok(output) => output,
                Err(status) => break describe_status(&status),
            };
            if !matches!(content, Some(Content::End(_))) {
                self.request.offset = offset;
            }
            match content {
                Some(Content::Stdout(piece)) => stdout.write(piece).await?,
                Some(Content::Stderr(piece)) => stderr.write(piece).await?,
                Some(Content::Dropped(bytes)) => terminal::warn(format_args!("{node} no longer keeps {bytes} bytes")),
                Some(Content::End(end)) if !end.error.is_empty() => break end.error,
                Some(Content::End(end)) if end.ending.is_some() || !self.request.follow => return Ok(Ok(end.ending)),
                // The step has not ended, so the stream closes and is opened again.
                Some(Content::End(_)) | None => {}
            }
        };
        Ok(Err(IncompleteOutputError { node, cause }))
    }

    async fn next(&mut self) -> Result<v1::Output, Status> {
        let client = &self.client;
        let request = &self.request;
        let open = || async move { call!(client.allocations.logs(*request)) };
        loop {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => {
                    retry_until_answered(format!("the cluster and node {}, for the output", request.node), open).await?
                }
            };
            if let Some(output) = receive(client, &mut stream).await? {
                self.stream = Some(stream);
                return Ok(output);
            }
        }
    }
}
