//! Arrays, dependencies, deadlines and running again.

use berth_ledger::{AllocationId, Kind, Promise};

use crate::tests::scenario::*;
use crate::{EndingCause, NodeOperation, SubmissionDraft};

#[test]
fn a_throttle_bounds_an_arrays_tasks_across_a_failover_and_the_array_ends_with_its_last() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let array = cluster.job("-g1 -a 1-5%2");
    assert_eq!(cluster.reason(array), "3 more to come: its throttle allows 2 at once");
    for index in 1..=5 {
        assert_eq!(cluster.running().len(), if index < 5 { 2 } else { 1 });
        cluster.exit(cluster.task(array, index).unwrap(), u8::from(index == 3));
        cluster.outage_until(second(index.into()));
    }
    assert_eq!(cluster.state(array), "failed");
    assert_eq!(cluster.reason(array), "1 of its 5 tasks did not complete");
}

#[test]
fn an_array_of_a_million_books_only_up_to_its_users_bound_and_is_cancelled_whole() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.bounds.bookings_per_user = 3);
    let array = cluster.job("-g1 -a 0-999999");
    // One runs, three are within the bound, and one passes it.
    assert_eq!((cluster.task(array, 4).is_some(), cluster.task(array, 5)), (true, None));
    cluster.write_and_settle(|scheduler, write| scheduler.cancel_task(write, array, 77)).unwrap();
    assert_eq!(cluster.state(cluster.task(array, 77).unwrap()), "cancelled");
    cluster.cancel(array);
    assert_eq!(
        cluster.states([array, cluster.task(array, 0).unwrap(), cluster.task(array, 4).unwrap()]),
        ["cancelled"; 3]
    );
    assert_eq!(cluster.running(), []);
}

#[test]
fn each_kind_of_dependency_follows_how_its_target_ended() {
    for (status, expected) in [(0, ["running", "cancelled", "running"]), (1, ["cancelled", "running", "running"])] {
        let mut cluster = Scenario::new(&fleet("n1", 0));
        let first = cluster.job("-n1");
        let kinds = ["afterok", "afternotok", "afterany"];
        let waiting = kinds.map(|kind| cluster.job(&format!("-d {kind}:{first}")));
        assert_eq!(cluster.states(waiting), ["queued"; 3]);
        assert_eq!(cluster.explain(waiting[0]).blocked_by, [first]);
        cluster.outage_until(second(1));
        cluster.exit(first, status);
        assert_eq!(cluster.states(waiting), expected);
        let submitted_later = kinds.map(|kind| cluster.job(&format!("-d {kind}:{first}")));
        assert_eq!(cluster.states(submitted_later), expected);
    }
}

#[test]
fn a_failure_ends_the_whole_chain_that_needed_it_with_the_reason() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let chain =
        [cluster.job("-n1"), cluster.job("-d afterok:1"), cluster.job("-d afterok:2"), cluster.job("-d afterany:3")];
    cluster.exit(chain[0], 1);
    assert_eq!(cluster.states(chain), ["failed", "cancelled", "cancelled", "running"]);
    assert_eq!(cluster.reason(chain[2]), "its dependency can never be met: allocation 2 did not succeed");
    assert!(cluster.refusal("-d afterok:99").contains("99"));
}

#[test]
fn after_waits_for_a_start_and_its_delay_and_any_needs_only_one() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (holder, next) = (cluster.job("-g1 -c1"), cluster.job("-g1 -c1"));
    let after = cluster.job(&format!("-d after:{next}+2"));
    let either = cluster.job(&format!("-d afterok:{next}?afterok:{holder}"));
    assert_eq!(cluster.states([after, either]), ["queued"; 2]);
    cluster.run_until(second(7));
    cluster.exit(holder, 0);
    assert_eq!((cluster.start(after), cluster.state(either).as_str()), (second(127), "running"));
}

