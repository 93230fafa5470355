//! `berth cluster backup` and `restore`. A copy may take any length of time, so `--timeout` limits only how long it
//! may stall.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::connection::client_file;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, FailureKind, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_cli_common::text::escape;
use berth_cli_common::{call, files, terminal};
use berth_client::{Address, Client, Credentials, describe_status, is_transient};
use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::{convert, v1};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use crate::output::{self, Report};

const CHUNK_BYTES: u64 = 256 << 10;

fn stream_failure(status: tonic::Status, if_cut_off: &str) -> Failure {
    if is_transient(&status) {
        Failure::new(FailureKind::Unknown, describe_status(&status)).with_advice(if_cut_off)
    } else {
        berth_client::CallError::Refused(status).into()
    }
}

fn stalled(global: &GlobalFlags, advice: &str) -> Failure {
    Failure::new(FailureKind::Unknown, format_args!("the copy has stood still for {:?}", global.timeout))
        .with_advice(advice)
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

/// A progress bar on standard error, shown only on a terminal. It is erased when it is dropped.
fn progress_bar(template: &str) -> ProgressBar {
    // Choose the target here, because indicatif's default hides the bar whenever TERM is unset.
    let terminal = console::Term::stderr();
    let target = if terminal.is_term() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb") {
        ProgressDrawTarget::term_like_with_hz(Box::new(terminal), 4)
    } else {
        ProgressDrawTarget::hidden()
    };
    let bar =
        ProgressBar::with_draw_target(None, target).with_style(style(template)).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

/// Writes a backup. The file appears only once it is complete and synced, and only its owner can read it.
pub async fn backup(global: &GlobalFlags, path: PathBuf, stale: bool) -> Result<ExitCode> {
    let writing = format!("cannot write {}", path.display());
    if path.exists() {
        return Err(Failure::failed("it exists, and a backup overwrites nothing").at(writing));
    }
    let folder = files::beside(&path, ".");
    let file = tempfile::NamedTempFile::new_in(&folder).context(&writing)?;
    let client = &if stale { most_up_to_date_controller(global).await? } else { Session::open(global)?.client };
    let mut chunks = call!(client.cluster.backup(v1::BackupRequest { stale })).map_err(|error| {
        let failure = Failure::from(error);
        if stale {
            failure
        } else {
            failure.with_advice_if_unknown("--stale copies one controller's ledger without a quorum")
        }
    })?;
    let copy = async {
        let bar = progress_bar("{binary_bytes} copied in {elapsed}, at {binary_bytes_per_sec}");
        let mut out = tokio::fs::File::from_std(file.reopen().context(&writing)?);
        let advice = "no file was written";
        loop {
            let next = timeout(global.timeout, chunks.message()).await.map_err(|_| stalled(global, advice))?;
            let Some(chunk) = next.map_err(|status| stream_failure(status, advice))? else { break };
            out.write_all(&chunk.data).await.context(&writing)?;
            bar.inc(chunk.data.len() as u64);
        }
        out.flush().await.context(&writing)?;
        out.sync_all().await.context(&writing).map(|()| bar.position())
    };
    // Catch interrupts, so that the partial file is removed.
    let interrupts = Interrupts::catch()?;
    let bytes = tokio::select! {
        copied = copy => copied?,
        () = interrupts.clone().first() => return Ok(interrupts.status().map_or(ExitCode::FAILURE, ExitCode::from)),
    };
    file.persist_noclobber(&path).context(&writing)?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).context(&writing)?;
    output::print(global, &BackupReport { path, bytes })
}

/// Connects to the controller that has applied the most entries. Without a quorum, its copy is missing the least.
async fn most_up_to_date_controller(global: &GlobalFlags) -> Result<Client> {
    let client = &Session::open(global)?.client;
    let members = call!(client.cluster.status(v1::StatusRequest {}))?.members;
    let progress = |member: v1::Member| Some((member.applied?, member.address.parse::<Address>().ok()?));
    let best = members.into_iter().filter_map(progress).max();
    let (applied, address) = best.ok_or_else(|| Failure::failed("no controller that answers has a ledger"))?;
    terminal::note(format_args!("copying the ledger of {address}, which has applied the most: {applied} entries"));
    let credentials = client_file::open(global)?.credentials;
    Ok(Client::new(&[address], &credentials, global.timeout))
}

/// Sends a backup to a new group, once and with no retry. While the controller loads it there is no timeout, and only
/// the connection's pings would show that it has died.
pub async fn restore(
    global: &GlobalFlags,
    credentials: &Credentials,
    addresses: &[Address],
    path: &Path,
    other_ca: bool,
) -> Result<()> {
    let reading = format!("cannot read {}", path.display());
    let mut file = std::fs::File::open(path).malformed(&reading)?;
    let size = file.metadata().malformed(&reading)?.len();
    let mut next_chunk = move || {
        let mut data = Vec::new();
        Read::by_ref(&mut file).take(CHUNK_BYTES).read_to_end(&mut data).map(|_| data)
    };
    let first = v1::RestoreChunk {
        addresses: convert::to_strings(addresses),
        data: next_chunk().malformed(&reading)?,
        other_ca,
    };
    // A read error after the first chunk ends the stream early, which the controller detects from the checksum.
    let rest = std::iter::from_fn(move || next_chunk().ok().filter(|data| !data.is_empty()));
    let chunks = std::iter::once(first).chain(rest.map(|data| v1::RestoreChunk { data, ..Default::default() }));

    for address in addresses {
        let client = Client::new(std::slice::from_ref(address), credentials, global.timeout);
        call!(client.cluster.status(v1::StatusRequest {}))?;
    }
    let caller = Client::new(addresses, credentials, global.timeout).with_reason(global.why.as_deref());
    let (sender, queue) = mpsc::channel(1);
    let bar = progress_bar("{wide_bar} {binary_bytes}/{binary_total_bytes} sent, {eta} left");
    bar.set_length(size);
    // The controller acts only on a complete file, so giving up at a stall changes nothing.
    let send = async {
        for chunk in chunks {
            let bytes = chunk.data.len() as u64;
            match timeout(global.timeout, sender.send(chunk)).await {
                Ok(Ok(())) => bar.inc(bytes),
                // The call has ended, and its answer says why.
                Ok(Err(_)) => break,
                Err(_) => return stalled(global, "nothing was restored"),
            }
        }
        drop(sender);
        bar.set_style(style("{binary_bytes} sent; the controllers are checking and loading it ({elapsed})"));
        std::future::pending().await
    };
    let mut stub = ClusterClient::new(credentials.channel(&addresses[0]));
    let advice = "`berth cluster status` shows whether the group has formed";
    let restored = tokio::select! {
        biased;
        answer = stub.restore(caller.request(ReceiverStream::new(queue))) => {
            answer.map(drop).map_err(|status| stream_failure(status, advice))
        }
        failure = send => Err(failure),
    };
    restored.map_err(|failure| failure.at(path.display()))
}

struct BackupReport {
    path: PathBuf,
    bytes: u64,
}

impl Report for BackupReport {
    fn json(&self) -> Value {
        json!({"file": self.path.to_string_lossy(), "bytes": self.bytes})
    }

    fn text(&self) -> String {
        let file = escape(&self.path.to_string_lossy());
        format!("Wrote {file} ({} bytes). It holds users' scripts and environments, so keep it private.\n", self.bytes)
    }
}
