//! How ledger time follows the clocks, and what it takes to step over an outage.

use berth_ledger::{
    AllocationId, Change, ClockCount, ClockOffset, ClockState, Entry, Epoch, Ledger, NodeName, Span, Time, Window,
};

use crate::scheduler::timekeeping::LedgerClock;
use crate::tests::scenario::{Scenario, fleet, second};
use crate::{
    ClockReading, ClockSample, LivenessTimeouts, MajorityUtc, PolicyError, ReservationFitError, SchedulerError,
    StateError,
};

const HOUR: u64 = 3600;
const DAY: u64 = 86_400;

fn majority(readings: &[u64]) -> MajorityUtc {
    MajorityUtc::of(readings.iter().copied().map(second).collect(), 3).unwrap()
}

fn sample_with(monotonic: u64, readings: &[u64], count: Option<ClockCount>, synchronised: bool) -> ClockSample {
    let readings = Vec::from_iter(readings.iter().map(|&utc| ClockReading { utc: second(utc), synchronised, count }));
    ClockSample::of(second(monotonic), &readings, 3).unwrap()
}

/// Every controller's host has rebooted, and has no time service.
fn sample(monotonic: u64, readings: &[u64]) -> ClockSample {
    sample_with(monotonic, readings, None, false)
}

/// Three nodes, and a last entry at second 100.
fn ledger(changes: Vec<Change>) -> Ledger {
    let mut ledger = Scenario::new(&fleet("n[1-3]", 0)).scheduler.ledger().clone();
    ledger.apply(&Entry { time: second(100), changes }).unwrap();
    ledger
}

/// A host that was told the time at second 100 puts it at `now`.
fn count(now: u64) -> Option<ClockCount> {
    let epoch = ledger(Vec::new()).header().epoch;
    Some(ClockCount { epoch, synced_at: second(100), elapsed: Span::from_secs(now - 100) })
}

fn resume(sample: ClockSample) -> LedgerClock {
    LedgerClock::resume(&ledger(Vec::new()), sample, LivenessTimeouts::default())
}

fn node(number: u32) -> NodeName {
    format!("n{number}").parse().unwrap()
}

fn reading(clock: &LedgerClock) -> (Time, ClockState) {
    (clock.now(), clock.state())
}

fn trusted(time: u64) -> (Time, ClockState) {
    (second(time), ClockState::Trusted)
}

fn disputed(time: u64) -> (Time, ClockState) {
    (second(time), ClockState::Disputed)
}

#[test]
fn it_steps_over_a_weekend_and_not_over_a_month() {
    assert_eq!(reading(&resume(sample_with(0, &[3 * DAY; 3], count(3 * DAY), false))), trusted(3 * DAY));
    let mut clock = resume(sample_with(0, &[30 * DAY; 3], count(30 * DAY), true));
    assert_eq!(reading(&clock), disputed(100));
    clock.accept();
    assert_eq!(reading(&clock), trusted(30 * DAY));
    assert_eq!(clock.take_step(), Some(Window { start: second(100), end: second(30 * DAY) }));
}

#[test]
fn it_steps_as_far_as_a_controllers_boot_clock_says_whatever_the_others_say() {
    for utc in [0, 10 * HOUR] {
        let mut clock = resume(sample_with(0, &[utc; 3], count(2 * HOUR), true));
        (1..=3).for_each(|number| clock.record_node_count(&node(number), count(10 * HOUR)));
        assert_eq!(reading(&clock), disputed(2 * HOUR));
        clock.advance(sample(1, &[2 * HOUR + 1; 3]));
        assert_eq!(reading(&clock), trusted(2 * HOUR + 1));
    }
}

#[test]
fn a_controller_that_comes_up_late_can_still_vouch() {
    let mut clock = resume(sample(0, &[HOUR; 2]));
    assert_eq!(reading(&clock), disputed(100));
    clock.advance(sample_with(60, &[HOUR + 60; 3], count(HOUR + 60), false));
    assert_eq!(reading(&clock), trusted(HOUR + 60));
}

