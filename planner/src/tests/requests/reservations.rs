//! Windows that people plan around: jobs inside them, room made for them, and maintenance.

use berth_ledger::{ExceptionCause, Kind, MoveCause, Promise, Span};

use crate::NodeOperation;
use crate::tests::scenario::*;

#[test]
fn jobs_submitted_before_a_reservation_starts_share_its_devices_and_no_others() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let reservation = cluster.reserve("--gpus 2 --at 00:01 -t30");
    let jobs = [(); 3].map(|()| cluster.job(&format!("--in {reservation} -g1 -t10")));
    assert_eq!(jobs.map(|id| cluster.start(id)), [minute(1), minute(1), second(690)]);
    assert_eq!(cluster.reason(jobs[0]), "waits for reservation 1 to start");
    assert!(cluster.refusal("--in 1 --gpus 3").contains("reservation 1"));
    assert!(cluster.refusal("--in 1 -t31").contains("it has 30m left"));
    cluster.outage_until(second(30));
    cluster.run_until(minute(1));
    assert_eq!(cluster.running(), [reservation, jobs[0], jobs[1]]);
    cluster.exit(jobs[0], 0);
    assert_eq!(cluster.state(jobs[2]), "running");
}

#[test]
fn an_exact_start_that_has_just_passed_is_refused_inside_a_reservation_whose_time_is_up() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let reservation = cluster.reserve("-g1 --at 00:01 -t10");
    cluster.run_until(second(631));
    let refusal = cluster.refusal(&format!("--in {reservation} -g1 --at 00:10:28 -t 0:10"));
    assert!(refusal.contains(&format!("reservation {reservation}")), "{refusal}");
}

#[test]
fn the_first_of_two_hours_overruns_and_the_second_starts_on_time() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let nine = cluster.reserve("-g1 --at 09:00 --until 10:00");
    let overrun = cluster.job(&format!("--in {nine} -g1"));
    let ten = cluster.by("ben").reserve("-g1 --at 10:00 --until 11:00");
    cluster.skip_to(minute(540));
    cluster.stubborn.insert(overrun);
    cluster.skip_to(minute(599));
    // It dies only at the SIGKILL that follows the grace.
    cluster.run_until(second(599 * 60 + 40));
    cluster.stubborn.clear();
    cluster.run_until(minute(600));
    assert_eq!(cluster.states([nine, overrun, ten]), ["completed", "timeout", "running"]);
    assert_eq!((cluster.start(ten), cluster.causes(ten)), (minute(600), vec![]));
}

#[test]
fn only_those_named_may_submit_into_a_reservation_and_its_release_ends_their_jobs() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let reservation = cluster.by("ben").reserve("-g1 --share-with cai");
    let outside = cluster.by("dev").job("-g1");
    assert!(cluster.refusal("--in 1").contains("ben"));
    let inside = [(); 2].map(|()| cluster.by("cai").job("--in 1 -g1 -t10"));
    assert!(cluster.release(reservation).is_err());
    cluster.by("ben").release(reservation).unwrap();
    assert_eq!(
        cluster.states([reservation, inside[0], inside[1], outside]),
        ["completed", "cancelled", "cancelled", "running"]
    );
    assert_eq!(cluster.moves(outside), [MoveCause::PulledForward]);
}

#[test]
fn jobs_inside_follow_a_reservation_to_other_devices() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let reservation = cluster.reserve("-g1 --at 01:00");
    let job = cluster.job("--in 1 -g1 -t10");
    cluster.operate_on_node("n1", NodeOperation::Drain { gpu: None, reason: "fan".into() }).unwrap();
    assert_eq!(
        [reservation, job].map(|id| (cluster.layout(id)[..2].to_owned(), cluster.start(id))),
        [(); 2].map(|()| ("n2".to_owned(), minute(60)))
    );
}

#[test]
fn a_flexible_booking_makes_room_for_an_exact_window_only_within_its_promise() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    let flexible = cluster.job("-g1 --begin 01:00");
    let exact = cluster.reserve("-g1 -w n1 --at 01:00");
    assert_eq!((&cluster.layout(flexible)[..2], cluster.start(flexible)), ("n2", minute(60)));
    assert_eq!(cluster.moves(flexible), [MoveCause::MadeRoom(exact)]);
    let refusal = cluster.try_submit(Kind::Reservation, "-g1 --at 01:00").unwrap_err().to_string();
    assert!(refusal.contains("the earliest window that would work is 2027-01-04T02:00:00Z"), "{refusal}");
    assert_eq!(cluster.get(flexible).promise, Some(Promise::StartBy(minute(60))));
}

#[test]
fn a_reservation_left_unused_is_released_after_the_grace_and_a_used_one_is_not() {
    let mut cluster = Scenario::new(&fleet("n1", 2));
    cluster.edit_policy(|policy| policy.unused_reservation_grace = Some(Span::from_secs(30)));
    let (idle, used) = (cluster.reserve("-g1"), cluster.reserve("-g1"));
    cluster.job(&format!("--in {used}"));
    cluster.run_until(second(29));
    assert_eq!(cluster.state(idle), "running");
    cluster.run_until(second(40));
    assert_eq!(cluster.states([idle, used]), ["completed", "running"]);
    assert_eq!(cluster.reason(idle), "released, since nothing had run in it for 30s");
}

fn window(start: u64, until: u64) -> NodeOperation {
    NodeOperation::DrainFor { gpu: None, reason: "firmware".into(), start: Some(minute(start)), until: minute(until) }
}

#[test]
fn maintenance_takes_its_window_moves_bookings_by_order_and_ends_by_itself() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let displaced = cluster.job("-g1 -t10 --begin 00:02");
    let ids = cluster.operate_on_node("n1", window(2, 3)).unwrap();
    assert_eq!((&ids[1..], cluster.start(displaced)), (&[displaced][..], minute(3)));
    assert_eq!(cluster.causes(displaced), [ExceptionCause::OperatorOrder]);
    let (short, long) = (cluster.job("-t1"), cluster.job("-t2"));
    assert_eq!(cluster.states([short, long]), ["running", "booked"]);
    cluster.run_until(minute(2));
    assert_eq!(cluster.running(), [ids[0]]);
    cluster.run_until(minute(3));
    assert_eq!(cluster.states([ids[0], displaced]), ["completed", "running"]);
}

#[test]
fn maintenance_is_refused_over_running_work_and_over_a_fixed_window_with_nowhere_to_go() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.job("-t10");
    cluster.reserve("-g1 --at 01:00");
    for (start, obstacle) in [(5, "allocation 1 has the hardware until"), (70, "allocation 2 has a fixed window")] {
        let refusal = cluster.operate_on_node("n1", window(start, start + 5)).unwrap_err().to_string();
        assert!(refusal.contains(obstacle), "{refusal}");
    }
}
