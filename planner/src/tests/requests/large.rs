//! Large arrays and long chains of dependencies cost no more than they must. These scenarios skip the audit of each
//! entry, which reads all of the history.

use std::sync::Arc;

use berth_ledger::work::Meter;
use berth_ledger::*;

use crate::RequeueInput;
use crate::tests::scenario::*;

fn cluster() -> Scenario {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.audits = false;
    cluster
}

fn work_of(run: impl FnOnce()) -> u64 {
    let meter = Meter::start();
    run();
    meter.spent()
}

fn progress(cluster: &Scenario, array: AllocationId) -> ArrayProgress {
    *cluster.get(array).progress.clone().unwrap()
}

#[test]
fn the_followers_of_a_cancelled_array_end_in_one_change_and_can_run_again() {
    let mut cluster = cluster();
    let first = cluster.job("-g1 -a 0-499999%1");
    let second = cluster.job(&format!("-a 0-499999%1 -d aftercorr:{first}"));
    let third = cluster.job(&format!("-a 0-499999%1 -d aftercorr:{second}"));
    cluster.exit(cluster.task(first, 0).unwrap(), 0);
    assert!(work_of(|| cluster.cancel(first)) < 50_000);
    assert_eq!(cluster.state(cluster.task(second, 0).unwrap()), "running");
    assert_eq!(progress(&cluster, second).skipped, IndexSet::from_runs([(1, 499_999)]));

    cluster.exit(cluster.task(second, 0).unwrap(), 0);
    cluster.exit(cluster.task(third, 0).unwrap(), 0);
    for array in [second, third] {
        assert_eq!(cluster.reason(array), "499999 of its 500000 tasks did not complete");
    }
    cluster.requeue(first);
    cluster.requeue(second);
    let again = progress(&cluster, second);
    // The counterpart of task 1 was running at the cancel, and has yet to be requeued.
    assert_eq!((again.waiting, again.skipped.len()), (IndexSet::from_runs([(2, 499_999)]), 0));
}

#[test]
fn a_run_of_skipped_tasks_ends_before_one_that_may_yet_run() {
    let mut cluster = cluster();
    let first = cluster.job("-g1 -a 1000,2000,3000%1");
    let second = cluster.job(&format!("-a 0-3000 -d aftercorr:{first}"));
    cluster.exit(cluster.task(first, 1000).unwrap(), 0);
    let ArrayProgress { skipped, waiting, .. } = progress(&cluster, second);
    assert_eq!((skipped, waiting.first()), (IndexSet::from_runs([(0, 999), (1001, 1999)]), Some(2000)));
    assert_eq!(cluster.state(cluster.task(second, 1000).unwrap()), "booked");
}

#[test]
fn a_tasks_end_costs_the_same_however_many_have_ended_or_wait_for_its_array() {
    let mut cluster = cluster();
    let (gate, array) = (cluster.job("--hold"), cluster.job("-g1 -a 0-999%1"));
    cluster.job(&format!("-a 0-999 -d aftercorr:{array},afterok:{gate}"));
    let mut end = |index| {
        let task = cluster.task(array, index).unwrap();
        let work = work_of(|| cluster.exit(task, 0));
        cluster.job(&format!("-d afterok:{array},after:{array},afterany:{array}_999"));
        work
    };
    let works = Vec::from_iter((0..300).map(&mut end));
    assert!(works[299] <= works[1] * 3 / 2, "{} against {}", works[299], works[1]);
}

#[test]
fn every_one_of_many_dependents_is_reviewed() {
    let mut cluster = cluster();
    let gate = cluster.job("--hold");
    let dependents = Vec::from_iter((0..600).map(|_| cluster.job(&format!("-d afterok:{gate}"))));
    cluster.cancel(gate);
    assert!(dependents.into_iter().all(|id| cluster.state(id) == "cancelled"));
}

#[test]
fn an_update_in_a_chain_of_singletons_follows_the_chain_at_most_once() {
    let mut cluster = cluster();
    let first = cluster.job("--hold");
    let chain = Vec::from_iter((0..500).map(|_| cluster.job("-d singleton")));
    let last = chain[499];
    assert!(work_of(|| cluster.update(last, &format!("-d singleton,afterany:{first}")).unwrap()) < 3000);
    let circle = || assert_says(cluster.update(first, &format!("-d afterany:{last}")).unwrap_err(), "wait for itself");
    assert!(work_of(circle) < 500 * 50);
}

