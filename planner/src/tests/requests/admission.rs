//! Each rule of the policy, on each way in.

use berth_ledger::{AllocationId, ExceptionCause, Kind, Obstacle, Span};

use crate::tests::scenario::*;
use crate::{NodeOperation, SubmissionDraft};

/// A rule that jobs like `ASKED` came to break after they were admitted, and the refusal.
const TIGHTENED: [(&str, &str); 7] = [
    ("max_limit_s = 600", "ask for 10m or less"),
    ("partitions.p = { nodes = 'n[1-2]', max_limit_s = 600 }", "partition p allows a limit of 10m at most"),
    ("partitions.p = { nodes = 'n[1-2]', users = ['cy'] }", "partition p is not open to bo"),
    ("accounts.lab.users = ['cy']", "bo may not use the account lab"),
    ("users.bo.caps.gpus = 1", "user bo may hold 1 GPU at once"),
    ("accounts.lab.caps.gpus = 1", "account lab may hold 1 GPU at once"),
    (
        "partitions.p = { nodes = 'n[1-2]', accounts = ['other'] }\naccounts = { lab = {}, other = {} }",
        "not open to bo",
    ),
];
const ASKED: &str = "--gpus 2 -A lab -t 20";

#[test]
fn a_tightened_rule_holds_for_a_submit_an_update_an_extension_and_a_requeue() {
    for (policy, refusal) in TIGHTENED {
        let mut cluster = Scenario::new(&fleet("n[1-2]", 4));
        let [ended, running, held] = ["", "", "--hold"].map(|more| cluster.by("bo").job(&format!("{ASKED} {more}")));
        let (array, reservation) = (cluster.job(&format!("{ASKED} --array 0")), cluster.reserve(ASKED));
        let task = cluster.task(array, 0).unwrap();
        [ended, task].into_iter().for_each(|id| cluster.exit(id, 1));
        cluster.by("ana").set_policy(policy);
        for user in ["bo", "ana"] {
            for id in [ended, running, task] {
                assert_says(cluster.by(user).try_requeue(id).unwrap_err(), refusal);
            }
            for id in [running, reservation] {
                assert_says(cluster.extend(id, minute(21)).unwrap_err(), refusal);
            }
            assert_says(cluster.update(held, "--gpus 2 -A lab -t 21").unwrap_err(), refusal);
            assert_says(cluster.update(held, &format!("{ASKED} --preemptible")).unwrap_err(), refusal);
        }
        assert_says(cluster.by("bo").refusal(ASKED), refusal);
        assert_says(cluster.reservation_refusal(ASKED), refusal);
        // What has no bearing on its place can still change.
        cluster.update(held, &format!("{ASKED} --comment later")).unwrap();
        assert_eq!(cluster.states([ended, running, array]), ["failed", "running", "failed"], "{policy}");
    }
}

#[test]
fn berths_own_requeue_keeps_the_admission_that_a_job_had() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let job = cluster.job("-g1 -t20 --requeue");
    cluster.set_policy("max_limit_s = 600");
    cluster.end(job, crate::EndingCause::NodeFault, Some(1));
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).attempt), ("running", 2));
}

#[test]
fn a_requeue_and_a_change_of_account_count_against_the_cap_on_waiting_jobs() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.set_policy("accounts = { lab.caps.waiting_jobs = 1, other = {} }");
    let ended = cluster.job("-g1 -A lab");
    cluster.exit(ended, 0);
    let [running, waiting, elsewhere] =
        ["lab", "lab", "other"].map(|account| cluster.job(&format!("-g1 -A {account}")));
    let refusals = [cluster.try_requeue(ended), cluster.try_requeue(running), cluster.update(elsewhere, "-g1 -A lab")];
    refusals.into_iter().for_each(|it| assert_says(it.unwrap_err(), "account lab may have 1 jobs waiting"));
    cluster.update(waiting, "-g1 -A lab -t5").unwrap();
}

