//! The Raft log and vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Mutex, MutexGuard};

use berth_ledger::planted::{Fault, is_planted};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, OptionalSend, RaftLogReader};
use prost::Message;
use rocksdb::{Direction, IteratorMode, WriteBatch};
use tokio::sync::watch;

use super::codec;
use super::column_families::{LOG, PURGED, VOTE};
use super::log_cache::{LogCache, entry_bytes};
use super::store::Store;
use super::syncer::Syncer;
use super::types::{LogEntry, LogId, Types, Vote};
use super::vote_sync::{VoteSync, VoteSyncTimer};
use crate::schema::store;

/// One message to a follower carries entries until it passes this size.
const APPEND_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub struct LogStore {
    store: Arc<Store>,
    syncer: Syncer,
    cache: Arc<Mutex<LogCache>>,
    vote_sync_timer: VoteSyncTimer,
}

impl LogStore {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { syncer: Syncer::spawn(store.clone()), store, cache: Arc::default(), vote_sync_timer: Default::default() }
    }

    pub fn vote_syncs(&self) -> watch::Receiver<VoteSync> {
        self.vote_sync_timer.subscribe()
    }

    fn cache(&self) -> MutexGuard<'_, LogCache> {
        self.cache.lock().expect("no panic under this lock")
    }

    fn entries(&self, range: impl RangeBounds<u64>, room: usize) -> io::Result<Vec<LogEntry>> {
        let first = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        if let Some(recent) = self.cache().from(first) {
            return take(recent.cloned().map(Ok), range, room);
        }
        let from = first.to_be_bytes();
        let rows = self.store.db.iterator_cf(self.store.family(LOG), IteratorMode::From(&from, Direction::Forward));
        take(rows.map(|row| codec::decode_entry(Message::decode(&*row.map_err(io::Error::other)?.1)?)), range, room)
    }

    fn delete(&self, first: u64, end: u64) -> WriteBatch {
        *self.cache() = LogCache::default();
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(self.store.family(LOG), first.to_be_bytes(), end.to_be_bytes());
        batch
    }
}

fn take(
    entries: impl Iterator<Item = io::Result<LogEntry>>,
    range: impl RangeBounds<u64>,
    mut room: usize,
) -> io::Result<Vec<LogEntry>> {
    let mut taken = Vec::new();
    for entry in entries {
        let entry = entry?;
        if room == 0 || !range.contains(&entry.log_id.index) {
            break;
        }
        room = room.saturating_sub(entry_bytes(&entry));
        taken.push(entry);
    }
    Ok(taken)
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + OptionalSend>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<LogEntry>> {
        self.entries(range, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<LogEntry>> {
        self.entries(start..end, APPEND_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.store.read::<store::Vote>(VOTE)?.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.store.read::<store::LogId>(PURGED)?.map(Into::into);
        let last = self.store.db.iterator_cf(self.store.family(LOG), IteratorMode::End).next();
        let last = last
            .transpose()
            .map_err(io::Error::other)?
            .map(|(_, bytes)| store::LogEntry::decode(&*bytes))
            .transpose()?;
        let last_log_id = last.and_then(|entry| entry.id).map(Into::into).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let earlier = self.read_vote().await?;
        let mut batch = WriteBatch::default();
        batch.put(VOTE, store::Vote::from(*vote).encode_to_vec());
        self.store.write(batch)?;
        // A vote for the same candidate, now committed, promises nothing new. Its sync is skipped, since Raft sends no
        // heartbeat until this returns.
        if earlier.is_some_and(|earlier| earlier.leader_id == vote.leader_id) {
            return Ok(());
        }
        self.vote_sync_timer.time(self.syncer.sync()).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = LogEntry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let (mut batch, entries) = (WriteBatch::default(), Vec::from_iter(entries));
        for entry in entries.iter().cloned() {
            batch.put_cf(
                self.store.family(LOG),
                entry.log_id.index.to_be_bytes(),
                codec::encode_entry(entry).encode_to_vec(),
            );
        }
        self.store.write(batch)?;
        entries.into_iter().for_each(|entry| self.cache().push(entry));
        if is_planted(Fault::ReplyBeforeSync) {
            callback.io_completed(Ok(()));
            return Ok(());
        }
        self.syncer.after_sync(move |result| callback.io_completed(result))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.store.write(self.delete(last.map_or(0, |last| last.index + 1), u64::MAX))
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut batch = self.delete(0, last.index + 1);
        batch.put(PURGED, store::LogId::from(last).encode_to_vec());
        self.store.write(batch)
    }
}
