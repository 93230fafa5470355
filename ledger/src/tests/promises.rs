//! G4: a promised start is kept, or waived for a recorded cause.

use super::*;

fn rebook(start: i64, gpu: u32) -> [Action; 2] {
    [Action::Unbook(MoveCause::PulledForward), book(placement(start, [share("a", 0, &[gpu])]))]
}

#[test]
fn a_flexible_booking_may_move_within_its_promise_and_no_further() {
    let mut test = TestLedger::new();
    let id = test.book(100, share("a", 0, &[0])).unwrap();
    test.update(id, rebook(50, 1)).unwrap();
    test.update(id, rebook(100, 0)).unwrap();
    assert_eq!(test.update(id, rebook(101, 0)).unwrap_err(), ApplyError::BrokenPromise { id, promised: at(100) });
    assert_refused!(test.update(id, [Action::Unbook(MoveCause::PulledForward)]), ApplyError::BrokenPromise { .. });
}

#[test]
fn a_promise_is_set_aside_only_with_a_recorded_cause() {
    let mut test = TestLedger::new();
    let id = test.book(100, share("a", 0, &[0])).unwrap();
    test.update(id, [Action::WaivePromise(ExceptionCause::LostHardware), book(placement(200, [share("b", 0, &[0])]))])
        .unwrap();
    let allocation = test.ledger.live(id).unwrap();
    assert_eq!(allocation.promise, Some(Promise::StartBy(at(200))));
    assert_eq!(
        allocation.exceptions,
        [PromiseException { at: at(0), cause: ExceptionCause::LostHardware, promised: at(100) }]
    );
}

#[test]
fn a_reservation_may_change_devices_and_never_its_time() {
    let mut test = TestLedger::new();
    let id = test.submit(Kind::Reservation, gpus(1));
    test.update(id, [book(placement(100, [share("a", 0, &[0])]))]).unwrap();
    test.update(id, rebook(100, 1)).unwrap();
    assert_refused!(test.update(id, rebook(99, 0)), ApplyError::FixedWindowMoved { .. });
    let excused = [Action::WaivePromise(ExceptionCause::Outage)].into_iter().chain(rebook(101, 0));
    assert_refused!(test.update(id, excused), ApplyError::FixedWindowMoved { .. });
}

#[test]
fn a_fixed_window_starts_late_only_with_a_recorded_cause() {
    let mut test = TestLedger::new();
    let id = test.submit(Kind::Reservation, gpus(1));
    test.update(id, [book(placement(100, [share("a", 0, &[0])]))]).unwrap();
    test.now = at(101);
    assert_refused!(test.update(id, [Action::Start]), ApplyError::BrokenPromise { .. });
    test.update(id, [Action::WaivePromise(ExceptionCause::Outage), Action::Start]).unwrap();
    assert_eq!(test.ledger.live(id).unwrap().visible_window(), Some(Window { start: at(101), end: at(160) }));
}

#[test]
fn a_flexible_job_starts_only_at_the_head_of_its_window() {
    let mut test = TestLedger::new();
    let id = test.book(100, share("a", 0, &[0])).unwrap();
    let moment = Span::from_millis(1);
    for now in [at(100) - moment, at(100) + START_TOLERANCE + moment] {
        test.now = now;
        assert_refused!(test.update(id, [Action::Start]), ApplyError::OutsideWindow { .. });
    }
    test.now = at(100) + START_TOLERANCE;
    test.update(id, [Action::Start]).unwrap();
}

#[test]
fn nothing_is_booked_in_the_past() {
    let mut test = TestLedger::new();
    test.now = at(10);
    assert_refused!(test.book(9, share("a", 0, &[0])), ApplyError::WrongStart { .. });
}
