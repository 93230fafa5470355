//! Wrong clocks and long outages.

use std::time::{Duration, SystemTime};

use berth_proto::v1::{self, State};

use super::history::Op;
use super::jobs::Life;
use super::rig::Rig;
use super::workload::{Ask, Workload};
use crate::harness::{eventually, until};

const DAY: u64 = 86_400;

fn shift_all_clocks(rig: &Rig, seconds: u64) {
    rig.machines.iter().for_each(|machine| machine.shift_clock(seconds as i64));
}

fn status(rig: &Rig) -> v1::ClusterStatus {
    until("a leader gives its time", || rig.status(0).filter(|status| status.ledger_time.is_some()))
}

/// How many whole days ledger time is ahead of the true time, to the nearest.
fn days_ahead(rig: &Rig) -> u64 {
    let ledger_time = SystemTime::try_from(status(rig).ledger_time.unwrap()).unwrap();
    (ledger_time.duration_since(SystemTime::now()).unwrap_or_default().as_secs() + DAY / 2) / DAY
}

/// A reservation that is under way, and ends in an hour.
fn reserve(workload: &Workload) -> u64 {
    workload.await_state(workload.done(Ask::gpus(1)).id, State::Running).id
}

#[track_caller]
fn assert_waits_until_the_time_is_accepted(rig: &Rig, workload: Workload, reservation: u64, days: u64) {
    eventually("the time is disputed", || status(rig).time_disputed);
    assert_eq!((days_ahead(rig), workload.done(Op::Get(reservation)).state()), (0, State::Running));
    rig.cluster.cli.ok("cluster accept-time --timeout 60");
    workload.await_state(reservation, State::Completed);
    assert_eq!((days_ahead(rig), status(rig).time_disputed), (days, false));
    workload.report(rig).assert_silent();
}

#[test]
fn a_leader_whose_clock_is_a_year_ahead_hands_over_and_nothing_expires() {
    let rig = Rig::start();
    let workload = Workload::quiet(&rig);
    let booking = Ask::gpus(1).no_sooner_than_in(Duration::from_hours(1));
    let job = workload.launch(Ask::gpus(1).running(&rig.jobs, Life::Resident, 3));
    let (reservation, booked) = (reserve(&workload), workload.done(booking.clone()));
    let wrong = rig.settle().leader;
    // One day short, or it would take the other controllers' certificates to have expired.
    rig.machines[wrong].shift_clock(364 * DAY as i64);
    eventually("another controller leads", || rig.settle().leader != wrong);

    assert_eq!((days_ahead(&rig), status(&rig).time_disputed), (0, false));
    let states = [job.id, reservation, booked.id].map(|id| workload.done(Op::Get(id)).state());
    assert_eq!(states, [State::Running, State::Running, State::Booked]);
    assert_eq!(workload.done(booking).id, booked.id, "its key has expired");
    workload.finish(&rig);
}

#[test]
fn a_step_of_all_clocks_pauses_what_the_time_drives_until_it_is_accepted() {
    let mut rig = Rig::start();
    let workload = Workload::quiet(&rig);
    let reservation = reserve(&workload);
    shift_all_clocks(&rig, 2 * DAY);
    eventually("the time is disputed", || status(&rig).time_disputed);

    let brief = workload.done(Ask::gpus(1).lasting(Duration::from_secs(1)));
    let leader = rig.settle().leader;
    rig.controller(leader).kill();
    eventually("another controller leads", || rig.has_quorum(rig.others(leader)[0]));
    rig.controller(leader).start();
    let overdue = SystemTime::try_from(brief.end.unwrap()).unwrap() + Duration::from_secs(1);
    eventually("its end has passed", || SystemTime::try_from(status(&rig).ledger_time.unwrap()).unwrap() > overdue);
    assert_eq!(workload.done(Op::Get(brief.id)).state(), brief.state());
    assert_waits_until_the_time_is_accepted(&rig, workload, reservation, 2);
}

#[test]
fn a_step_of_all_clocks_during_an_election_is_not_taken_for_an_outage() {
    let mut rig = Rig::start();
    let workload = Workload::quiet(&rig);
    let reservation = reserve(&workload);
    let leader = rig.settle().leader;
    let others = rig.others(leader);
    eventually("the others have known a leader's time", || {
        others.iter().all(|&other| rig.status(other).is_some_and(|status| status.ledger_time.is_some()))
    });
    rig.controller(leader).kill();
    shift_all_clocks(&rig, 2 * DAY);
    eventually("a new leader disputes the time", || rig.status(others[0]).is_some_and(|status| status.time_disputed));
    rig.controller(leader).start();
    assert_waits_until_the_time_is_accepted(&rig, workload, reservation, 2);
}

fn restart_after(days: u64) -> (Rig, Workload, u64) {
    let mut rig = Rig::start();
    let workload = Workload::quiet(&rig);
    let reservation = reserve(&workload);
    rig.kill_all();
    shift_all_clocks(&rig, days * DAY);
    rig.start_all();
    (rig, workload, reservation)
}

#[test]
fn a_restart_after_a_weekend_needs_nobody() {
    let (rig, workload, reservation) = restart_after(3);
    workload.await_state(reservation, State::Completed);
    assert_eq!((days_ahead(&rig), status(&rig).time_disputed), (3, false));
    workload.launch(Ask::gpus(4).running(&rig.jobs, Life::Millis(0), 3));
    workload.finish(&rig);
}

#[test]
fn a_restart_after_a_month_waits_until_the_time_is_accepted() {
    let (rig, workload, reservation) = restart_after(28);
    assert_waits_until_the_time_is_accepted(&rig, workload, reservation, 28);
}
