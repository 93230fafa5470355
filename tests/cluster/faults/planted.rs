//! Each judge catches the fault that it is there for, and each guard alone makes its fault harmless.

use std::time::Duration;

use berth_proto::v1::{self, State};

use super::checker::Breach;
use super::history::{Op, Outcome, has_ended};
use super::locking_jobs::Life;
use super::snapshots::book_behind_a_snapshot;
use super::testbed::Rig;
use super::workload::{Ask, Report, Workload, cancel};
use crate::harness::eventually;
use crate::support::host_faults::Tail;

fn all_of_n1() -> Ask {
    Ask::gpus(4).on("n1")
}

/// A job holds every GPU of a node, and then another job asks for them.
fn book_the_same_gpus_twice(planted: &str) -> (Outcome, Report) {
    let rig = Rig::lone(planted);
    let workload = Workload::quiet(&rig);
    workload.launch(all_of_n1().running(&rig.jobs, Life::Resident, 0));
    let second = workload.call(all_of_n1().running(&rig.jobs, Life::Millis(0), 0));
    (second, workload.report(&rig))
}

#[test]
fn a_bad_plan_with_no_overlap_check_is_caught_by_the_histories_and_the_audit() {
    let (_, report) = book_the_same_gpus_twice("BadPlan,NoOverlapCheck");
    assert!(report.verdict.found(Breach::Overlap), "{report}");
    assert!(report.audit.status == Some(1) && report.audit.stdout.contains("G1"), "{report}");
}

#[test]
fn a_bad_plan_alone_does_no_harm() {
    let (second, report) = book_the_same_gpus_twice("BadPlan");
    // A sound planner would have booked it for later.
    assert!(matches!(&second, Outcome::Done(second) if second.state() == State::Queued), "{second:?}");
    report.assert_silent();
}

/// Cancels a job that outlives SIGTERM, with another waiting for its GPUs.
fn hand_over_from_a_job_that_is_slow_to_die(planted: &str) -> (v1::Allocation, Report) {
    let rig = Rig::lone(planted);
    let mut workload = Workload::quiet(&rig);
    let first = workload.launch(all_of_n1().running(&rig.jobs, Life::SlowToDie, 0));
    let second = workload.done(all_of_n1().running(&rig.jobs, Life::Millis(0), 0));
    assert_eq!(workload.done(cancel(first.id)).state(), State::Cancelled, "the release was not taken for granted");
    eventually("the second job has begun", || rig.jobs.launches().len() == 2);
    workload.drain();
    (workload.done(Op::Get(second.id)), workload.report(&rig))
}

#[test]
fn a_false_release_with_an_open_gate_is_caught_on_the_node() {
    let (_, report) = hand_over_from_a_job_that_is_slow_to_die("FalseRelease,OpenGate");
    assert_eq!(report.clashes.len(), 1, "{report}");
    assert!(!report.verdict.found(Breach::Overlap), "the ledger cannot know of it: {report}");
}

#[test]
fn a_false_release_alone_does_no_harm() {
    let (second, report) = hand_over_from_a_job_that_is_slow_to_die("FalseRelease");
    // The false release drops the exit status, which is the planted fault itself.
    assert_eq!((second.state(), report.locks_taken, report.clashes.len()), (State::Completed, 8, 0), "{report}");
    assert!(report.verdict.findings.iter().all(|(breach, _)| *breach == Breach::WrongEnding), "{report}");
    assert_eq!(report.audit.status, Some(0), "{report}");
}

/// With one controller, since an election or a snapshot would sync the log.
fn cut_the_power_after_a_booking(planted: &str, tail: Tail) -> Report {
    let mut rig = Rig::lone(planted);
    // A restart puts the set-up on disk.
    rig.kill_all();
    rig.start_all();
    let workload = Workload::quiet(&rig);
    workload.done(all_of_n1().no_sooner_than_in(Duration::from_hours(1)));
    rig.cut_power(tail);
    workload.report(&rig)
}

#[test]
fn a_reply_before_the_sync_is_caught_by_a_power_cut() {
    for tail in [Tail::Cut, Tail::Zeroed] {
        let report = cut_the_power_after_a_booking("ReplyBeforeSync", tail);
        assert!(report.verdict.found(Breach::LostWrite), "{tail:?}: {report}");
        cut_the_power_after_a_booking("", tail).assert_silent();
    }
}

/// Once it leads, that controller books the retry again, which the others refuse.
#[test]
fn keys_left_out_of_a_snapshot_are_caught_by_the_digests_and_double_no_write() {
    let (rig, workload, booking) = book_behind_a_snapshot("KeysLeftOut");
    eventually("that controller has withdrawn", || {
        rig.cluster.cli.run(&format!("cluster transfer {}", rig.cluster.address(0)));
        workload.done(booking.clone());
        rig.cluster.controllers[0].log().contains("differs from the majority's")
    });
    assert_eq!(rig.ledger().allocations.iter().filter(|it| !has_ended(it)).count(), 1);
}