#[test]
fn one_node_can_bear_the_clocks_out_and_it_takes_a_majority_to_pass_them() {
    let mut clock = resume(sample(0, &[HOUR; 3]));
    clock.record_node_count(&node(1), count(DAY));
    assert_eq!(reading(&clock), disputed(100));
    clock.record_node_count(&node(2), count(HOUR - 2));
    assert_eq!(reading(&clock), trusted(HOUR - 2));

    let mut clock = resume(sample(0, &[0; 3]));
    clock.record_node_count(&node(1), count(DAY));
    clock.record_node_count(&node(2), count(HOUR));
    assert_eq!(reading(&clock), disputed(HOUR));
}

#[test]
fn a_count_from_another_epoch_or_from_before_a_step_is_passed_over() {
    let foreign = count(DAY).map(|count| ClockCount { epoch: Epoch(1), ..count });
    let stale = count(150).map(|count| ClockCount { synced_at: second(0), ..count });
    for unusable in [foreign, stale] {
        let mut clock = resume(sample_with(0, &[HOUR; 3], unusable, false));
        assert_eq!(reading(&clock), disputed(100));
        clock.record_node_count(&node(1), count(HOUR));
        assert_eq!(reading(&clock), trusted(HOUR));
    }
}

#[test]
fn the_kernels_word_counts_once_the_nodes_have_had_their_say() {
    let synchronised = |elapsed| sample_with(elapsed, &[HOUR + elapsed; 3], None, true);
    let mut clock = resume(synchronised(0));
    (1..=2).for_each(|number| clock.record_node_count(&node(number), None));
    assert_eq!(reading(&clock), disputed(100));
    clock.record_node_count(&node(3), None);
    assert_eq!(reading(&clock), trusted(HOUR));

    let mut clock = resume(synchronised(0));
    clock.advance(synchronised(15));
    assert_eq!(reading(&clock), trusted(HOUR + 15));

    let mut clock = resume(synchronised(0));
    clock.record_node_count(&node(1), count(200));
    clock.advance(synchronised(15));
    assert_eq!(reading(&clock), disputed(215));
}

#[test]
fn a_change_of_leader_takes_no_time_from_jobs_and_a_brief_outage_needs_no_count() {
    assert_eq!(reading(&resume(sample_with(0, &[109; 3], count(101), false))), trusted(101));
    assert_eq!(reading(&resume(sample(0, &[109; 3]))), trusted(109));
}

#[test]
fn the_kernel_vouches_for_utc_and_not_for_an_offset_from_it() {
    let offset = ClockOffset::between(second(100) - Span::from_days(1), second(100));
    let ahead = ledger(vec![Change::SetClockOffset(offset), Change::SetClock(ClockState::Ahead)]);
    let mut clock = LedgerClock::resume(&ahead, sample_with(0, &[HOUR; 3], None, true), LivenessTimeouts::default());
    (1..=3).for_each(|number| clock.record_node_count(&node(number), None));
    assert_eq!(reading(&clock), trusted(HOUR));
}

#[test]
fn one_wrong_clock_moves_nothing() {
    for readings in [&[101, 101, 365 * DAY][..], &[0, 101, 101], &[101, 2 * DAY], &[0, 101]] {
        assert_eq!(reading(&resume(sample_with(0, readings, count(101), false))), trusted(101), "{readings:?}");
    }
    assert!(majority(&[101, 101, DAY]).contradicts(second(DAY)));
    assert!(!majority(&[101, DAY]).contradicts(second(DAY)), "two clocks cannot tell which is wrong");
    assert_eq!(MajorityUtc::of(vec![second(1)], 3), None);
}

