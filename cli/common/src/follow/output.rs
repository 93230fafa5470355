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

/// How long a node may stay quiet once its job has been lost or cancelled.
const LOST_NODE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot read all of the output on {node}: {cause}")]
pub struct IncompleteOutputError {
    node: String,
    cause: String,
}

/// How the step ended on one node, if it has.
pub type StepEnd = Result<Option<v1::Ending>, IncompleteOutputError>;

/// An `Err` from its methods means that the output cannot be written here.
pub struct OutputRelay {
    client: Client,
    /// Without a node.
    request: v1::LogsRequest,
    sink: Sink,
    /// Kept from one attempt to the next: a call names no attempt, so it may have reached the later one already.
    readers: BTreeMap<String, NodeReader>,
}

impl OutputRelay {
    pub fn new(client: &Client, request: v1::LogsRequest, sink: Sink) -> Self {
        Self { client: client.clone(), request, sink, readers: BTreeMap::new() }
    }

    /// What there is now.
    pub async fn copy(&mut self, nodes: &[String], timeout: Duration) -> Result<Vec<StepEnd>> {
        self.copy_unless(nodes, || sleep(timeout)).await
    }

    /// Until the step ends on each node.
    pub async fn follow_step(&mut self, nodes: &[String], tracker: &Tracker) -> Result<Vec<StepEnd>> {
        self.copy_unless(nodes, || wait_to_give_up(tracker)).await
    }

    /// From before a job starts until it has ended, through any attempts that fail to launch.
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
            let moved_on = |it: &v1::Allocation| it.attempt > started.attempt || it.nodes.is_empty() || is_waiting(it);
            let given_up = async {
                if !moved_on(&tracker.until(moved_on).await?) {
                    pending::<()>().await;
                }
                Result::<()>::Ok(())
            };
            let nodes = nodes(&started);
            let ends = tokio::select! {
                ends = self.follow_step(&nodes, tracker) => ends?,
                result = given_up => {
                    result?;
                    continue;
                }
            };
            let last = tracker.until(moved_on).await?;
            if !moved_on(&last) {
                return Ok((last, ends));
            }
        }
    }

    /// Leaves a node if `give_up` comes before its next piece.
    async fn copy_unless<F: Future>(&mut self, nodes: &[String], give_up: impl Fn() -> F) -> Result<Vec<StepEnd>> {
        let mut earlier = std::mem::take(&mut self.readers);
        for node in nodes {
            let offset = earlier.remove(node).map_or(0, |reader| reader.request.offset);
            let request = v1::LogsRequest { node: node.clone(), offset, ..self.request.clone() };
            self.readers.insert(node.clone(), NodeReader::new(&self.client, request));
        }
        let (sink, readers) = (&self.sink, self.readers.values_mut());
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

/// A job that ran its course has output worth any wait. One that was lost may be on a node that never returns.
async fn wait_to_give_up(tracker: &Tracker) {
    let verdict = tracker.until(has_ended).await.map(|allocation| allocation.state());
    match verdict {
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
                // After an end that is only for now, the stream closes and is opened again.
                Some(Content::End(_)) | None => {}
            }
        };
        Ok(Err(IncompleteOutputError { node, cause }))
    }

    async fn next(&mut self) -> Result<v1::Output, Status> {
        let (client, request) = (&self.client, &self.request);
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
