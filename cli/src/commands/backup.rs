//! `berth cluster backup` and `restore`

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::{Address, Client, Credentials, convert, describe, is_transient, v1};
use serde_json::{Value, json};

use crate::args::Global;
use crate::client_file;
use crate::failure::{Context, Failure, Kind, Result};
use crate::render::{Report, escape};
use crate::session::{Session, call};
use crate::{files, terminal};

const CHUNK_BYTES: u64 = 256 << 10;

fn stream_failure(status: tonic::Status, if_cut_off: &str) -> Failure {
    match is_transient(&status) {
        true => Failure::new(Kind::Unknown, describe(&status)).advise(if_cut_off),
        false => berth_proto::CallError::Refused(status).into(),
    }
}

/// The file appears only once it is whole and on disk, readable by its owner alone.
pub async fn backup(global: &Global, path: PathBuf, stale: bool) -> Result<ExitCode> {
    let writing = format!("cannot write {}", path.display());
    if path.exists() {
        return Err(Failure::failed("it exists, and a backup overwrites nothing").at(writing));
    }
    let folder = files::beside(&path, ".");
    let mut file = tempfile::NamedTempFile::new_in(&folder).context(&writing)?;
    let client = &if stale { furthest_along(global).await? } else { Session::open(global)?.client };
    let mut chunks =
        call!(client.cluster.backup(v1::BackupRequest { stale })).map_err(|error| match Failure::from(error) {
            failure if failure.kind == Kind::Unknown && !stale => {
                failure.advise("--stale copies one controller's ledger without a quorum")
            }
            failure => failure,
        })?;
    let mut bytes = 0;
    while let Some(chunk) = chunks.message().await.map_err(|status| stream_failure(status, "no file was written"))? {
        file.write_all(&chunk.data).context(&writing)?;
        bytes += chunk.data.len();
    }
    file.as_file().sync_all().context(&writing)?;
    file.persist_noclobber(&path).context(&writing)?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).context(&writing)?;
    terminal::print(global, &Saved { path, bytes })
}

/// Without a quorum, the copy that has applied the most has lost the least.
async fn furthest_along(global: &Global) -> Result<Client> {
    let client = &Session::open(global)?.client;
    let members = call!(client.cluster.status(v1::StatusRequest {}))?.members;
    let best =
        members.into_iter().filter_map(|member| Some((member.applied?, member.address.parse::<Address>().ok()?))).max();
    let (applied, address) = best.ok_or_else(|| Failure::failed("no controller that answers has a ledger"))?;
    terminal::note(format_args!("copying the ledger of {address}, which has applied the most: {applied} entries"));
    let credentials = client_file::open(global)?.credentials;
    Ok(Client::new(&[address], &credentials, global.timeout))
}

/// It is sent once and not retried, since sending may take any time.
pub async fn restore(
    global: &Global,
    credentials: &Credentials,
    addresses: &[Address],
    path: &Path,
    other_ca: bool,
) -> Result<()> {
    let reading = format!("cannot read {}", path.display());
    let mut file = std::fs::File::open(path).malformed(&reading)?;
    let mut next_chunk = move || {
        let mut data = Vec::new();
        Read::by_ref(&mut file).take(CHUNK_BYTES).read_to_end(&mut data).map(|_| data)
    };
    let first =
        v1::RestoreChunk { addresses: convert::texts(addresses), data: next_chunk().malformed(&reading)?, other_ca };
    // A later error cuts the file short, which the controller finds from its checksum.
    let rest = std::iter::from_fn(move || next_chunk().ok().filter(|data| !data.is_empty()));
    let chunks = std::iter::once(first).chain(rest.map(|data| v1::RestoreChunk { data, ..Default::default() }));

    for address in addresses {
        let client = Client::new(std::slice::from_ref(address), credentials, global.timeout);
        call!(client.cluster.status(v1::StatusRequest {}))?;
    }
    let caller = Client::new(addresses, credentials, global.timeout).because(global.why.as_deref());
    let request = caller.request(futures::stream::iter(chunks));
    let restored = ClusterClient::new(credentials.channel(&addresses[0])).restore(request).await;
    let advice = "`berth cluster status` shows whether the group has formed";
    restored.map(drop).map_err(|status| stream_failure(status, advice).at(path.display()))
}

struct Saved {
    path: PathBuf,
    bytes: usize,
}

impl Report for Saved {
    fn json(&self) -> Value {
        json!({"file": self.path.to_string_lossy(), "bytes": self.bytes})
    }

    fn text(&self) -> String {
        let file = escape(&self.path.to_string_lossy());
        format!("Wrote {file} ({} bytes). It holds users' scripts and environments, so keep it private.\n", self.bytes)
    }
}