#[test]
fn a_jump_while_running_is_disputed_until_the_clocks_return() {
    let mut clock = resume(sample(0, &[100; 3]));
    clock.advance(sample_with(20, &[DAY; 3], None, true));
    assert_eq!(reading(&clock), disputed(120));
    clock.advance(sample(21, &[121; 3]));
    assert_eq!(reading(&clock), trusted(121));
}

#[test]
fn a_small_difference_is_slewed_away() {
    for offset in [95, 105] {
        let mut clock = resume(sample(0, &[100; 3]));
        for elapsed in 1..=100 {
            let before = clock.now();
            clock.advance(sample(elapsed, &[offset + elapsed; 3]));
            assert!((Span::from_millis(950)..=Span::from_millis(1050)).contains(&clock.now().since(before)));
        }
        assert_eq!(reading(&clock), trusted(offset + 100));
    }
}

#[test]
fn an_earlier_time_once_accepted_is_waited_for() {
    let mut clock = resume(sample(0, &[40; 3]));
    assert_eq!(clock.state(), ClockState::Disputed);
    clock.accept();
    assert_eq!(reading(&clock), (second(100), ClockState::Ahead));
    for elapsed in 1..=1200 {
        clock.advance(sample(elapsed, &[40 + elapsed; 3]));
        assert_eq!(clock.offset().to_utc(clock.now()), second(40 + elapsed));
    }
    assert_eq!(reading(&clock), trusted(1240));
}

#[test]
fn a_ledger_that_is_ahead_resumes_after_an_outage_and_disputes_another_jump() {
    let offset = ClockOffset::between(second(100) - Span::from_days(1), second(100));
    let ahead = ledger(vec![Change::SetClockOffset(offset), Change::SetClock(ClockState::Ahead)]);
    let at = |monotonic, utc| {
        let reading = ClockReading { utc, synchronised: false, count: count(100 + 2000) };
        ClockSample::of(second(monotonic), &[reading], 1).unwrap()
    };
    let mut clock =
        LedgerClock::resume(&ahead, at(0, offset.since + Span::from_secs(2000)), LivenessTimeouts::default());
    assert_eq!(reading(&clock), (second(100 + 1900), ClockState::Ahead));
    clock.advance(at(0, offset.since));
    assert_eq!(clock.state(), ClockState::Disputed);
}

#[test]
fn a_ledger_of_format_1_that_is_ahead_gets_its_offset() {
    let ahead = ledger(vec![Change::SetClock(ClockState::Ahead)]);
    let clock = LedgerClock::resume(&ahead, sample(0, &[40; 3]), LivenessTimeouts::default());
    assert_eq!((clock.state(), clock.offset().to_ledger(second(40))), (ClockState::Ahead, second(100)));
}

#[test]
fn whole_seconds_convert_to_ledger_time_and_back() {
    let offset = ClockOffset::between(second(0) + Span::from_millis(777), second(61));
    for utc in (0..1300).map(second) {
        assert_eq!(offset.to_utc(offset.to_ledger(utc)), utc);
    }
    let sentence = |time: Time| format!("it starts at {time}, or later (not before {time})");
    assert_eq!(offset.message_in_utc(&sentence(offset.to_ledger(second(9)))), sentence(second(9)));
}

#[test]
fn the_times_in_an_error_are_shown_in_utc_while_the_ledger_is_ahead() {
    const ID: AllocationId = AllocationId(1);
    let offset = ClockOffset::between(second(0), second(61));
    let errors: [fn(Time) -> SchedulerError; 3] = [
        |end| SchedulerError::NotInReservation { reservation: ID, cause: ReservationFitError::EndsTooSoon { end } },
        |deadline| PolicyError::ExtendsPastDeadline { deadline }.into(),
        |until| StateError::HardwareInUse { holder: ID, until }.into(),
    ];
    for error_at in errors {
        assert_eq!(error_at(offset.to_ledger(second(9))).in_utc(offset), error_at(second(9)));
    }
}
