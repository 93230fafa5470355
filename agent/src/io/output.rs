//! Answering a request for a step's output.

use std::io;
use std::time::Duration;

use berth_client::{Address, Credentials};
use berth_proto::v1;
use berth_proto::v1::agents_client::AgentsClient;
use berth_proto::v1::output::Content;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, sleep};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use super::access::OutputAccess;
use super::log_reader::LogReader;
use crate::os::files;
use crate::reconciler::AttemptKey;
use crate::storage::{AttemptFolder, OutputSource, spool};

/// How long to wait for an unknown attempt. A reader can learn of a start a moment before the node does.
const ORDERS_TIMEOUT: Duration = Duration::from_secs(5);
/// A batch job's file is polled, because nothing reports that it has grown, least of all on a network file system.
const FILE_INTERVAL: Duration = Duration::from_millis(100);
const SPOOL_INTERVAL: Duration = Duration::from_secs(1);

/// Ends with the output, or when the reader leaves.
pub async fn send(request: v1::OutputRequest, credentials: Credentials, access: OutputAccess) {
    let Ok(controller) = request.controller.parse::<Address>() else {
        return tracing::warn!("output was asked for at {:?}, which is not an address", request.controller);
    };
    let (sink, outputs) = mpsc::channel(4);
    let first = v1::OutputPiece { ticket: request.ticket.clone(), output: None };
    let rest =
        ReceiverStream::new(outputs).map(|output| v1::OutputPiece { ticket: String::new(), output: Some(output) });
    let mut client = AgentsClient::new(credentials.channel(&controller));
    let mut call = std::pin::pin!(client.send_output(tokio_stream::once(first).chain(rest)));
    let outcome = tokio::select! {
        outcome = &mut call => outcome,
        () = read(request, access, sink) => call.await,
    };
    if let Err(status) = outcome {
        tracing::debug!("output did not reach {controller}: {}", berth_client::describe_status(&status));
    }
}

/// Sends the output to `sink`. The last message is always an `end`.
pub async fn read(request: v1::OutputRequest, access: OutputAccess, sink: mpsc::Sender<v1::Output>) {
    let attempt = request.attempt.unwrap_or_default().into();
    let (folder, activity) = (access.attempts.folder(attempt), access.activity.subscribe());
    let mut stream = OutputStream { offset: request.offset, request, attempt, folder, access, activity, ending: None };
    let error = stream.send_all(&sink).await.err().map(|error| error.to_string()).unwrap_or_default();
    let end = Content::End(v1::OutputEnd { ending: stream.ending, error });
    let _ = sink.send(v1::Output { offset: stream.offset, content: Some(end) }).await;
}

struct OutputStream {
    request: v1::OutputRequest,
    attempt: AttemptKey,
    folder: AttemptFolder,
    access: OutputAccess,
    activity: broadcast::Receiver<AttemptKey>,
    offset: u64,
    ending: Option<v1::Ending>,
}

impl OutputStream {
    async fn send_all(&mut self, sink: &mpsc::Sender<v1::Output>) -> io::Result<()> {
        let mut orders_due = Some(Instant::now() + ORDERS_TIMEOUT);
        let mut origin = None;
        loop {
            // The ending is looked for first, so that all output that was written before it is sure to be read below.
            let on_node = self.look_for_ending()?;
            if origin.is_none() {
                origin = self.open().await?;
            }
            if let Some(open) = origin.take() {
                origin = Some(self.send_what_is_there(open, sink).await?);
            }
            orders_due = orders_due.filter(|&due| self.request.follow && !on_node && Instant::now() < due);
            if self.ending.is_some() && self.folder.cut_output(self.request.step).exists() {
                return Err(io::Error::other("the node's disk had no room for the end of it"));
            }
            let has_sent_what_exists = on_node || origin.is_some();
            if self.ending.is_some() || !self.request.follow && has_sent_what_exists {
                return Ok(());
            }
            if !on_node && orders_due.is_none() {
                let (step, allocation) = (self.request.step, self.attempt.allocation);
                return Err(io::Error::other(format!(
                    "the node keeps nothing of step {step} of allocation {allocation}"
                )));
            }
            self.wait(if matches!(origin, Some(Origin::File { .. })) { FILE_INTERVAL } else { SPOOL_INTERVAL }).await?;
        }
    }

