//! The data folder: its lock, its state, and how long output is kept.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use prost::Message;
use tempfile::TempDir;

use crate::Error;
use crate::reconciler::{AttemptKey, AttemptRecord};
use crate::storage::{AttemptFolder, AttemptStore, DEFAULT_RETENTION, DataFolder, OutputSource};

#[test]
fn a_data_folder_has_one_agent_at_a_time_and_keeps_its_identity() {
    let data = TempDir::new().unwrap();
    let (store, first) = DataFolder::open(data.path()).unwrap();
    assert!(matches!(DataFolder::open(data.path()), Err(Error::Locked(_))));
    drop(store);
    let (_, second) = DataFolder::open(data.path()).unwrap();
    assert_eq!((second.machine, second.incarnation), (first.machine, first.incarnation + 1));
}

#[test]
fn a_newer_or_damaged_state_is_refused_and_left_as_it_is() {
    for (json, cause) in [(r#"{"format": 2}"#, "state.json has format 2"), ("{", "state.json: EOF")] {
        let data = TempDir::new().unwrap();
        let path = data.path().join("state.json");
        fs::write(&path, json).unwrap();
        assert!(DataFolder::open(data.path()).err().unwrap().to_string().contains(cause));
        assert_eq!(fs::read_to_string(path).unwrap(), json);
    }
}

#[test]
fn forgotten_attempts_go_by_age_and_then_oldest_first_by_size() {
    let data = TempDir::new().unwrap();
    let attempts = DataFolder::open(data.path()).unwrap().0.attempts();
    let folder = |days| attempts.folder(AttemptKey { epoch: 1, allocation: days, number: 1 });
    let now = SystemTime::now();
    for days in [1, 2, 6, 8, 9] {
        fs::create_dir(folder(days).0).unwrap();
        let noise: Vec<_> = (0..1 << 13).flat_map(|_| uuid::Uuid::new_v4().into_bytes()).collect();
        fs::write(if days == 9 { folder(days).record() } else { folder(days).log() }, noise).unwrap();
        let written = File::open(folder(days).0).unwrap();
        written.set_modified(now - Duration::from_secs(days * 24 * 3600)).unwrap();
    }
    let kept = || (1..10).filter(|&days| folder(days).0.exists()).collect::<Vec<_>>();
    attempts.prune(DEFAULT_RETENTION, now).unwrap();
    assert_eq!(kept(), [1, 2, 6, 9]);
    let mut tight = DEFAULT_RETENTION;
    tight.bytes = 320 << 10;
    attempts.prune(tight, now).unwrap();
    assert_eq!(kept(), [1, 2, 9]);
}

#[test]
fn the_ended_steps_of_a_running_job_cannot_fill_the_spool() {
    let data = TempDir::new().unwrap();
    let attempts = DataFolder::open(data.path()).unwrap().0.attempts();
    let folder = attempts.folder(AttemptKey { epoch: 1, allocation: 1, number: 1 });
    fs::create_dir(&folder.0).unwrap();
    fs::write(folder.record(), "").unwrap();
    for step in [1, 2] {
        folder.spool(step).create().unwrap().append(crate::storage::spool::Stream::Stdout, &[b'x'; 5 << 20]).unwrap();
    }
    folder.store_ending(1, &Default::default()).unwrap();
    let first = |step| folder.spool(step).read_from(0).next().unwrap().remove(0).content.unwrap();
    let is_thinned = |step| matches!(first(step), berth_proto::v1::output::Content::Dropped(_));
    let (mut tight, later) = (DEFAULT_RETENTION, SystemTime::now() + Duration::from_secs(100));
    tight.bytes = 1;
    for (keep, expected) in [(DEFAULT_RETENTION, [false, false]), (tight, [true, false])] {
        attempts.prune(keep, later).unwrap();
        assert_eq!([1, 2].map(is_thinned), expected);
    }
}

#[test]
fn results_outlast_the_output_and_an_ending_stands_in_for_one_that_was_lost() {
    let data = TempDir::new().unwrap();
    let attempts = DataFolder::open(data.path()).unwrap().0.attempts();
    let [kept, lost, recent] =
        [(1, 1), (1, 2), (2, 3)].map(|(epoch, allocation)| AttemptKey { epoch, allocation, number: 1 });
    for key in [kept, recent] {
        let result = berth_proto::v1::AttemptReport { id: Some(key.into()), ..Default::default() };
        attempts.store_result(key, &result).unwrap();
    }
    fs::create_dir(attempts.folder(lost).0).unwrap();
    attempts.folder(lost).store_ending(0, &Default::default()).unwrap();
    let after_days = |days: u64| {
        attempts.prune(DEFAULT_RETENTION, SystemTime::now() + Duration::from_secs(days * 24 * 3600)).unwrap();
        Vec::from_iter(attempts.results(2, &[lost]).iter().map(|result| result.id.unwrap().allocation))
    };
    assert_eq!([0, 8, 31].map(after_days), [vec![2, 1], vec![1], vec![]]);
}

/// An attempt of `user` whose steps from 1 on have each spooled this many MiB.
fn with_output(attempts: &AttemptStore, allocation: u64, user: &str, steps: &[usize]) -> AttemptFolder {
    let folder = attempts.folder(AttemptKey { epoch: 1, allocation, number: 1 });
    fs::create_dir(&folder.0).unwrap();
    let assignment = berth_proto::v1::Assignment { user: user.into(), ..Default::default() };
    fs::write(folder.record(), AttemptRecord { assignment, ..Default::default() }.encode_to_vec()).unwrap();
    for (step, mib) in (1..).zip(steps) {
        fs::write(folder.source(step), OutputSource { user: user.into(), files: None }.encode_to_vec()).unwrap();
        folder
            .spool(step)
            .create()
            .unwrap()
            .append(crate::storage::spool::Stream::Stdout, &vec![b'x'; mib << 20])
            .unwrap();
    }
    folder
}

#[test]
fn a_user_with_much_output_loses_or_waits_for_only_their_own() {
    let data = TempDir::new().unwrap();
    let attempts = DataFolder::open(data.path()).unwrap().0.attempts();
    let (now, mut keep) = (SystemTime::now(), DEFAULT_RETENTION);
    keep.bytes = 6 << 20;
    let forgotten = [(1, "ana", 1), (2, "bo", 3), (3, "bo", 3), (4, "bo", 3)].map(|(id, user, mib)| {
        let folder = with_output(&attempts, id, user, &[mib]);
        folder.forget().unwrap();
        File::open(&folder.0).unwrap().set_modified(now - Duration::from_secs(3600 / id)).unwrap();
        folder
    });
    let running = [with_output(&attempts, 5, "ana", &[2]), with_output(&attempts, 6, "bo", &[2, 2, 2, 2])];
    attempts.prune(keep, now).unwrap();
    assert_eq!(forgotten.map(|folder| folder.0.exists()), [true, false, false, true]);
    let mut writers = running.each_ref().map(|folder| folder.spool(9).create().unwrap());
    writers
        .iter_mut()
        .for_each(|writer| writer.append(crate::storage::spool::Stream::Stdout, &[b'x'; 1 << 20]).unwrap());
    assert_eq!(writers.each_mut().map(|writer| writer.has_room()), [true, false]);
}

#[test]
fn steps_without_number_leave_a_bounded_amount_behind() {
    let data = TempDir::new().unwrap();
    let attempts = DataFolder::open(data.path()).unwrap().0.attempts();
    let folder = with_output(&attempts, 1, "ana", &[0; 200]);
    (1..=200).for_each(|step| fs::write(folder.ending_file(step), "").unwrap());
    let mut keep = DEFAULT_RETENTION;
    keep.bytes = 64 << 10;
    attempts.prune(keep, SystemTime::now()).unwrap();
    assert!(fs::read_dir(&folder.0).unwrap().count() < 100);
    assert!(folder.source(200).exists() && folder.last_evicted_step() > 150);
}
