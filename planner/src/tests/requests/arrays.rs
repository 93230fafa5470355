//! An array's rules hold for its tasks, also after they have left it or have run before.

use berth_ledger::{AllocationId, Obstacle};

use crate::tests::scenario::*;

fn tasks<const N: usize>(cluster: &Scenario, array: AllocationId) -> [AllocationId; N] {
    std::array::from_fn(|index| cluster.task(array, index as u32).unwrap())
}

/// An array whose tasks have ended, one after another, with these statuses.
fn ended<const N: usize>(cluster: &mut Scenario, flags: &str, statuses: [u8; N]) -> (AllocationId, [AllocationId; N]) {
    let array = cluster.job(flags);
    (0..).zip(statuses).for_each(|(index, status)| cluster.exit(cluster.task(array, index).unwrap(), status));
    (array, tasks(cluster, array))
}

#[test]
fn tasks_wait_out_the_delay_of_their_arrays_dependency() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let first = cluster.job("-g1");
    let array = cluster.job(&format!("-g1 --array 0-1 -d after:{first}+10"));
    cluster.outage_until(second(5));
    cluster.exit(first, 0);
    let waiting: [_; 2] = tasks(&cluster, array);
    assert_eq!(waiting.map(|task| cluster.start(task)), [minute(10); 2]);
    assert_eq!(cluster.reason(waiting[0]), "waits out the delay that its dependency asks for");
    cluster.skip_to(minute(10));
    assert_eq!(cluster.states(waiting), ["running"; 2]);
}

#[test]
fn requeued_tasks_keep_to_the_throttle_and_complete_their_array() {
    let mut cluster = Scenario::new(&fleet("n1", 8));
    let (array, tasks) = ended(&mut cluster, "-g1 --array 0-2%1", [1, 1, 0]);
    assert_eq!(cluster.state(array), "failed");
    tasks[..2].iter().for_each(|&task| cluster.requeue(task));
    let follower = cluster.job(&format!("-d afterok:{array}"));
    cluster.outage_until(second(1));
    assert_eq!(cluster.states([array, tasks[0], tasks[1]]), ["queued", "running", "queued"]);
    assert_eq!(cluster.explain(tasks[1]).obstacle, Some(Obstacle::Throttle));
    // A job of the same shape does not wait behind it.
    cluster.edit_policy(|policy| policy.bounds.bookings = 0);
    let like = cluster.job("-g1 --hold");
    cluster.release(like).unwrap();
    assert_eq!(cluster.state(like), "running");
    tasks[..2].iter().for_each(|&task| cluster.exit(task, 0));
    assert_eq!(cluster.states([array, follower]), ["completed", "running"]);
}

#[test]
fn a_cancel_of_the_array_ends_the_tasks_that_were_requeued() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let (array, tasks) = ended(&mut cluster, "-g1 --array 0-2", [1, 1, 1]);
    tasks.into_iter().for_each(|task| cluster.requeue(task));
    // This one is being stopped for yet another run.
    cluster.stubborn.insert(tasks[0]);
    cluster.requeue(tasks[0]);
    assert_eq!(cluster.states(tasks), ["releasing", "running", "booked"]);
    cluster.cancel(array);
    cluster.stubborn.clear();
    cluster.settle();
    assert_eq!(cluster.states([array, tasks[0], tasks[1], tasks[2]]), ["cancelled"; 4]);
}

#[test]
fn a_task_that_is_requeued_into_a_held_array_is_held_with_it() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let array = cluster.by("bo").job("-g1 --array 0-9%1");
    let [first] = tasks(&cluster, array);
    cluster.by("ana").write_and_settle(|scheduler, write| scheduler.hold(write, array)).unwrap();
    cluster.exit(first, 1);
    cluster.by("bo").requeue(first);
    assert_says(cluster.release(first).unwrap_err(), "only an operator");
}

#[test]
fn a_cancelled_array_stays_cancelled_until_the_tasks_that_never_ran_have_run() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let array = cluster.job("-g1 --array 0-2%1");
    let [first] = tasks(&cluster, array);
    cluster.cancel(array);
    cluster.requeue(first);
    assert_says(cluster.try_requeue(array).unwrap_err(), "its last tasks have yet to end");
    cluster.exit(first, 0);
    assert_eq!(cluster.state(array), "cancelled");
    cluster.requeue(array);
    (1..=2).for_each(|index| cluster.exit(cluster.task(array, index).unwrap(), 0));
    assert_eq!((cluster.state(array).as_str(), cluster.get(first).attempt), ("completed", 2));
    assert_says(cluster.try_requeue(array).unwrap_err(), "none of its tasks has failed");
}

#[test]
fn a_delay_after_a_task_counts_from_that_tasks_start_also_once_it_has_ended() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let array = cluster.job("-g1 --array 0-2%1");
    let follower = cluster.job(&format!("-g1 -d after:{array}_1+10"));
    cluster.skip_to(minute(20));
    (0..=1).for_each(|index| cluster.exit(cluster.task(array, index).unwrap(), 0));
    assert_eq!((cluster.state(follower).as_str(), cluster.start(follower)), ("booked", minute(30)));
}

#[test]
fn a_delay_is_still_owed_when_its_target_is_requeued() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let first = cluster.job("-g1");
    let follower = cluster.job(&format!("-g1 -d after:{first}+10"));
    cluster.skip_to(minute(1));
    cluster.requeue(first);
    cluster.exit(first, 0);
    assert_eq!((cluster.state(follower).as_str(), cluster.start(follower)), ("booked", minute(10)));
    cluster.skip_to(minute(10));
    assert_eq!(cluster.state(follower), "running");
}

#[test]
fn a_delay_after_an_array_counts_from_its_last_start_also_once_that_task_has_ended() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let array = cluster.job("-g1 --array 0-2%2");
    let follower = cluster.job(&format!("-g1 -d after:{array}+10"));
    cluster.skip_to(minute(20));
    (1..=2).for_each(|index| cluster.exit(cluster.task(array, index).unwrap(), 0));
    assert_eq!((cluster.state(follower).as_str(), cluster.start(follower)), ("booked", minute(30)));
}
