//! The data folder, the log and snapshots, across crashes and damage.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftSnapshotBuilder, StorageError};
use tempfile::TempDir;

use super::{ids, proposals};
use crate::schema::store::LogId;
use crate::storage::log::LogStore;
use crate::storage::types::{LogEntry, Proposal, Types};
use crate::storage::{CheckedFolder, OpenError, StateMachine, image};

/// The store is never closed, as in the daemon. Its last holder may be a thread that would still be closing it when the
/// tests exit.
fn open(folder: &Path) -> Result<(LogStore, StateMachine), OpenError> {
    CheckedFolder::new(folder)?.open().inspect(|(_, machine)| std::mem::forget(machine.0.store.clone()))
}

struct InTemporaryFolder;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for InTemporaryFolder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let (log, machine) = open(folder.path()).unwrap();
        Ok((folder, log, machine))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_passes_openrafts_storage_suite() {
    Suite::test_all(InTemporaryFolder).await.unwrap();
}

fn entries(reservations: u64) -> impl Iterator<Item = LogEntry> + Send {
    (0..).zip(proposals(reservations)).map(|(index, bytes)| LogEntry {
        log_id: LogId { term: 1, leader: 1, index }.into(),
        payload: EntryPayload::Normal(Proposal(bytes.into())),
    })
}

async fn apply(machine: &mut StateMachine, reservations: u64) {
    machine.apply(futures::stream::iter(entries(reservations).map(|entry| Ok((entry, None))))).await.unwrap();
}

fn live_ids(machine: &StateMachine) -> Vec<u64> {
    machine.0.read(|committed, _| Ok(ids(&committed.state))).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_keeps_its_instant_while_entries_are_applied() {
    let (_folder, _, mut machine) = InTemporaryFolder.build().await.unwrap();
    let replica = machine.0.clone();
    let read = replica.read(|committed, tables| {
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(apply(&mut machine, 2)));
        Ok((ids(&committed.state), ids(&crate::state::State::load(tables)?)))
    });
    assert_eq!((read.unwrap(), live_ids(&machine)), ((vec![], vec![]), vec![1, 2]));
}

/// The files as a crash would leave them: nothing is closed or flushed first.
fn crash_copy(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    assert!(std::process::Command::new("cp").arg("-rT").arg(folder).arg(copy.path()).status().unwrap().success());
    copy
}

fn write_ahead_log(folder: &Path) -> PathBuf {
    let files = fs::read_dir(folder.join("db")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap()
}

#[tokio::test]
async fn a_snapshot_replaces_all_that_a_replica_had_and_survives_a_crash() {
    let ((_source, _, mut leader), (folder, _, mut follower)) =
        (InTemporaryFolder.build().await.unwrap(), InTemporaryFolder.build().await.unwrap());
    apply(&mut leader, 2).await;
    apply(&mut follower, 5).await;
    let snapshot = leader.build_snapshot().await.unwrap();
    follower.install_snapshot(&snapshot.meta, snapshot.snapshot).await.unwrap();
    let copy = crash_copy(folder.path());
    let (_, mut restarted) = open(copy.path()).unwrap();
    assert_eq!((live_ids(&follower), live_ids(&restarted)), (vec![1, 2], vec![1, 2]));
    assert_eq!(restarted.applied_state().await.unwrap().0, snapshot.meta.last_log_id);
}

#[tokio::test]
async fn an_image_with_any_byte_changed_or_missing_is_refused() {
    let (_folder, _, mut machine) = InTemporaryFolder.build().await.unwrap();
    apply(&mut machine, 1).await;
    let (snapshot, mut bytes) = (machine.build_snapshot().await.unwrap(), Vec::new());
    { snapshot.snapshot }.read_to_end(&mut bytes).unwrap();
    let reads = |bytes: &[u8]| image::read(bytes, |_, _| Ok(())).is_ok();
    assert!(reads(&bytes) && !reads(&[&bytes[..], b"x"].concat()));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x40;
        assert!(!reads(&changed) && !reads(&bytes[..at]), "byte {at}");
    }
    bytes.pop();
    assert!(machine.install_snapshot(&snapshot.meta, Box::new(std::io::Cursor::new(bytes))).await.is_err());
    assert_eq!(live_ids(&machine), [1]);
}