#[test]
fn a_write_reaches_all_of_many_tasks_a_slice_at_a_time() {
    let mut cluster = cluster();
    let array = cluster.job("-g1 -a 0-1199%1");
    for index in 0..1200 {
        cluster.write_and_settle(|scheduler, write| scheduler.cancel_task(write, array, 1199 - index)).unwrap();
    }
    let tasks = Vec::from_iter((1..=1200).map(|number| AllocationId(array.0 + number)));
    cluster.job("-g1");
    cluster.edit_policy(|policy| policy.bounds.bookings = 0);
    tasks.iter().for_each(|&task| cluster.requeue(task));
    let all = |cluster: &Scenario, test: fn(&Allocation) -> bool| tasks.iter().all(|&task| test(cluster.get(task)));

    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.hold(write, array)), 3);
    assert!(all(&cluster, |task| task.held.is_some()));
    let shorter = |old: &Submission| Ok(draft(old.kind.clone(), "-g1 -t 5 -a 0-1199%1"));
    assert!(cluster.write_to_end(|scheduler, write| scheduler.update(write, array, shorter, Vec::new())) >= 3);
    assert!(all(&cluster, |task| task.request().limit == Span::from_secs(300)));
    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.release(write, array)), 3);
    assert!(all(&cluster, |task| task.held.is_none()));
    cluster.outage_until(second(1));
    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.cancel(write, array, 0)), 3);
    assert!(all(&cluster, |task| !task.is_live()));
    assert_eq!(cluster.state(array), "cancelled");
}

#[test]
fn long_lists_count_toward_the_bound_on_scripts_once_for_an_array() {
    let mut cluster = cluster();
    cluster.set_policy("bounds.script_mib_per_user = 1");
    let (sparse, small) = ("-g1 -a 0-19999:2%2", cluster.job("--hold"));
    cluster.job(sparse);
    assert_says(cluster.refusal(sparse), "bounds.script_mib_per_user");
    let many = format!("-d afterany{}", format!(":{small}").repeat(1000));
    (0..6).for_each(|_| _ = cluster.job(&many));
    let last = cluster.job("--hold");
    assert_says(cluster.update(last, &many).unwrap_err(), "bounds.script_mib_per_user");
}

#[test]
fn tasks_share_their_arrays_resources_also_after_an_update_and_a_requeue() {
    let mut cluster = cluster();
    let array = cluster.job("-g1 -a 0-2");
    cluster.update(array, "-g1 -c2 -a 0-2").unwrap();
    let [second, third] = [1, 2].map(|index| cluster.task(array, index).unwrap());
    cluster.cancel(third);
    cluster.requeue(third);
    let resources = |id| cluster.scheduler.ledger().live(id).unwrap().request().resources.clone();
    assert!([second, third].into_iter().all(|task| Arc::ptr_eq(&resources(task), &resources(array))));
}

#[test]
fn the_view_shares_what_is_committed_and_keeps_what_is_in_flight() {
    let mut cluster = cluster();
    let mut committed = cluster.scheduler.ledger().clone();
    let ids = [(); 3].map(|()| {
        let write = cluster.write();
        cluster.scheduler.submit(&write, draft(Kind::StreamedJob, "--hold")).unwrap().allocation.unwrap()
    });
    let entries = cluster.scheduler.take_entries();
    committed.apply(&entries[0]).unwrap();
    cluster.scheduler.share_committed(committed.clone(), entries[1..].iter());
    let view = cluster.scheduler.ledger();
    assert!(Arc::ptr_eq(view.live(ids[0]).unwrap(), committed.live(ids[0]).unwrap()));
    assert!(view.allocations_from(ids[0]).map(|job| job.id).eq(ids));
}

#[test]
fn tasks_that_are_costly_to_admit_are_requeued_and_updated_in_smaller_slices() {
    let mut cluster = Scenario::new(&fleet("n[1-400]", 0));
    cluster.audits = false;
    (2..=400).for_each(|number| cluster.cut_off(&format!("n{number}")));
    let array = cluster.job("-x n[2-400] -a 0-199%1 --hold");
    for index in 0..199 {
        cluster.write_and_settle(|scheduler, write| scheduler.cancel_task(write, array, index)).unwrap();
    }
    let tasks = Vec::from_iter((1..=199).map(|number| AllocationId(array.0 + number)));
    let jobs = tasks.iter().map(|&task| Arc::new(cluster.get(task).clone())).collect();
    let input = RequeueInput { jobs, array: None, dependency_results: Vec::new(), has_work: true, hold: false };
    assert!(cluster.write_to_end(|scheduler, write| scheduler.requeue(write, array, input.clone())) > 1);
    let shorter = |old: &Submission| Ok(draft(old.kind.clone(), "-x n[2-400] -a 0-199%1 -t 5"));
    assert!(cluster.write_to_end(|scheduler, write| scheduler.update(write, array, shorter, Vec::new())) > 1);
    let is_changed = |task: &Allocation| task.is_live() && task.request().limit == Span::from_secs(300);
    assert!(tasks.iter().all(|&task| is_changed(cluster.get(task))));
}