#[test]
fn a_requeue_or_an_update_that_could_never_run_is_refused_and_loses_nothing() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let reservation = cluster.reserve("--gpus 1 -t 60");
    let [inside, hasty] =
        [format!("--in {reservation}"), "-t5 --deadline 00:10".into()].map(|flags| cluster.job(&flags));
    let [follower, held] = [format!("-d afterok:{hasty}"), "--hold".into()].map(|flags| cluster.job(&flags));
    [inside, hasty].into_iter().for_each(|id| cluster.exit(id, 1));
    cluster.release(reservation).unwrap();
    cluster.skip_to(minute(6));
    assert_says(cluster.try_requeue(inside).unwrap_err(), "allocation 1 has ended");
    assert_says(cluster.try_requeue(hasty).unwrap_err(), "cannot end by its deadline");
    assert_says(cluster.try_requeue(follower).unwrap_err(), "can never be met");
    let doomed = |old: &berth_ledger::Submission| Ok(draft(old.kind.clone(), &format!("-d afterok:{hasty}")));
    let dependency_results = cluster.dependency_results();
    let updated =
        cluster.write_and_settle(|scheduler, write| scheduler.update(write, held, doomed, dependency_results));
    assert_says(updated.unwrap_err().to_string(), "can never be met");
    assert_eq!(cluster.state(held), "queued");
}

fn all_waiting(cluster: &mut Scenario, more: &str) -> [AllocationId; 5] {
    ["", "--array 0-1", "--preemptible", "--hold", "--begin 00:30"]
        .map(|kind| cluster.job(&format!("-t5 {more} {kind}")))
}

#[test]
fn losing_access_holds_waiting_jobs_back_until_it_returns() {
    for (closed, named) in [
        ("partitions.p = { nodes = 'n1', users = ['cy'] }", "partition p"),
        ("accounts.lab.users = ['cy']", "account lab"),
    ] {
        let mut cluster = Scenario::new(&fleet("n1", 1));
        let running = cluster.by("bo").job("-g1 -A lab -t10");
        let waiting = all_waiting(&mut cluster, "-g1 -A lab");
        let reservation = cluster.reserve("-g1 -A lab -t5 --at 01:00");
        cluster.by("ana").set_policy(closed);
        cluster.release(waiting[3]).unwrap();
        cluster.run_until(second(1));
        assert_eq!(cluster.causes(waiting[0]), [ExceptionCause::OperatorOrder]);
        cluster.outage_until(second(2));
        cluster.exit(running, 0);
        cluster.skip_to(minute(60));
        assert_eq!(cluster.running(), []);
        for id in [waiting[0], waiting[2], waiting[3], waiting[4], cluster.task(waiting[1], 0).unwrap(), reservation] {
            assert_eq!(cluster.explain(id).obstacle, Some(Obstacle::Access), "{}", cluster.reason(id));
            assert_says(cluster.reason(id), &format!("bo may no longer use {named}"));
        }
        cluster.set_policy("[policy]");
        assert_eq!(cluster.states([reservation, waiting[0]]), ["running", "booked"]);
    }
}

#[test]
fn a_booking_moves_off_a_partition_that_closes_and_keeps_off_a_node_that_joins_one() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let [_, long, booked] =
        ["-w n1 -t10", "-w n2 -t20", "-t5"].map(|flags| cluster.by("bo").job(&format!("-g1 {flags}")));
    cluster.by("ana").set_policy("partitions.p = { nodes = 'n1', users = ['cy'] }");
    cluster.run_until(second(1));
    assert!(cluster.layout(booked).starts_with("n2"), "{}", cluster.layout(booked));
    cluster.skip_to(minute(10));
    // Another user's job of the same shape is not passed over for it.
    let others = cluster.by("cy").job("-g1 -t5");
    assert_eq!(cluster.states([long, booked, others]), ["running", "booked", "running"]);
}

#[test]
fn a_user_with_whom_a_reservation_is_no_longer_shared_starts_nothing_more_in_it() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let reservation = cluster.reserve("-g1 -t60 --share-with bo");
    let jobs = [(); 2].map(|()| cluster.by("bo").job(&format!("--in {reservation} -g1 -t5")));
    cluster.by("ana").update(reservation, "-g1 -t60").unwrap();
    cluster.exit(jobs[0], 0);
    cluster.run_until(second(1));
    assert_eq!(cluster.reason(jobs[1]), "held back: bo may no longer use reservation 1");
    assert_says(cluster.by("bo").try_requeue(jobs[0]).unwrap_err(), "belongs to ana");
    cluster.by("ana").update(reservation, "-g1 -t60 --share-with bo").unwrap();
    assert_eq!(cluster.state(jobs[1]), "running");
}

