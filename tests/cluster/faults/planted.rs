//! Each checker catches the planted fault that it exists for. With one of two safeguards still in place, no harm is
//! done.

use std::time::Duration;

use berth_proto::v1::{self, State};

use super::checker::Violation;
use super::history::{Op, Outcome, has_ended};
use super::locking_jobs::JobLength;
use super::snapshots::book_behind_a_snapshot;
use super::testbed::Testbed;
use super::workload::{Report, RequestBuilder, Workload, cancel};
use crate::harness::eventually;
use crate::support::host_faults::UnsyncedTail;

fn all_of_n1() -> RequestBuilder {
    RequestBuilder::gpus(4).on("n1")
}

/// A job holds every GPU of a node, and then another job asks for them.
fn book_the_same_gpus_twice(planted: &str) -> (Outcome, Report) {
    let testbed = Testbed::one_controller(planted);
    let workload = Workload::watchers_only(&testbed);
    workload.launch(all_of_n1().running(&testbed.jobs, JobLength::UntilStopped, 0));
    let second = workload.call(all_of_n1().running(&testbed.jobs, JobLength::Millis(0), 0));
    (second, workload.report(&testbed))
}

#[test]
fn a_bad_plan_with_holds_that_lack_their_gpus_is_caught_by_the_histories_and_the_audit() {
    let (_, report) = book_the_same_gpus_twice("BadPlan,HoldsWithoutGpus");
    assert!(report.history_check.has(Violation::Overlap), "{report}");
    assert!(report.audit.status == Some(1) && report.audit.stdout.contains("G1"), "{report}");
}

#[test]
fn a_bad_plan_alone_does_no_harm() {
    let (second, report) = book_the_same_gpus_twice("BadPlan");
    // A correct planner would have booked it for later. The ledger refused the bad plan, so it is left queued.
    assert!(matches!(&second, Outcome::Done(second) if second.state() == State::Queued), "{second:?}");
    report.assert_no_violations();
}

/// Cancels a job that outlives SIGTERM, with another waiting for its GPUs.
fn hand_over_from_a_job_that_is_slow_to_die(planted: &str) -> (v1::Allocation, Report) {
    let testbed = Testbed::one_controller(planted);
    let mut workload = Workload::watchers_only(&testbed);
    let first = workload.launch(all_of_n1().running(&testbed.jobs, JobLength::SlowToDie, 0));
    let second = workload.call_ok(all_of_n1().running(&testbed.jobs, JobLength::Millis(0), 0));
    assert_eq!(workload.call_ok(cancel(first.id)).state(), State::Cancelled, "the release was not taken for granted");
    eventually("the second job has begun", || testbed.jobs.launches().len() == 2);
    workload.end_all_work();
    (workload.call_ok(Op::Get(second.id)), workload.report(&testbed))
}

#[test]
fn a_false_release_with_an_open_gate_is_caught_on_the_node() {
    let (_, report) = hand_over_from_a_job_that_is_slow_to_die("FalseRelease,OpenGate");
    assert_eq!(report.clashes.len(), 1, "{report}");
    assert!(!report.history_check.has(Violation::Overlap), "the ledger cannot know of it: {report}");
}

#[test]
fn a_false_release_alone_does_no_harm() {
    let (second, report) = hand_over_from_a_job_that_is_slow_to_die("FalseRelease");
    // The false release drops the exit status, which is the planted fault itself.
    assert_eq!((second.state(), report.locks_taken, report.clashes.len()), (State::Completed, 8, 0), "{report}");
    assert!(
        report.history_check.violations.iter().all(|(violation, _)| *violation == Violation::WrongEnding),
        "{report}"
    );
    assert_eq!(report.audit.status, Some(0), "{report}");
}

/// This uses one controller, since an election or a snapshot would sync the log.
fn cut_the_power_after_a_booking(planted: &str, tail: UnsyncedTail) -> Report {
    let mut testbed = Testbed::one_controller(planted);
    // A restart syncs what was written so far, so that only the booking can be lost.
    testbed.kill_all();
    testbed.start_all();
    let workload = Workload::watchers_only(&testbed);
    workload.call_ok(all_of_n1().not_before_in(Duration::from_hours(1)));
    testbed.cut_power(tail);
    workload.report(&testbed)
}

#[test]
fn a_reply_before_the_sync_is_caught_by_a_power_cut() {
    for tail in [UnsyncedTail::Cut, UnsyncedTail::Zeroed] {
        let report = cut_the_power_after_a_booking("ReplyBeforeSync", tail);
        assert!(report.history_check.has(Violation::LostWrite), "{tail:?}: {report}");
        cut_the_power_after_a_booking("", tail).assert_no_violations();
    }
}

/// Once it leads, the controller that lacks the key books the retry a second time, and the others refuse that entry.
#[test]
fn keys_left_out_of_a_snapshot_are_caught_by_the_digests_and_double_no_write() {
    let (testbed, workload, booking) = book_behind_a_snapshot("KeysLeftOut");
    eventually("that controller has withdrawn", || {
        testbed.cluster.cli.run(&format!("cluster transfer {}", testbed.cluster.address(0)));
        workload.call_ok(booking.clone());
        testbed.cluster.controllers[0].log().contains("differs from the majority's")
    });
    assert_eq!(testbed.ledger().allocations.iter().filter(|it| !has_ended(it)).count(), 1);
}
