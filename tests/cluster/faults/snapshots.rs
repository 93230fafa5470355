//! A controller that catches up from a snapshot knows all that the others do.

use std::time::Duration;

use super::network::Proxies;
use super::testbed::Testbed;
use super::workload::{RequestBuilder, Workload, cancel};
use crate::harness::eventually;

/// Makes a booking that the first controller then knows only from a snapshot.
pub fn book_behind_a_snapshot(planted: &str) -> (Testbed, Workload, RequestBuilder) {
    let mut testbed = Testbed::three_controllers(Proxies::new(), planted);
    let workload = Workload::watchers_only(&testbed);
    let later = || RequestBuilder::gpus(1).not_before_in(Duration::from_hours(1));
    let booking = later();
    workload.call_ok(booking.clone());
    let write = || drop(workload.call_ok(cancel(workload.call_ok(later()).id)));
    assert!(testbed.force_snapshot_transfer(0, write), "no snapshot was sent");
    (testbed, workload, booking)
}

#[test]
fn a_retry_is_known_to_a_leader_that_was_rebuilt_from_a_snapshot() {
    let (testbed, workload, booking) = book_behind_a_snapshot("");
    eventually("that controller has answered a retry", || {
        testbed.hand_leadership_to(0);
        let before = testbed.await_settled();
        workload.call_ok(booking.clone());
        before.leader == 0 && testbed.await_settled().term == before.term
    });
    workload.report(&testbed).assert_no_violations();
}
