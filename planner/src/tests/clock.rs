use berth_ledger::{ClockState, Epoch, Header, Span, Time};

use super::scenario::second;
use crate::clock::LedgerClock;
use crate::{MajorityUtc, Moment};

const DAY: u64 = 86_400;

fn moment(monotonic: u64, readings: &[u64]) -> Moment {
    Moment {
        monotonic: second(monotonic),
        utc: MajorityUtc::of(readings.iter().copied().map(second).collect(), 3).unwrap(),
    }
}

/// The last entry was made at second 100.
fn resume(state: ClockState, readings: &[u64]) -> LedgerClock {
    let header = Header { epoch: Epoch(1), time: second(100), clock: state, ..Header::default() };
    LedgerClock::resume(&header, moment(0, readings), crate::Timers::default().max_outage)
}

fn reading(clock: &LedgerClock) -> (Time, ClockState) {
    (clock.now(), clock.state())
}

#[test]
fn it_steps_over_a_weekend_and_not_over_a_month() {
    assert_eq!(reading(&resume(ClockState::Trusted, &[3 * DAY; 3])), (second(3 * DAY), ClockState::Trusted));
    let mut clock = resume(ClockState::Trusted, &[30 * DAY; 3]);
    assert_eq!(reading(&clock), (second(100), ClockState::Disputed));
    clock.accept();
    assert_eq!(reading(&clock), (second(30 * DAY), ClockState::Trusted));
}

#[test]
fn one_wrong_clock_moves_nothing() {
    for readings in [&[101, 101, 365 * DAY][..], &[0, 101, 101], &[101, 2 * DAY], &[0, 101]] {
        assert_eq!(reading(&resume(ClockState::Trusted, readings)), (second(101), ClockState::Trusted), "{readings:?}");
    }
    assert!(moment(0, &[101, 101, DAY]).utc.contradicts(second(DAY)));
    assert!(!moment(0, &[101, DAY]).utc.contradicts(second(DAY)), "two clocks cannot tell which is wrong");
    assert_eq!(MajorityUtc::of(vec![second(1)], 3), None);
}

#[test]
fn a_jump_while_running_is_disputed_through_a_failover_and_until_the_clocks_return() {
    let mut clock = resume(ClockState::Trusted, &[100; 3]);
    clock.advance(moment(1, &[DAY; 3]));
    assert_eq!(reading(&clock), (second(101), ClockState::Disputed));
    assert_eq!(reading(&resume(ClockState::Disputed, &[DAY; 3])), (second(100), ClockState::Disputed));
    clock.advance(moment(2, &[102; 3]));
    assert_eq!(reading(&clock), (second(102), ClockState::Trusted));
}

#[test]
fn a_small_difference_is_slewed_away() {
    for offset in [95, 105] {
        let mut clock = resume(ClockState::Trusted, &[100; 3]);
        for elapsed in 1..=100 {
            let before = clock.now();
            clock.advance(moment(elapsed, &[offset + elapsed; 3]));
            assert!((Span::from_millis(950)..=Span::from_millis(1050)).contains(&clock.now().since(before)));
        }
        assert_eq!(reading(&clock), (second(offset + 100), ClockState::Trusted));
    }
}

#[test]
fn an_earlier_time_once_accepted_is_waited_for() {
    let mut clock = resume(ClockState::Trusted, &[40; 3]);
    assert_eq!(clock.state(), ClockState::Disputed);
    clock.accept();
    assert_eq!(reading(&clock), (second(100), ClockState::Ahead));
    (1..=1200).for_each(|elapsed| clock.advance(moment(elapsed, &[40 + elapsed; 3])));
    assert_eq!(reading(&clock), (second(1240), ClockState::Trusted));
}