#[tokio::test]
async fn a_damaged_record_in_mid_log_stops_the_start_and_changes_nothing() {
    let (folder, mut log, _) = InTemporaryFolder.build().await.unwrap();
    for entry in entries(300) {
        log.blocking_append([entry]).await.unwrap();
    }
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[20_000] ^= 1, |bytes| bytes[..32_768].fill(0), |bytes| bytes.truncate(20_000)];
    for damage in damages {
        let copy = crash_copy(folder.path());
        let file = write_ahead_log(copy.path());
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, &bytes).unwrap();
        let refusal = open(copy.path()).err().expect("it must not skip the record").to_string();
        assert!(refusal.contains(file.to_str().unwrap()) && refusal.contains("berth cluster replace"), "{refusal}");
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[tokio::test]
async fn an_older_log_file_that_is_missing_or_cut_between_records_stops_the_start() {
    let (folder, mut log, mut machine) = InTemporaryFolder.build().await.unwrap();
    // Applying fills the tables, which are not flushed, so the first file stays when the log moves to a second.
    apply(&mut machine, 1).await;
    let (first, mut lengths) = (write_ahead_log(folder.path()), Vec::new());
    let bulk = |index| LogEntry {
        log_id: LogId { term: 1, leader: 1, index }.into(),
        payload: EntryPayload::Normal(Proposal(vec![7; 1 << 20].into())),
    };
    for index in 0..12 {
        lengths.push(fs::metadata(&first).unwrap().len());
        log.blocking_append([bulk(index)]).await.unwrap();
    }
    assert_ne!(write_ahead_log(folder.path()), first);
    // It waits for the flush, so that the files stand still while they are copied.
    machine.0.store.clone().prepare_for_exit();
    assert!(open(crash_copy(folder.path()).path()).is_ok());
    for kept in [None, Some(0), Some(lengths[3])] {
        let copy = crash_copy(folder.path());
        let file = copy.path().join("db").join(first.file_name().unwrap());
        match kept {
            Some(length) => fs::File::options().write(true).open(file).unwrap().set_len(length).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        assert!(matches!(open(copy.path()), Err(OpenError::Damaged { .. })), "{kept:?}");
    }
}

#[tokio::test]
async fn a_zeroed_or_torn_tail_that_was_never_synced_loses_nothing_acknowledged() {
    let (folder, mut log, mut machine) = InTemporaryFolder.build().await.unwrap();
    log.blocking_append(entries(20)).await.unwrap();
    let synced = fs::metadata(write_ahead_log(folder.path())).unwrap().len() as usize;
    apply(&mut machine, 20).await;
    for kept in [0, 3, 50, 1000] {
        let copy = crash_copy(folder.path());
        let mut bytes = fs::read(write_ahead_log(copy.path())).unwrap();
        bytes[synced + kept..].fill(0);
        fs::write(write_ahead_log(copy.path()), bytes).unwrap();
        let (mut log, machine) = open(copy.path()).unwrap();
        assert_eq!(log.get_log_state().await.unwrap().last_log_id.unwrap().index, 20);
        assert!(live_ids(&machine).len() < 20);
    }
}

#[test]
fn a_folder_that_is_locked_newer_or_incomplete_is_refused() {
    let folder = TempDir::new().unwrap();
    let (_log, machine) = open(folder.path()).unwrap();
    assert!(matches!(open(folder.path()), Err(OpenError::Locked(_))));
    let copy = crash_copy(folder.path());
    assert_eq!(open(copy.path()).unwrap().1.0.store.member(), machine.0.store.member());

    let copy = crash_copy(folder.path());
    fs::remove_dir_all(copy.path().join("db")).unwrap();
    assert!(matches!(open(copy.path()), Err(OpenError::Damaged { .. })), "it would vote again under its old id");

    let newer = TempDir::new().unwrap();
    fs::write(newer.path().join("identity"), "format = 3\n").unwrap();
    assert!(matches!(open(newer.path()), Err(OpenError::NewerFormat { format: 3, .. })));
    assert_eq!(fs::read_dir(newer.path()).unwrap().count(), 1);
}
