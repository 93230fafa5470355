//! Seeds that have found bugs. A change to the simulator or the scheduler gives a seed another run, so each of these
//! bugs also has a scripted test in its own crate.

use crate::world::{Setup, run};

fn assert_clean(seeds: &[u64]) {
    for &seed in seeds {
        assert_eq!(run(seed, Setup::default()).breaches, [], "seed {seed}");
    }
}

#[test]
fn a_restarted_agent_ignores_a_deposed_leaders_orders_from_before_its_job() {
    assert_clean(&[224, 248, 353]);
}

#[test]
fn a_job_whose_orders_came_too_late_is_booked_again_and_not_timed_out() {
    assert_clean(&[508, 599]);
}

#[test]
fn a_reservation_that_its_node_has_lost_does_not_go_on_running() {
    assert_clean(&[1185, 1199]);
}

#[test]
fn a_job_cancelled_while_its_launch_fails_is_not_tried_again() {
    assert_clean(&[1939, 2038]);
}

#[test]
fn an_agent_that_forgot_its_report_gets_no_orders_from_before_the_decision_on_it() {
    assert_clean(&[6492]);
}
