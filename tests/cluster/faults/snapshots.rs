//! A controller that catches up from a snapshot knows all that the others do.

use std::time::Duration;

use super::network::Proxies;
use super::testbed::Rig;
use super::workload::{Ask, Workload, cancel};
use crate::harness::eventually;

/// Makes a booking that the first controller then knows only from a snapshot.
pub fn book_behind_a_snapshot(planted: &str) -> (Rig, Workload, Ask) {
    let mut rig = Rig::three(Proxies::new(), planted);
    let workload = Workload::quiet(&rig);
    let later = || Ask::gpus(1).no_sooner_than_in(Duration::from_hours(1));
    let booking = later();
    workload.done(booking.clone());
    let write = || drop(workload.done(cancel(workload.done(later()).id)));
    assert!(rig.leave_behind(0, write), "no snapshot was sent");
    (rig, workload, booking)
}

#[test]
fn a_retry_is_known_to_a_leader_that_was_rebuilt_from_a_snapshot() {
    let (rig, workload, booking) = book_behind_a_snapshot("");
    eventually("that controller has answered a retry", || {
        rig.hand_leadership_to(0);
        let before = rig.settle();
        workload.done(booking.clone());
        before.leader == 0 && rig.settle().term == before.term
    });
    workload.report(&rig).assert_silent();
}