#[test]
fn each_task_waits_for_its_counterpart_alone() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let first = cluster.job("-a 0-2");
    let second = cluster.job(&format!("-a 0-2 -d aftercorr:{first}"));
    let last = cluster.job(&format!("-d afterany:{second}"));
    cluster.exit(cluster.task(first, 2).unwrap(), 0);
    cluster.exit(cluster.task(first, 1).unwrap(), 1);
    let states = |cluster: &Scenario| [0, 1, 2].map(|index| cluster.task(second, index).map(|id| cluster.state(id)));
    assert_eq!(states(&cluster), [None, Some("cancelled".into()), Some("running".into())]);
    cluster.exit(cluster.task(first, 0).unwrap(), 0);
    for index in [0, 2] {
        assert_eq!(cluster.state(last), "queued");
        cluster.exit(cluster.task(second, index).unwrap(), 0);
    }
    assert_eq!(cluster.state(last), "running");
}

#[test]
fn singletons_of_one_user_and_name_run_one_at_a_time_in_order() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let same = [(); 3].map(|()| cluster.job("-d singleton"));
    let renamed = SubmissionDraft { name: "other".parse().unwrap(), ..draft(Kind::StreamedJob, "-d singleton") };
    let other_name =
        cluster.write_and_settle(|scheduler, write| scheduler.submit(write, renamed)).unwrap().allocation.unwrap();
    let other_user = cluster.by("ben").job("-d singleton");
    assert_eq!(cluster.running(), [same[0], other_name, other_user]);
    cluster.exit(same[0], 1);
    assert_eq!(cluster.states(same), ["failed", "running", "queued"]);
}

#[test]
fn a_job_that_cannot_end_by_its_deadline_never_runs() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    assert!(cluster.refusal("-t10 --deadline 00:09").contains("cannot end by its deadline"));
    let holder = cluster.job("-g1 -t60");
    let (hasty, patient) = (cluster.job("-g1 -t1 --deadline 00:02"), cluster.job("-g1 -t1 --deadline 00:10"));
    assert_eq!(cluster.reason(hasty), "waits for room before its deadline");
    cluster.run_until(second(61));
    assert_eq!(cluster.states([hasty, patient]), ["failed", "queued"]);
    cluster.exit(holder, 0);
    assert_eq!(cluster.state(patient), "running");
}

#[test]
fn only_a_job_that_asks_runs_again_after_its_node_fails_and_its_dependents_wait_for_that() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 0));
    let (again, once) = (cluster.job("--requeue"), cluster.job("-n1"));
    let follower = cluster.job(&format!("-d afterany:{again}"));
    assert_eq!([again, once].map(|id| cluster.layout(id)[..2].to_owned()), ["n1", "n1"]);
    cluster.cut_off("n1");
    cluster.run_until(second(20));
    cluster.operate_on_node("n1", NodeOperation::DeclareDead).unwrap();
    assert_eq!(cluster.states([again, once, follower]), ["running", "node_fail", "queued"]);
    assert_eq!((cluster.get(again).attempt, &cluster.layout(again)[..2]), (2, "n2"));
    cluster.end(again, EndingCause::Exited, Some(1));
    assert_eq!(cluster.states([again, follower]), ["failed", "running"]);
}

#[test]
fn a_preemptible_job_fills_a_gap_too_short_for_it_and_runs_again_afterwards() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let reservation = cluster.reserve("-g1 --at 00:02 -t1");
    let filler = cluster.job("-g1 -t60 --preemptible");
    assert_eq!((cluster.state(filler).as_str(), cluster.get(filler).promise), ("running", None));
    assert_eq!(cluster.get(filler).deadline(), Some(second(90)));
    cluster.run_until(minute(2));
    assert_eq!((cluster.state(reservation).as_str(), cluster.causes(reservation)), ("running", vec![]));
    assert_eq!(cluster.state(filler), "queued");
    cluster.run_until(minute(3));
    assert_eq!(cluster.state(filler), "running");
    assert_eq!(cluster.get(filler).deadline(), Some(minute(63)));
}

