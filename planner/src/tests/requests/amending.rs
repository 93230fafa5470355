//! Changing a request that has been taken.

use berth_ledger::{MoveCause, Promise, Span};

use crate::tests::scenario::*;

#[test]
fn an_extension_moves_what_can_move_and_otherwise_says_how_far_it_could_go() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let flexible = cluster.job("-g1 -t10 --begin 00:20");
    let running = cluster.job("-g1 -t10 -w n1");
    cluster.reserve("-g1 -w n1 --at 01:00");
    assert_eq!(cluster.layout(flexible)[..2], cluster.layout(running)[..2]);
    cluster.extend(running, minute(30)).unwrap();
    assert_eq!((cluster.get(running).deadline(), cluster.start(flexible)), (Some(minute(30)), minute(20)));
    assert_eq!(cluster.moves(flexible), [MoveCause::MadeRoom(running)]);
    assert_eq!(
        cluster.extend(running, minute(90)).unwrap_err().to_string(),
        "allocation 2 cannot be extended: allocation 3 is in the way; \
         the latest end that would work is 2027-01-04T00:59:30Z"
    );
    assert!(cluster.extend(running, minute(5)).unwrap_err().to_string().contains("already"));
    assert!(cluster.by("ben").extend(running, minute(31)).unwrap_err().to_string().contains("ana"));
}

#[test]
fn an_extension_keeps_to_the_longest_limit_and_to_the_reservation() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.max_limit = Span::from_secs(2 * 3600));
    let reservation = cluster.reserve("-g1 -t60");
    let inside = cluster.job("--in 1 -t10");
    assert!(cluster.extend(reservation, minute(121)).unwrap_err().to_string().contains("2h"));
    assert!(cluster.extend(inside, minute(90)).unwrap_err().to_string().contains("reservation 1 ends before that"));
    cluster.extend(reservation, minute(120)).unwrap();
    cluster.extend(inside, minute(90)).unwrap();
    assert_eq!(cluster.get(inside).deadline(), Some(minute(90)));
}

#[test]
fn a_job_that_takes_the_rest_of_a_reservation_can_be_extended_with_it() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let reservation = cluster.reserve("-g1 -t30");
    cluster.skip_to(minute(10));
    let inside = cluster.job("--in 1");
    cluster.extend(reservation, minute(60)).unwrap();
    cluster.extend(inside, minute(50)).unwrap();
    assert_eq!(cluster.get(inside).deadline(), Some(minute(50)));
}

#[test]
fn an_update_keeps_the_promise_if_it_fits_by_then_and_never_delays_another() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let running = cluster.reserve("--gpus 2 -t10");
    let (changed, other) = (cluster.job("--gpus 2 -t10"), cluster.job("--gpus 2 -t10"));
    let promised = cluster.start(other);
    cluster.update(changed, "--gpus 1 -t5").unwrap();
    assert_eq!(cluster.get(changed).promise, Some(Promise::StartBy(minute(10))));
    cluster.update(changed, "--gpus 2 -t60").unwrap();
    assert!(cluster.start(other) <= promised && cluster.start(changed) > cluster.start(other));
    assert_eq!(cluster.causes(changed), []);

    assert!(cluster.update(changed, "--gpus 3").unwrap_err().to_string().contains("GPU"));
    assert_eq!(cluster.state(changed), "booked");
    assert!(cluster.update(running, "--gpus 1 -t10").unwrap_err().to_string().contains("it has started"));
}

#[test]
fn an_update_cannot_close_a_circle_of_dependencies() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let (first, second) = (cluster.job("--hold"), cluster.job("-d afterok:1"));
    assert!(
        cluster.update(first, &format!("-d afterok:{second}")).unwrap_err().to_string().contains("wait for itself")
    );
    cluster.update(second, "-n1").unwrap();
    assert_eq!(cluster.states([first, second]), ["queued", "running"]);
}

#[test]
fn a_held_job_gives_up_its_window_and_only_an_operator_undoes_an_operators_hold() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.by("ben").reserve("-g1 -t10");
    let (held, behind) = (cluster.job("-g1 -t10"), cluster.job("-g1 -t10"));
    cluster.by("ana").write_and_settle(|scheduler, write| scheduler.hold(write, held)).unwrap();
    assert_eq!((cluster.state(held).as_str(), cluster.start(behind)), ("queued", minute(10)));
    cluster.outage_until(second(1));
    assert!(cluster.by("ben").release(held).unwrap_err().to_string().contains("only an operator"));
    cluster.by("ana").release(held).unwrap();
    assert_eq!(cluster.start(held), second(1230));
}

#[test]
fn an_update_of_an_array_reaches_its_booked_tasks_and_spares_the_running_one() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let array = cluster.job("-g1 -t10 -a 0-3%3");
    let tasks = [0, 1, 2].map(|index| cluster.task(array, index).unwrap());
    assert_eq!(cluster.reason(tasks[1]), "waits for allocation 1_0");
    cluster.update(array, "-g1 -t5 -a 0-3%3").unwrap();
    let minutes = |id| cluster.get(id).request().limit.millis() / 60_000;
    assert_eq!((tasks.map(minutes), minutes(array)), ([10, 5, 5], 5));
    let other = cluster.job("--hold");
    cluster.update(array, &format!("-g1 -t5 -a 0-3%3 -d afterok:{other}")).unwrap();
    assert_eq!(cluster.states(tasks), ["running", "queued", "queued"]);
}

#[test]
fn no_update_closes_a_circle_through_an_array_or_a_name() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let first = cluster.job("-g1 --hold");
    let second = cluster.job("-g1 -d singleton");
    cluster.reserve("-g1");
    let array = cluster.job("-g1 -a 0-1");
    let (after, task) = (cluster.job(&format!("-d afterok:{array}")), cluster.task(array, 0).unwrap());
    for (id, awaited) in [(first, second), (task, after)] {
        assert!(
            cluster
                .update(id, &format!("-g1 -d afterok:{awaited}"))
                .unwrap_err()
                .to_string()
                .contains("wait for itself")
        );
    }
    cluster.update(task, &format!("-g1 -d afterok:{array}_1")).unwrap();
}

#[test]
fn a_user_lets_go_of_an_array_but_for_the_task_that_an_operator_holds() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.reserve("-g1");
    let array = cluster.by("ben").job("-g1 -a 0-1");
    let tasks = [0, 1].map(|index| cluster.task(array, index).unwrap());
    for (user, id) in [("ana", tasks[1]), ("ben", array)] {
        cluster.by(user).write_and_settle(|scheduler, write| scheduler.hold(write, id)).unwrap();
    }
    cluster.release(array).unwrap();
    assert_eq!(cluster.states(tasks), ["booked", "queued"]);
    assert!(cluster.release(array).unwrap_err().to_string().contains("an operator holds allocation 2_1"));
}

#[test]
fn a_small_booking_does_not_grow_past_the_bound_on_gpu_hours() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.bounds.gpu_hours_per_user = 16);
    let [_, large, small] = ["-t60", "-t 20:00:00", "-t10"].map(|limit| cluster.job(&format!("-g1 {limit}")));
    assert!(cluster.extend(small, minute(3000)).unwrap_err().to_string().contains("has large jobs of 16 GPU-hours"));
    cluster.update(small, "-g1 -t 20:00:00").unwrap();
    assert_eq!(cluster.states([large, small]), ["booked", "queued"]);
    cluster.extend(large, minute(3000)).unwrap();
}
