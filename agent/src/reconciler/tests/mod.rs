//! What the reconciler records, launches, stops and forgets.

mod scenario;

use std::time::Duration;

use berth_proto::v1::{self, ending::Cause};

use super::{GATE_TIMEOUT, Instruction::*, PROBE_INTERVAL, SUPERVISOR_TIMEOUT, SupervisorState, never_ran};
use scenario::*;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const NONE: [&str; 0] = [];

#[test]
fn a_job_is_launched_once_and_reported_until_orders_omit_it() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.restart();
    node.order(1, [job(7)]);
    assert_eq!(node.report(), ["7 held [0]"]);
    node.finish(7);
    node.restart();
    node.order(2, [job(7)]);
    assert_eq!(node.report(), ["7 released [0 Exited ran]"]);
    node.order(3, []);
    assert_eq!(node.report(), NONE);
    assert_eq!(node.machine.launches, [7]);
    assert!(node.machine.records.is_empty());
}

#[test]
fn a_launch_that_was_stored_and_never_made_is_made_by_the_next_agent_through_the_gate() {
    let mut node = Scenario::new();
    node.order(1, [on_gpu("GPU-a", job(7)), job(8)]);
    node.restart_before_spawn(7);
    node.restart_before_spawn(8);
    assert_eq!(node.report(), ["7 held []", "8 held []"]);
    node.order(2, [on_gpu("GPU-a", job(7)), stopped(job(8))]);
    node.finish(7);
    assert_eq!(node.report(), ["7 released [0 Exited ran]", "8 released [0 Stopped]"]);
    assert_eq!(node.machine.launches, [7]);
}

#[test]
fn older_orders_cannot_revive_a_forgotten_job_even_after_a_restart() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.finish(7);
    node.order(2, []);
    node.order(1, [job(7)]);
    node.restart();
    node.order(1, [job(7)]);
    node.apply_orders(
        v1::Orders { epoch: 0, index: 99, assignments: vec![job(7)], results_request: None },
        Duration::ZERO,
    );
    assert_eq!(node.machine.launches, [7]);
}

#[test]
fn orders_from_before_a_job_cannot_stop_it_even_after_a_restart() {
    let mut node = Scenario::new();
    node.order(5, [job(7)]);
    node.restart();
    node.order(4, []);
    assert_eq!(node.report(), ["7 held [0]"]);
    assert!(!node.machine.instructions.contains(&(7, StopAll)));
}

#[test]
fn nothing_is_forgotten_while_the_orders_version_cannot_be_stored() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.finish(7);
    node.machine.disk_full = true;
    node.order(2, []);
    assert_eq!(node.report(), ["7 released [0 Exited ran]"]);
    node.machine.disk_full = false;
    node.wait(SECOND);
    assert_eq!(node.report(), NONE);
}

#[test]
fn an_unknown_attempt_that_is_stopped_is_released_and_never_starts() {
    for steps in [&[][..], &[0]] {
        let mut node = Scenario::new();
        node.order(5, [stopped(assignment(7, steps))]);
        assert_eq!(node.report(), [if steps.is_empty() { "7 released []" } else { "7 released [0 Stopped]" }]);
        node.restart();
        node.order(4, [job(7)]);
        assert!(node.machine.launches.is_empty());
    }
}

#[test]
fn steps_are_stopped_alone_whether_or_not_they_have_started() {
    let mut node = Scenario::new();
    node.order(1, [assignment(7, &[1, 2])]);
    let mut orders = assignment(7, &[1, 2, 3]);
    (orders.steps[0].stop, orders.steps[2].stop) = (true, true);
    node.order(2, [orders]);
    assert_eq!(node.report(), ["7 held [1, 2, 3 Stopped]"]);
    assert_eq!(node.machine.instructions, [(7, Start(1)), (7, Start(2)), (7, Stop(1))]);
    node.restart();
    assert_eq!(node.machine.instructions[1..], [(7, Stop(1)), (7, Start(2))]);
}

#[test]
fn an_ended_step_is_dropped_once_orders_omit_it() {
    let mut node = Scenario::new();
    node.order(1, [assignment(7, &[1, 2])]);
    node.exit(7, 1);
    assert_eq!(node.report(), ["7 held [1 Exited ran, 2]"]);
    node.order(2, [assignment(7, &[2])]);
    assert_eq!(node.report(), ["7 held [2]"]);
    assert_eq!(node.machine.version.index, 2);
}

#[test]
fn a_step_without_its_work_waits_unreported() {
    let mut node = Scenario::new();
    let mut crowded_out = job(7);
    crowded_out.steps[0].work = None;
    node.order(1, [crowded_out]);
    assert_eq!(node.report(), ["7 held []"]);
    node.order(1, [job(7)]);
    assert_eq!(node.report(), ["7 held [0]"]);
}

#[test]
fn a_bare_reservation_needs_no_disk_and_ends_by_the_heartbeat_that_was_answered() {
    let mut node = Scenario::new();
    node.apply_orders(
        v1::Orders { epoch: 1, index: 1, assignments: vec![assignment(7, &[])], results_request: None },
        2 * SECOND,
    );
    node.wait(58 * SECOND - MILLISECOND);
    assert_eq!(node.report(), ["7 held []"]);
    node.wait(MILLISECOND);
    assert_eq!(node.report(), ["7 released []"]);
    assert!(node.machine.records.is_empty() && node.machine.launches.is_empty());
    node.order(2, [assignment(7, &[1])]);
    assert_eq!(node.report(), ["7 released [1 Deadline]"]);
}

