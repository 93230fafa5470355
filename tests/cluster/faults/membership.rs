//! While jobs run, a group grows, loses its leader, shrinks, and is lost and restored.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use berth_proto::v1::{self, State};

use super::checker::devices;
use super::history::Op;
use super::locking_jobs::JobLength;
use super::testbed::Testbed;
use super::workload::{Report, RequestBuilder, Workload};
use crate::harness::eventually;

#[test]
fn a_group_grows_loses_its_leader_shrinks_and_is_restored_while_jobs_run() {
    let mut testbed = Testbed::start();
    let mut workload = Workload::with_clients(&testbed, 4);
    for _ in 0..2 {
        let joiner = testbed.start_new_controller();
        testbed.cluster.cli.ok(&format!("cluster add {} --timeout 60", testbed.cluster.address(joiner)));
        testbed.group.push(joiner);
        workload.use_current_group(&testbed);
        workload.await_writes(5);
    }
    let lost = testbed.await_settled().leader;
    assert_eq!(testbed.group.len(), 5);
    testbed.controller(lost).kill();
    workload.await_writes(10);
    remove(&mut testbed, lost);
    let leader = testbed.await_settled().leader;
    remove(&mut testbed, leader);
    workload.use_current_group(&testbed);
    testbed.await_settled();
    workload.await_writes(10);

    let backing_up = workload.now();
    testbed.cluster.cli.ok("cluster backup ledger.berth --timeout 60");
    let backing_up = backing_up..workload.now();
    workload.await_writes(10);
    workload.stop_clients();
    workload.cancel_all_but_long_jobs();
    let forgotten =
        workload.launch(RequestBuilder::gpus(2).on("n1").running(&testbed.jobs, JobLength::UntilStopped, 0));
    let before_restore = workload.report(&testbed);
    before_restore.assert_no_violations();

    restore_onto_other_addresses(&mut testbed);
    let mut workload = Workload::watchers_only(&testbed);
    workload.cancel_all_but_long_jobs();
    workload.start_clients(5);
    let launches = testbed.jobs.launches().len();
    eventually("more jobs have run", || testbed.jobs.launches().len() >= launches + 5);
    workload.stop_clients();
    // The job that the backup lacks is still running, so nothing that has started since may have had its devices.
    let since = testbed.ledger().allocations.into_iter().filter(|allocation| allocation.id > forgotten.id);
    for started in since.filter(|allocation| allocation.attempt > 0) {
        let shares = devices(&started).any(|device| devices(&forgotten).any(|held| held == device));
        assert!(!shares, "{started:?} shares with {forgotten:?}");
    }
    workload.end_all_work();
    for long_job in &before_restore.ledger.allocations[..2] {
        let ended = workload.call_ok(Op::Get(long_job.id));
        let status = if ended.nodes[0].name == "n1" { (State::Completed, 0) } else { (State::Failed, 7) };
        assert_eq!((ended.state(), ended.exit_code, ended.attempt), (status.0, Some(status.1), 1), "{ended:?}");
    }
    // Once it has ended, its GPUs are offered again.
    workload.launch(RequestBuilder::gpus(4).on("n1").running(&testbed.jobs, JobLength::Millis(0), 0));
    assert_lost_only_what_followed_the_backup(&before_restore, backing_up, forgotten.id, &workload.finish(&testbed));
}

fn remove(testbed: &mut Testbed, member: usize) {
    testbed.cluster.cli.ok(&format!("cluster remove {} --timeout 60", testbed.cluster.address(member)));
    testbed.group = testbed.others(member);
    testbed.controller(member).kill();
}

fn restore_onto_other_addresses(testbed: &mut Testbed) {
    testbed.kill_all();
    testbed.group = (0..3).map(|_| testbed.start_new_controller()).collect();
    let addresses = Vec::from_iter(testbed.group.iter().map(|&member| testbed.cluster.address(member))).join(",");
    testbed.cluster.cli_through(testbed.group[0]).ok(&format!("cluster restore ledger.berth {addresses} --timeout 60"));
    for agent in &mut testbed.cluster.agents {
        agent.kill();
        agent.command.args(["--controllers", &addresses]);
        agent.start();
    }
    testbed.await_recovery();
}

/// `recovered` is a job that the backup lacks. It was running, so its node reports it and it comes back.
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
