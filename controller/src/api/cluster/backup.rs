//! Backups, and starting a new group from one.

use std::fs::File;
use std::io::{self, BufWriter};
use std::pin::pin;
use std::time::Duration;

use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::{Stream, StreamExt};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tonic::{Status, Streaming};

use crate::api::service::Service;
use crate::clocks;
use crate::group::blocking;
use crate::schema::store;
use crate::state::prepare_restore;
use crate::storage::image::{self, ImageFile};
use crate::storage::types::{Membership, Position, Snapshot, StoredMembership};

/// A sender that has vanished must not keep the next one from forming the group.
const SENDER_TIMEOUT: Duration = Duration::from_secs(60);

impl Service {
    /// Tells this cluster's backups from another's.
    fn ca_digest(&self) -> Vec<u8> {
        Sha256::digest(&self.controller.peers.credentials().current().bundle.certificates()[0].public_key).to_vec()
    }

    /// The backup is sent while it is being read, so a failing disk ends the stream with an error.
    pub async fn backup_chunks(&self) -> Result<impl Stream<Item = Result<v1::BackupChunk, Status>> + use<>, Status> {
        let (_, bytes) = self.controller.replica.image(self.ca_digest()).await?;
        let failed = |_| Status::unavailable("this controller cannot read the whole of its ledger");
        Ok(image::checked_chunks(bytes).map(move |data| Ok(v1::BackupChunk { data: data.map_err(failed)? })))
    }

    /// Keeps an image on disk, so that it can be checked whole before any of it is used.
    pub async fn spool(&self, mut chunks: impl Stream<Item = Result<Vec<u8>, Status>> + Unpin) -> Result<File, Status> {
        let full =
            |error: io::Error| Status::unavailable(format!("this controller cannot write to its data folder: {error}"));
        let mut file = tokio::fs::File::from_std(self.controller.replica.store.spool().map_err(full)?);
        while let Some(chunk) = chunks.next().await {
            file.write_all(&chunk?).await.map_err(full)?;
        }
        file.flush().await.map_err(full)?;
        Ok(file.into_std().await)
    }

    pub async fn restore_group(&self, mut chunks: Streaming<v1::RestoreChunk>) -> Result<(), Status> {
        let v1::RestoreChunk { addresses, data, other_ca } = chunks.message().await?.unwrap_or_default();
        let _lock = self.membership_lock.lock().await;
        let members = self.empty_controllers(&addresses).await?;
        let rest = tokio_stream::StreamExt::timeout(chunks, SENDER_TIMEOUT)
            .map(|chunk| Ok(chunk.map_err(|_| Status::unavailable("the backup has stopped arriving"))??.data));
        let backup = self.spool(pin!(futures::stream::iter([Ok(data)]).chain(rest))).await?;
        let authority = (!other_ca).then(|| self.ca_digest());
        let prepared = blocking(move || Ok(prepare(backup, authority))).await?;
        let image =
            prepared.map_err(|cause| Reason::BadBackup.status(format!("this backup cannot be restored: {cause}")))?;

        // Install it as if a leader had sent it, under an id that no member has had. The other members then get it as
        // any new follower does.
        let last_log_id = Some(store::LogId { term: 1, leader: 0, index: 1 }.into());
        let voters = members.keys().copied().collect();
        let membership = Membership::new(vec![voters], members).map_err(|error| Reason::Malformed.status(error))?;
        let meta = Position { last_log_id, last_membership: StoredMembership::new(last_log_id, membership) };
        let vote = store::Vote { term: 1, leader: 0, committed: true }.into();
        let raft = &self.controller.raft;
        let stopped = |fatal| Status::unavailable(format!("Raft has stopped: {fatal}"));
        raft.install_full_snapshot(vote, Snapshot { meta, snapshot: Box::new(image) }).await.map_err(stopped)?;
        raft.trigger().elect(false).await.map_err(stopped)?;
        // The others must get a copy before they can vote. That takes long for a large backup, so keep waiting while a
        // majority answers.
        loop {
            let Err(status) = self.await_leader().await else { return Ok(()) };
            let answers: Vec<_> = self.controller.poll_members().collect().await;
            if answers.iter().filter(|(_, answer)| answer.is_some()).count() * 2 <= answers.len() {
                return Err(status);
            }
        }
    }
}

/// Checks a spooled backup, and makes the restored cluster's first snapshot from it. The snapshot is produced as it is
/// read.
fn prepare(file: File, authority: Option<Vec<u8>>) -> io::Result<io::PipeReader> {
    let backup = ImageFile::open(file)?;
    if authority.is_some_and(|authority| authority != backup.authority) {
        return Err(io::Error::other(
            "it is from a cluster with another CA; if this one's was replaced, add --other-ca",
        ));
    }
    let changes = prepare_restore(&backup, clocks::utc())?;
    let (reader, writer) = io::pipe()?;
    // A failure cuts the image short, which its reader finds from the checksum.
    std::thread::spawn(move || image::write(BufWriter::new(writer), &[], changes.applied_to(backup.rows())));
    Ok(reader)
}