    /// Sets `self.ending` if the step has ended. True if the agent still has the attempt, and has not removed this
    /// step's files.
    fn look_for_ending(&mut self) -> io::Result<bool> {
        let reported = {
            let status = self.access.status.borrow_and_update();
            let attempt = status.report.attempts.iter().find(|attempt| attempt.id == self.request.attempt);
            attempt.map(|attempt| attempt.steps.iter().find(|step| step.number == self.request.step)?.ending.clone())
        };
        let (step, has_source) = (self.request.step, self.folder.source(self.request.step).exists());
        let is_evicted = step > 0 && !has_source && step <= self.folder.last_evicted_step();
        let on_node = (reported.is_some() || self.folder.record().exists()) && !is_evicted;
        self.ending = match reported.flatten() {
            Some(ending) => Some(ending),
            None => self.folder.ending(self.request.step).map_err(io::Error::other)?,
        };
        Ok(on_node)
    }

    /// `None` until the step has somewhere to write.
    async fn open(&self) -> io::Result<Option<Origin>> {
        let (request, path) = (&self.request, self.folder.source(self.request.step));
        let Some(source) = blocking(move || files::load::<OutputSource>(&path).map_err(io::Error::other)).await? else {
            return Ok(None);
        };
        let Some(logs) = source.files else {
            return Ok(Some(Origin::Spool(self.folder.spool(request.step).read_from(request.offset))));
        };
        let is_stderr = request.error_file && !logs.stderr.is_empty();
        let path = if is_stderr { logs.stderr } else { logs.stdout };
        let permit = self.access.log_readers.for_user(&source.user).acquire_owned().await.map_err(io::Error::other)?;
        let reader = LogReader::start(&self.access.supervisor, &source.user, &path, permit)?;
        Ok(Some(Origin::File { reader, offset: request.offset, is_stderr }))
    }

    async fn send_what_is_there(&mut self, mut origin: Origin, sink: &mpsc::Sender<v1::Output>) -> io::Result<Origin> {
        loop {
            let pieces;
            (origin, pieces) = origin.next().await?;
            if pieces.is_empty() {
                return Ok(origin);
            }
            for piece in pieces {
                self.offset = piece.offset;
                sink.send(piece).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
    }

    async fn wait(&mut self, longest: Duration) -> io::Result<()> {
        let activity = async { while self.activity.recv().await.is_ok_and(|attempt| attempt != self.attempt) {} };
        tokio::select! {
            () = activity => Ok(()),
            () = sleep(longest) => Ok(()),
            changed = self.access.status.changed() => changed.map_err(|_| io::Error::other("the agent is stopping")),
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Where the output is read from.
enum Origin {
    Spool(spool::Reader),
    File { reader: LogReader, offset: u64, is_stderr: bool },
}

impl Origin {
    /// Call it only when all that it gave before has been sent.
    async fn next(self) -> io::Result<(Self, Vec<v1::Output>)> {
        match self {
            Self::Spool(mut reader) => {
                let read = move || {
                    // On a full disk this may fail, and what is spooled should still be read.
                    let _ = reader.confirm();
                    reader.next().map(|pieces| (Self::Spool(reader), pieces))
                };
                blocking(read).await
            }
            Self::File { mut reader, offset, is_stderr } => {
                let bytes = reader.read_at(offset).await?;
                let (offset, is_end) = (offset + bytes.len() as u64, bytes.is_empty());
                let content = Some(if is_stderr { Content::Stderr(bytes) } else { Content::Stdout(bytes) });
                let pieces = Vec::from_iter((!is_end).then_some(v1::Output { offset, content }));
                Ok((Self::File { reader, offset, is_stderr }, pieces))
            }
        }
    }
}