#[test]
fn a_preemptible_job_gives_way_after_its_warning_but_only_if_nothing_else_is_free() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let filler = cluster.job("-g1 -t600 --preemptible --signal USR1@20");
    let beside = cluster.job("-g1");
    assert_eq!((cluster.state(beside).as_str(), cluster.get(filler).deadline()), ("running", Some(minute(600))));
    let next = cluster.job("-g1");
    assert_eq!(cluster.get(filler).deadline(), Some(second(21)));
    assert_eq!(cluster.get(next).promise, Some(Promise::StartBy(second(51))));
    cluster.run_until(second(22));
    assert_eq!(cluster.running(), [beside, next]);
    assert_eq!(cluster.explain(filler).blocked_by, [] as [AllocationId; 0]);
}

#[test]
fn preemptible_jobs_give_way_for_memory_only_as_far_as_it_is_needed() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let [older, newer] = [(); 2].map(|()| cluster.job("--mem 2000 -t600 --preemptible"));
    cluster.reserve("--mem 3000 --at 00:10 -t10");
    cluster.reserve("--mem 3000 --at 00:20 -t10");
    cluster.job("--mem 1000 -t60");
    assert_eq!([older, newer].map(|id| cluster.get(id).deadline()), [Some(minute(600)); 2]);
    // There is memory for it until 00:10, so the other runs on until then.
    let last = cluster.job("--mem 1000 -t60");
    assert_eq!(cluster.state(last), "running");
    assert_eq!([older, newer].map(|id| cluster.get(id).deadline()), [Some(minute(600)), Some(second(570))]);
}

#[test]
fn an_array_that_misses_its_deadline_lets_its_running_task_finish() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let array = cluster.job("-g1 -t2 -a 0-2 --deadline 00:03");
    let first = cluster.task(array, 0).unwrap();
    cluster.run_until(second(70));
    assert_eq!(cluster.state(first), "running");
    cluster.exit(first, 0);
    assert_eq!(cluster.states([first, array]), ["completed", "failed"]);
}

#[test]
fn an_array_whose_counterparts_have_all_failed_already_ends_at_once() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let earlier = cluster.job("-g1 -a 0-2");
    cluster.cancel(earlier);
    let array = cluster.job(&format!("-a 0-2 -d aftercorr:{earlier}"));
    assert!(!cluster.get(array).is_live(), "{}", cluster.reason(array));
}

#[test]
fn a_requeued_job_that_never_ran_is_bound_by_its_dependency_as_it_now_stands() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let first = cluster.job("-g1");
    let [ok, not_ok] = ["afterok", "afternotok"].map(|kind| cluster.job(&format!("-g1 -d {kind}:{first}")));
    cluster.cancel(not_ok);
    cluster.exit(first, 1);
    cluster.requeue(first);
    cluster.exit(first, 0);
    assert_says(cluster.try_requeue(not_ok).unwrap_err(), "can never be met: allocation 1 succeeded");
    cluster.requeue(ok);
    assert_eq!(cluster.states([ok, not_ok]), ["running", "cancelled"]);
}

#[test]
fn maintenance_from_now_begins_once_a_preemptible_job_has_given_way() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let filler = cluster.job("-g1 -t600 --preemptible");
    let order = NodeOperation::DrainFor { gpu: None, reason: "fan".into(), start: None, until: minute(60) };
    let window = cluster.operate_on_node("n1", order).unwrap()[0];
    assert_eq!(cluster.start(window), second(31));
    cluster.run_until(minute(1));
    assert_eq!(cluster.states([window, filler]), ["running", "queued"]);
}

#[test]
fn a_job_whose_dependency_runs_again_waits_for_it_once_it_has_no_promise() {
    for was_booked in [true, false] {
        let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
        let first = cluster.job("-g1 -w n1");
        cluster.exit(first, 0);
        if !was_booked {
            cluster.operate_on_node("n2", NodeOperation::Drain { gpu: None, reason: "fan".into() }).unwrap();
        }
        let second = cluster.job("-g1 -x n1 -d singleton --begin 00:10");
        cluster.requeue(first);
        let order = NodeOperation::DrainFor { gpu: None, reason: "fan".into(), start: None, until: minute(20) };
        cluster.operate_on_node("n2", if was_booked { order } else { NodeOperation::Resume { gpu: None } }).unwrap();
        assert_eq!(cluster.reason(second), "waits for allocation 1, which has its name, to end");
        cluster.exit(first, 0);
        assert_eq!(cluster.state(second), "booked");
    }
}