#[test]
fn a_job_with_no_limit_has_what_is_left_of_its_reservation() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let reservation = cluster.reserve("--gpus 4 -t 8:00:00");
    cluster.set_policy("max_limit_s = 7200");
    cluster.skip_to(minute(60));
    let end = |cluster: &Scenario, id| cluster.get(id).deadline().unwrap();
    let [plain, array, hasty] =
        ["", "--array 0", "--deadline 03:00"].map(|more| cluster.job(&format!("--in {reservation} -g1 {more}")));
    for id in [plain, cluster.task(array, 0).unwrap()] {
        assert_eq!(
            (end(&cluster, id), cluster.get(id).request().limit),
            (end(&cluster, reservation), Span::from_secs(7 * 3600))
        );
    }
    assert_eq!(end(&cluster, hasty), minute(180));
    cluster.skip_to(minute(120));
    cluster.requeue(plain);
    assert_eq!((end(&cluster, plain), cluster.get(plain).attempt), (end(&cluster, reservation), 2));
}

#[test]
fn a_partitions_own_limit_may_pass_the_default_longest() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 1));
    cluster.set_policy("partitions = { long = { nodes = 'n3', max_limit_s = 2592000 }, usual.nodes = 'n2' }");
    let month = cluster.job("-t 30-0");
    assert!(cluster.layout(month).starts_with("n3"));
    assert_says(cluster.refusal("-t 31-0"), "ask for 30d or less");
    assert_says(cluster.refusal("-t 15-0 -p usual"), "partition usual allows a limit of 14d at most");
    assert_says(cluster.refusal("-t 15-0 -w n1"), "ask for 14d or less");
}

#[test]
fn release_leaves_a_window_that_has_not_started_and_names_cancel() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let reservation = cluster.reserve("-g1 -w n1 -t60 --at 01:00");
    let inside = cluster.job(&format!("--in {reservation} -t5"));
    let window =
        NodeOperation::DrainFor { gpu: None, start: Some(minute(60)), until: minute(90), reason: "firmware".into() };
    let maintenance = cluster.operate_on_node("n2", window).unwrap()[0];
    for id in [reservation, maintenance] {
        assert_says(cluster.release(id).unwrap_err(), &format!("`berth cancel {id}`"));
    }
    assert_eq!(cluster.states([reservation, inside, maintenance]), ["booked"; 3]);
}

#[test]
fn one_users_live_scripts_are_bounded_and_an_arrays_counts_once() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.set_policy("bounds.script_mib_per_user = 2");
    let mut submit = |user, flags| {
        let draft = SubmissionDraft { work_bytes: 1 << 20, ..draft(Kind::StreamedJob, flags) };
        let created = cluster.by(user).write_and_settle(|scheduler, write| scheduler.submit(write, draft));
        created.map(|it| it.allocation.unwrap()).map_err(|refusal| refusal.to_string())
    };
    let [first, _] = ["-g1", "-g1 --array 0-99"].map(|flags| submit("bo", flags).unwrap());
    assert_says(submit("bo", "-g1").unwrap_err(), "may take 2 MiB (bounds.script_mib_per_user)");
    submit("cy", "-g1").unwrap();
    cluster.by("bo").requeue(first);
    cluster.cancel(first);
    let draft = SubmissionDraft { work_bytes: 1 << 20, ..draft(Kind::StreamedJob, "-g1") };
    cluster.write_and_settle(|scheduler, write| scheduler.submit(write, draft)).unwrap();
    assert_says(cluster.try_requeue(first).unwrap_err(), "bounds.script_mib_per_user");
}

#[test]
fn a_requeue_does_not_move_a_running_job_into_an_account_past_its_cap() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let jobs = [(); 2].map(|()| cluster.by("bo").job("-g1"));
    cluster.set_policy("accounts.lab.users = ['bo']\naccounts.lab.caps.gpus = 1");
    assert_says(cluster.try_requeue(jobs[0]).unwrap_err(), "cancel it, and then requeue it");
    assert_eq!(cluster.states(jobs), ["running"; 2]);
}