#[test]
fn a_job_whose_time_is_up_never_starts() {
    let mut node = Scenario::new();
    node.order(1, [v1::Assignment { remaining_ms: -5, ..job(7) }]);
    assert_eq!(node.report(), ["7 released [0 Deadline]"]);
    assert!(node.machine.launches.is_empty());
}

#[test]
fn a_moved_deadline_reaches_the_supervisor_and_jitter_does_not() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.order(2, [v1::Assignment { remaining_ms: 60_003, ..job(7) }]);
    node.order(3, [v1::Assignment { remaining_ms: 90_000, ..job(7) }]);
    assert_eq!(node.machine.instructions, [(7, Start(0)), (7, Deadline(node.now + 90 * SECOND))]);
}

#[test]
fn a_lost_supervisor_is_a_node_fault_once_its_processes_are_dead() {
    let mut node = Scenario::new();
    node.order(1, [assignment(7, &[0, 1])]);
    node.exit(7, 1);
    node.machine.supervisors.clear();
    node.machine.unkillable = true;
    node.restart();
    node.order(2, [assignment(7, &[0, 1, 2])]);
    node.wait(SECOND);
    assert_eq!(node.report(), ["7 held [0, 1 Exited ran]"]);
    node.machine.unkillable = false;
    node.wait(SECOND);
    assert_eq!(node.report(), ["7 released [0 NodeFault ran, 1 Exited ran, 2 NodeFault]"]);
    assert_eq!(node.machine.launches, [7]);
}

#[test]
fn a_supervisor_that_never_finishes_is_killed() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.order(2, [stopped(job(7))]);
    node.wait(9 * SECOND + SUPERVISOR_TIMEOUT);
    assert_eq!(node.report(), ["7 held [0]"]);
    node.wait(SECOND);
    assert_eq!(node.report(), ["7 released [0 NodeFault ran]"]);
}

#[test]
fn a_step_that_the_supervisor_never_saw_ends_with_the_attempt() {
    let mut node = Scenario::new();
    node.order(1, [assignment(7, &[1])]);
    node.machine.supervisors.insert(key(7), SupervisorState::Finished(never_ran(Cause::Deadline, "")));
    node.wait(SECOND);
    assert_eq!(node.report(), ["7 released [1 Deadline]"]);
}

#[test]
fn an_omitted_job_is_stopped_unless_it_is_of_an_earlier_epoch() {
    for (epoch, instructions) in [(1, &[(7, Start(0)), (7, StopAll)][..]), (2, &[(7, Start(0))])] {
        let mut node = Scenario::new();
        node.order(5, [job(7)]);
        node.apply_orders(v1::Orders { epoch, index: 6, assignments: vec![], results_request: None }, Duration::ZERO);
        assert_eq!(node.machine.instructions, instructions);
        assert_eq!(node.report(), ["7 held [0]"]);
        node.finish(7);
        assert_eq!(node.report(), NONE);
    }
}

#[test]
fn a_full_disk_starts_nothing_and_still_stops_things() {
    let mut node = Scenario::new();
    node.order(1, [job(7)]);
    node.machine.disk_full = true;
    node.order(2, [assignment(7, &[0, 1]), on_gpu("GPU-a", job(8))]);
    assert_eq!(node.report(), ["7 held [0, 1 NodeFault]", "8 released [0 NodeFault]"]);
    node.order(3, [stopped(job(7))]);
    assert_eq!(node.machine.instructions, [(7, Start(0)), (7, StopAll)]);
    assert!(node.machine.locks_held.is_empty());
}

#[test]
fn a_gpu_that_is_busy_for_a_moment_only_delays_the_job() {
    let mut node = Scenario::new();
    node.machine.busy.insert("GPU-a".into(), "in use".into());
    node.order(1, [on_gpu("GPU-a", job(7))]);
    node.wait(2 * SECOND);
    assert_eq!(node.report(), ["7 held []"]);
    node.machine.busy.clear();
    node.wait(SECOND);
    assert_eq!(node.machine.launches, [7]);
    assert!(node.reconciler.quarantined().is_empty());
}

#[test]
fn a_gpu_that_stays_busy_fails_the_job_and_is_quarantined_until_it_is_free() {
    let mut node = Scenario::new();
    node.machine.busy.insert("GPU-b".into(), "in use".into());
    node.order(1, [on_gpu("GPU-a", on_gpu("GPU-b", job(7)))]);
    node.wait(GATE_TIMEOUT + 3 * PROBE_INTERVAL);
    assert_eq!(node.report(), ["7 released [0 NodeFault]"]);
    assert_eq!(node.reconciler.quarantined(), node.machine.busy);
    node.machine.busy.clear();
    node.wait(PROBE_INTERVAL + SECOND);
    assert!(
        node.reconciler.quarantined().is_empty()
            && node.machine.locks_held.is_empty()
            && node.machine.launches.is_empty()
    );
}

#[test]
fn devices_pass_to_the_next_job_only_on_release() {
    let same_core = v1::Assignment { share: job(7).share, ..job(8) };
    for next in [same_core, on_gpu("GPU-a", job(8))] {
        let mut node = Scenario::new();
        node.order(1, [on_gpu("GPU-a", job(7))]);
        node.order(2, [next]);
        node.wait(10 * SECOND);
        assert_eq!(node.machine.launches, [7]);
        node.finish(7);
        assert_eq!(node.machine.launches, [7, 8]);
    }
}

#[test]
fn of_two_jobs_ordered_onto_one_core_only_the_first_runs() {
    let mut node = Scenario::new();
    node.order(1, [v1::Assignment { share: job(7).share, ..job(8) }, job(7)]);
    node.wait(GATE_TIMEOUT);
    assert_eq!(node.report(), ["7 released [0 NodeFault]", "8 held [0]"]);
}
