//! Changing a request that has been taken.

use berth_ledger::{MoveCause, Promise, Span};

use super::scenario::*;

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
        cluster.extend(running, minute(90)).unwrap_err(),
        "allocation 2 cannot be extended: allocation 3 is in the way; \
         the latest end that would work is 2027-01-04T00:59:30Z"
    );
    assert!(cluster.extend(running, minute(5)).unwrap_err().contains("already"));
    assert!(cluster.by("ben").extend(running, minute(31)).unwrap_err().contains("ana"));
}

#[test]
fn an_extension_keeps_to_the_longest_limit_and_to_the_reservation() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.max_limit = Span::from_secs(2 * 3600));
    let reservation = cluster.reserve("-g1 -t60");
    let inside = cluster.job("--in 1 -t10");
    assert!(cluster.extend(reservation, minute(121)).unwrap_err().contains("2h"));
    assert!(cluster.extend(inside, minute(90)).unwrap_err().contains("reservation 1 ends before that"));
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

    assert!(cluster.update(changed, "--gpus 3").unwrap_err().contains("GPU"));
    assert_eq!(cluster.state(changed), "booked");
    assert!(cluster.update(running, "--gpus 1 -t10").unwrap_err().contains("it has started"));
}

#[test]
fn an_update_cannot_close_a_circle_of_dependencies() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let (first, second) = (cluster.job("--hold"), cluster.job("-d afterok:1"));
    assert!(cluster.update(first, &format!("-d afterok:{second}")).unwrap_err().contains("wait for itself"));
    cluster.update(second, "-n1").unwrap();
    assert_eq!(cluster.states([first, second]), ["queued", "running"]);
}

#[test]
fn a_held_job_gives_up_its_window_and_only_an_operator_undoes_an_operators_hold() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.by("ben").reserve("-g1 -t10");
    let (held, behind) = (cluster.job("-g1 -t10"), cluster.job("-g1 -t10"));
    cluster.by("ana").order(|scheduler, write| scheduler.hold(write, held)).unwrap();
    assert_eq!((cluster.state(held).as_str(), cluster.start(behind)), ("queued", minute(10)));
    cluster.outage_until(second(1));
    assert!(cluster.by("ben").release(held).unwrap_err().contains("only an operator"));
    cluster.by("ana").release(held).unwrap();
    assert_eq!(cluster.start(held), second(1230));
}
