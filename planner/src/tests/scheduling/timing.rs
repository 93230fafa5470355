//! When things run, with nothing going wrong.

use berth_ledger::{Exit, Kind, Promise};

use crate::tests::scenario::*;
use crate::{EndingCause, SchedulerError, StepLayout, WriteContext};

#[test]
fn a_deferred_request_names_the_gpu_that_it_waits_for() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let holder = cluster.reserve("-g1 -t60");
    let second = cluster.reserve("-g1 -t60");
    assert_eq!((cluster.state(second).as_str(), cluster.start(second)), ("booked", minute(60)));
    assert_eq!(cluster.layout(second), "n1:1t:0-7:g0");
    let explanation = cluster.explain(second);
    assert_eq!((explanation.reason.as_str(), explanation.blocked_by), ("waits for allocation 1", vec![holder]));
    assert_eq!(
        cluster.refusal("-g1 -t30 --at 01:00"),
        "cannot start at exactly 2027-01-04T01:00:00Z: allocation 2 is in the way; \
         the earliest window that would work is 2027-01-04T02:00:00Z to 2027-01-04T02:30:00Z"
    );
}

#[test]
fn a_short_job_fills_the_gap_before_a_reservation_and_a_long_one_waits() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.reserve("-g1 --at 00:30 -t60");
    let (long, too_tight, short) = (cluster.job("-g1 -t60"), cluster.job("-g1 -t30"), cluster.job("-g1 -t20"));
    assert_eq!([long, too_tight, short].map(|id| cluster.start(id)), [minute(90), second(150 * 60 + 30), minute(0)]);
}

#[test]
fn short_jobs_never_delay_a_job_that_needs_every_node() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 2));
    cluster.job("-g1 -t5");
    let gang = cluster.job("--gpus=4 -t5");
    let promise = cluster.get(gang).promise;
    assert_eq!(promise, Some(Promise::StartBy(second(330))));
    for tick in 1..=11 {
        cluster.job("-g1 -t2");
        cluster.run_until(second(tick * 30));
    }
    assert_eq!((cluster.state(gang).as_str(), cluster.get(gang).promise), ("running", promise));
    assert_eq!(cluster.causes(gang), []);
}

#[test]
fn a_request_cancelled_while_it_waits_leaves_nothing_held() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    cluster.job("--gpus=2");
    let waiting = cluster.job("--gpus=4");
    cluster.cancel(waiting);
    assert_eq!((cluster.state(waiting).as_str(), cluster.layout(waiting).as_str()), ("cancelled", ""));
    let next = cluster.job("--gpus=2 -t 10:00:00");
    assert_eq!(cluster.state(next), "running");
}

#[test]
fn when_a_job_ends_early_what_can_start_does() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let first = cluster.job("-g1");
    let (next, last, later) = (cluster.job("-g1 -t10"), cluster.job("-g1 -t10"), cluster.job("-g1 --begin 05:00"));
    cluster.run_until(second(5));
    cluster.exit(first, 3);
    assert_eq!(
        (cluster.state(first).as_str(), cluster.get(first).run().unwrap().exit),
        ("failed", Some(Exit::Code(3)))
    );
    assert_eq!(cluster.state(next), "running");
    assert_eq!([next, last, later].map(|id| cluster.start(id)), [second(5), second(635), minute(300)]);
}

#[test]
fn a_job_far_down_the_line_starts_if_it_fits_now() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    let (_, short_lived) = (cluster.job("-g1 -t60"), cluster.job("-g1 -t60"));
    (0..100).for_each(|_| _ = cluster.job("--gpus=2 -t60"));
    let small = cluster.job("-g1 -t30");
    cluster.exit(short_lived, 0);
    assert_eq!(cluster.state(small), "running");
}

#[test]
fn a_reservation_is_never_pulled_forward() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (first, reservation) = (cluster.job("-g1"), cluster.reserve("-g1"));
    cluster.exit(first, 0);
    assert_eq!((cluster.state(reservation).as_str(), cluster.start(reservation)), ("booked", second(3630)));
}

#[test]
fn back_to_back_reservations_both_start_on_time() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let (first, next) = (cluster.reserve("-g1 --at 00:01 -t1"), cluster.reserve("-g1 --at 00:02 -t1"));
    cluster.run_until(minute(2));
    assert_eq!([first, next].map(|id| cluster.state(id)), ["completed", "running"]);
    assert_eq!([first, next].map(|id| cluster.start(id)), [minute(1), minute(2)]);
}

#[test]
fn a_job_at_its_limit_times_out_and_its_end_leaves_out_the_margin() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-t1");
    cluster.stubborn.insert(id);
    cluster.run_until(second(70));
    cluster.stubborn.clear();
    cluster.settle();
    assert_eq!((cluster.state(id).as_str(), cluster.get(id).visible_window().unwrap().end), ("timeout", minute(1)));
}

#[test]
fn a_retry_has_the_same_effect_once_even_under_a_new_leader() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let write = cluster.write();
    let first = cluster.scheduler.submit(&write, draft(Kind::Reservation, "-g1")).unwrap();
    cluster.settle();
    cluster.outage_until(second(1));
    assert_eq!(cluster.scheduler.submit(&write, draft(Kind::Reservation, "-g1")), Ok(first));
    let other = cluster.scheduler.submit(&WriteContext { digest: 1, ..write.clone() }, draft(Kind::Reservation, "-g1"));
    assert_eq!(other, Err(SchedulerError::KeyReused { key: write.key, allocation: first.allocation }));
    assert_eq!(cluster.job("").0, 2);
}

#[test]
fn only_its_user_or_an_operator_ends_an_allocation_and_only_its_user_runs_in_it() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.reserve("-g1");
    let operator = WriteContext { user: "bo".parse().unwrap(), ..cluster.write() };
    let stranger = WriteContext { is_operator: false, ..operator.clone() };
    assert!(matches!(cluster.scheduler.cancel(&stranger, id, 0), Err(SchedulerError::NotOwner { .. })));
    assert!(matches!(cluster.scheduler.release(&stranger, id), Err(SchedulerError::NotOwner { .. })));
    assert!(matches!(
        cluster.scheduler.exec(&operator, id, &StepLayout::default(), 0),
        Err(SchedulerError::NotOwner { .. })
    ));
    let operator = WriteContext { user: operator.user, ..cluster.write() };
    cluster.scheduler.release(&operator, id).unwrap();
    cluster.settle();
    assert_eq!(cluster.state(id), "completed");
}

#[test]
fn a_launch_that_ran_nothing_is_tried_again_but_not_for_ever() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let id = cluster.job("-g1");
    for attempt in 1..=3 {
        assert_eq!((cluster.state(id).as_str(), cluster.get(id).attempt), ("running", attempt));
        cluster.end(id, EndingCause::NodeFault, None);
    }
    assert_eq!(cluster.state(id), "node_fail");
}
