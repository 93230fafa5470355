//! The life of a group: it grows, loses its leader, shrinks, and is lost and restored, while jobs run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use berth_proto::v1::{self, State};

use super::checker::devices;
use super::history::Op;
use super::locking_jobs::Life;
use super::testbed::Rig;
use super::workload::{Ask, Report, Workload};
use crate::harness::eventually;

#[test]
fn a_group_grows_loses_its_leader_shrinks_and_is_restored_while_jobs_run() {
    let mut rig = Rig::start();
    let mut workload = Workload::busy(&rig, 4);
    for _ in 0..2 {
        let joiner = rig.start_new_controller();
        rig.cluster.cli.ok(&format!("cluster add {} --timeout 60", rig.cluster.address(joiner)));
        rig.group.push(joiner);
        workload.follow(&rig);
        workload.await_writes(5);
    }
    let lost = rig.settle().leader;
    assert_eq!(rig.group.len(), 5);
    rig.controller(lost).kill();
    workload.await_writes(10);
    remove(&mut rig, lost);
    let leader = rig.settle().leader;
    remove(&mut rig, leader);
    workload.follow(&rig);
    rig.settle();
    workload.await_writes(10);

    let backing_up = workload.now();
    rig.cluster.cli.ok("cluster backup ledger.berth --timeout 60");
    let backing_up = backing_up..workload.now();
    workload.await_writes(10);
    workload.stop_competing();
    workload.cancel_all_but_residents();
    let forgotten = workload.launch(Ask::gpus(2).on("n1").running(&rig.jobs, Life::Resident, 0));
    let first_life = workload.report(&rig);
    first_life.assert_silent();

    restore_onto_other_addresses(&mut rig);
    let mut workload = Workload::quiet(&rig);
    workload.cancel_all_but_residents();
    workload.compete(5);
    let launches = rig.jobs.launches().len();
    eventually("more jobs have run", || rig.jobs.launches().len() >= launches + 5);
    workload.stop_competing();
    // With the forgotten job still running, nothing that has started may have had its devices.
    let since = rig.ledger().allocations.into_iter().filter(|allocation| allocation.id > forgotten.id);
    for started in since.filter(|allocation| allocation.attempt > 0) {
        let shares = devices(&started).any(|device| devices(&forgotten).any(|held| held == device));
        assert!(!shares, "{started:?} shares with {forgotten:?}");
    }
    workload.drain();
    for resident in &first_life.ledger.allocations[..2] {
        let ended = workload.done(Op::Get(resident.id));
        let status = if ended.nodes[0].name == "n1" { (State::Completed, 0) } else { (State::Failed, 7) };
        assert_eq!((ended.state(), ended.exit_code, ended.attempt), (status.0, Some(status.1), 1), "{ended:?}");
    }
    // Once it has ended, its GPUs are offered again.
    workload.launch(Ask::gpus(4).on("n1").running(&rig.jobs, Life::Millis(0), 0));
    assert_lost_only_what_followed_the_backup(&first_life, backing_up, forgotten.id, &workload.finish(&rig));
}

fn remove(rig: &mut Rig, member: usize) {
    rig.cluster.cli.ok(&format!("cluster remove {} --timeout 60", rig.cluster.address(member)));
    rig.group = rig.others(member);
    rig.controller(member).kill();
}

fn restore_onto_other_addresses(rig: &mut Rig) {
    rig.kill_all();
    rig.group = (0..3).map(|_| rig.start_new_controller()).collect();
    let addresses = Vec::from_iter(rig.group.iter().map(|&member| rig.cluster.address(member))).join(",");
    rig.cluster.cli_through(rig.group[0]).ok(&format!("cluster restore ledger.berth {addresses} --timeout 60"));
    for agent in &mut rig.cluster.agents {
        agent.kill();
        agent.command.args(["--controllers", &addresses]);
        agent.start();
    }
    rig.await_recovery();
}

/// `recovered` was running, so its node brings it back.
fn assert_lost_only_what_followed_the_backup(
    first: &Report,
    backing_up: Range<Duration>,
    recovered: u64,
    second: &Report,
) {
    assert!(second.ledger.allocations.iter().any(|it| it.id == recovered));
    let names = |list: &v1::ListResponse| {
        Vec::from_iter(list.allocations.iter().filter(|it| it.id != recovered).map(|it| (it.id, it.key.clone())))
    };
    let (before, restored, after) = (names(&first.ledger), names(&second.history.start), names(&second.ledger));
    assert!(before.starts_with(&restored) && restored.len() < before.len(), "{restored:?} of {before:?}");
    let last_id = first.ledger.allocations.last().unwrap().id;
    assert!(after[restored.len()..].iter().all(|(id, _)| *id > last_id), "an id up to {last_id} is reused: {after:?}");

    let kept = |key: &str| second.history.start.allocations.iter().find(|kept| kept.key == key);
    for call in first.history.calls.iter().filter(|call| call.returned < backing_up.start) {
        for seen in call.seen() {
            assert!(kept(&seen.key).is_some_and(|kept| kept.version >= seen.version), "the backup lacks {seen:?}");
        }
    }
    let sent_in_time = first.history.creates().filter(|(_, call)| call.invoked < backing_up.end);
    let sent_in_time: BTreeSet<_> = sent_in_time.map(|(request, _)| &request.key).collect();
    assert!(restored.iter().all(|(_, key)| sent_in_time.contains(key)), "{restored:?}");
}
