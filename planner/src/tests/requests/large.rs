//! Large arrays and long chains of dependencies cost no more than they must. These scenarios skip the audit of each
//! entry, which reads all of the history.

use berth_ledger::work::Meter;
use berth_ledger::*;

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
    assert_eq!((again.waiting.len(), again.skipped.len()), (499_999, 0));
}

#[test]
fn a_run_of_skipped_tasks_ends_before_one_that_may_yet_run() {
    let mut cluster = cluster();
    let first = cluster.job("-g1 -a 1000,2000,3000%1");
    let second = cluster.job(&format!("-a 0-3000 -d aftercorr:{first}"));
    cluster.exit(cluster.task(first, 1000).unwrap(), 0);
    let ArrayProgress { skipped, waiting, .. } = progress(&cluster, second);
    assert_eq!((skipped, waiting.first()), (IndexSet::from_runs([(0, 999), (1001, 1999)]), Some(2000)));
    assert_eq!(cluster.state(cluster.task(second, 1000).unwrap()), "running");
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
    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.update(write, array, shorter, Vec::new())), 3);
    assert!(all(&cluster, |task| task.request().limit == Span::from_secs(300)));
    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.release(write, array)), 3);
    assert!(all(&cluster, |task| task.held.is_none()));
    cluster.outage_until(second(1));
    assert_eq!(cluster.write_to_end(|scheduler, write| scheduler.cancel(write, array, 0)), 3);
    assert!(all(&cluster, |task| !task.is_live()));
    assert_eq!(cluster.state(array), "cancelled");
}
