//! Answering a request for a step's output.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use berth_proto::v1::{self, agents_client::AgentsClient, output::Content};
use berth_proto::{Address, Credentials};
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use tokio::sync::broadcast;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::account::Account;
use crate::host::View;
use crate::keeper::AttemptKey;
use crate::store::{AttemptFolder, Source};
use crate::{files, spool};

/// A reader can learn of a start a moment before the node does.
const ORDERS_PATIENCE: Duration = Duration::from_secs(5);
/// Nothing tells when a batch job's file grows, least of all on a network file system.
const FILE_INTERVAL: Duration = Duration::from_millis(100);
const SPOOL_INTERVAL: Duration = Duration::from_secs(1);

/// Ends with the output, or when the reader leaves.
pub async fn send(request: v1::OutputRequest, credentials: Credentials, view: View) {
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
        () = read(request, view, sink) => call.await,
    };
    if let Err(status) = outcome {
        tracing::debug!("output did not reach {controller}: {}", berth_proto::describe(&status));
    }
}

/// The last message is always an `end`.
pub async fn read(request: v1::OutputRequest, view: View, sink: mpsc::Sender<v1::Output>) {
    let attempt = request.attempt.unwrap_or_default().into();
    let (folder, activity) = (view.attempts.folder(attempt), view.activity.subscribe());
    let mut reading = Reading { offset: request.offset, request, attempt, folder, view, activity, ending: None };
    let error = reading.send_all(&sink).await.err().map(|error| error.to_string()).unwrap_or_default();
    let end = Content::End(v1::OutputEnd { ending: reading.ending, error });
    let _ = sink.send(v1::Output { offset: reading.offset, content: Some(end) }).await;
}

struct Reading {
    request: v1::OutputRequest,
    attempt: AttemptKey,
    folder: AttemptFolder,
    view: View,
    activity: broadcast::Receiver<AttemptKey>,
    offset: u64,
    ending: Option<v1::Ending>,
}

impl Reading {
    async fn send_all(&mut self, sink: &mpsc::Sender<v1::Output>) -> io::Result<()> {
        let mut orders_due = Some(Instant::now() + ORDERS_PATIENCE);
        let mut origin = None;
        loop {
            // The ending is looked for first: all that was written before it is then read below.
            let on_node = self.look_for_ending()?;
            if origin.is_none() {
                let (folder, request) = (self.folder.clone(), self.request.clone());
                origin = blocking(move || Origin::open(&folder, &request)).await?;
            }
            if let Some(open) = origin.take() {
                origin = Some(self.send_what_is_there(open, sink).await?);
            }
            orders_due = orders_due.filter(|&due| self.request.follow && !on_node && Instant::now() < due);
            if self.ending.is_some() || !self.request.follow && (on_node || origin.is_some()) {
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

    /// True if the agent still has the attempt.
    fn look_for_ending(&mut self) -> io::Result<bool> {
        let reported = {
            let status = self.view.status.borrow_and_update();
            let attempt = status.report.attempts.iter().find(|attempt| attempt.id == self.request.attempt);
            attempt.map(|attempt| attempt.steps.iter().find(|step| step.number == self.request.step)?.ending.clone())
        };
        let on_node = reported.is_some() || self.folder.record().exists();
        self.ending = match reported.flatten() {
            Some(ending) => Some(ending),
            None => self.folder.ending(self.request.step).map_err(io::Error::other)?,
        };
        Ok(on_node)
    }

    async fn send_what_is_there(&mut self, mut origin: Origin, sink: &mpsc::Sender<v1::Output>) -> io::Result<Origin> {
        loop {
            let pieces;
            (origin, pieces) = blocking(move || origin.next().map(|pieces| (origin, pieces))).await?;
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
            changed = self.view.status.changed() => changed.map_err(|_| io::Error::other("the agent is stopping")),
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

enum Origin {
    Spool(spool::Reader),
    File { file: File, offset: u64, is_stderr: bool },
}

impl Origin {
    /// `None` until the step has somewhere to write.
    fn open(folder: &AttemptFolder, request: &v1::OutputRequest) -> io::Result<Option<Self>> {
        let Some(source) = files::load::<Source>(&folder.source(request.step)).map_err(io::Error::other)? else {
            return Ok(None);
        };
        let Some(logs) = source.files else {
            return Ok(Some(Self::Spool(folder.spool(request.step).read_from(request.offset))));
        };
        let is_stderr = request.error_file && !logs.stderr.is_empty();
        let path = if is_stderr { logs.stderr } else { logs.stdout };
        let open = || {
            let file = OpenOptions::new().read(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(&path)?;
            if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
        };
        let opened = Account::find(&source.user).map_err(io::Error::other)?.act(open).flatten();
        let file = opened.map_err(|cause| io::Error::other(format!("cannot read {path:?}: {cause}")))?;
        Ok(Some(Self::File { file, offset: request.offset, is_stderr }))
    }

    /// Call it only when all that it gave before has been sent.
    fn next(&mut self) -> io::Result<Vec<v1::Output>> {
        match self {
            Self::Spool(reader) => {
                // On a full disk this fails, and what is spooled should still be read.
                let _ = reader.confirm();
                reader.next()
            }
            Self::File { file, offset, is_stderr } => {
                let mut bytes = vec![0; spool::MAX_FRAME_BYTES];
                let count = file.read_at(&mut bytes, *offset)?;
                bytes.truncate(count);
                *offset += count as u64;
                let content = Some(if *is_stderr { Content::Stderr(bytes) } else { Content::Stdout(bytes) });
                Ok(Vec::from_iter((count > 0).then_some(v1::Output { offset: *offset, content })))
            }
        }
    }
}
