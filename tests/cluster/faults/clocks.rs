//! Wrong clocks and long outages.

use std::time::{Duration, SystemTime};

use berth_proto::v1::{self, State};
use serde_json::Value;

use super::history::Op;
use super::locking_jobs::JobLength;
use super::testbed::Testbed;
use super::workload::{RequestBuilder, Workload};
use crate::harness::{Cluster, Daemon, eventually, fleet, wait_for};
use crate::support::host_faults::HostFaults;

const HOUR: i64 = 3600;
const DAY: u64 = 86_400;

fn shift_all_clocks(testbed: &Testbed, seconds: u64) {
    testbed.hosts.iter().for_each(|host| host.shift_clock(seconds as i64));
}

fn status(testbed: &Testbed) -> v1::ClusterStatus {
    wait_for("a leader gives its time", || {
        testbed.status(testbed.group[0]).filter(|status| status.ledger_time.is_some())
    })
}

/// How far ledger time is ahead of the true time, to the nearest hour.
fn hours_ahead(testbed: &Testbed) -> i64 {
    (status(testbed).ledger_time.unwrap().seconds - jiff::Timestamp::now().as_second() + HOUR / 2).div_euclid(HOUR)
}

fn days_ahead(testbed: &Testbed) -> u64 {
    u64::try_from(hours_ahead(testbed)).unwrap() / 24
}

/// Makes a reservation that is running and ends in an hour.
fn reserve(workload: &Workload) -> u64 {
    workload.await_state(workload.call_ok(RequestBuilder::gpus(1)).id, State::Running).id
}

#[track_caller]
fn assert_waits_until_the_time_is_accepted(testbed: &Testbed, workload: Workload, reservation: u64, days: u64) {
    eventually("the time is disputed", || status(testbed).time_disputed);
    assert_eq!((days_ahead(testbed), workload.call_ok(Op::Get(reservation)).state()), (0, State::Running));
    testbed.cluster.cli.ok("cluster accept-time --timeout 60");
    workload.await_state(reservation, State::Completed);
    assert_eq!((days_ahead(testbed), status(testbed).time_disputed), (days, false));
    workload.report(testbed).assert_no_violations();
}

#[test]
fn a_leader_whose_clock_is_a_year_ahead_hands_over_and_nothing_expires() {
    let testbed = Testbed::start();
    let workload = Workload::watchers_only(&testbed);
    let booking = RequestBuilder::gpus(1).not_before_in(Duration::from_hours(1));
    let job = workload.launch(RequestBuilder::gpus(1).running(&testbed.jobs, JobLength::UntilStopped, 3));
    let (reservation, booked) = (reserve(&workload), workload.call_ok(booking.clone()));
    let wrong = testbed.await_settled().leader;
    // This is a day short of a year, or that controller would think that the others' certificates have expired.
    testbed.hosts[wrong].shift_clock(364 * DAY as i64);
    eventually("another controller leads", || testbed.await_settled().leader != wrong);

    assert_eq!((days_ahead(&testbed), status(&testbed).time_disputed), (0, false));
    let states = [job.id, reservation, booked.id].map(|id| workload.call_ok(Op::Get(id)).state());
    assert_eq!(states, [State::Running, State::Running, State::Booked]);
    assert_eq!(workload.call_ok(booking).id, booked.id, "its key has expired");
    workload.finish(&testbed);
}

#[test]
fn a_step_of_all_clocks_pauses_what_the_time_drives_until_it_is_accepted() {
    let mut testbed = Testbed::start();
    let workload = Workload::watchers_only(&testbed);
    let reservation = reserve(&workload);
    shift_all_clocks(&testbed, 2 * DAY);
    eventually("the time is disputed", || status(&testbed).time_disputed);

    let brief = workload.call_ok(RequestBuilder::gpus(1).lasting(Duration::from_secs(1)));
    let leader = testbed.await_settled().leader;
    testbed.controller(leader).kill();
    eventually("another controller leads", || testbed.has_quorum(testbed.others(leader)[0]));
    testbed.controller(leader).start();
    let overdue = SystemTime::try_from(brief.end.unwrap()).unwrap() + Duration::from_secs(1);
    eventually("its end has passed", || SystemTime::try_from(status(&testbed).ledger_time.unwrap()).unwrap() > overdue);
    assert_eq!(workload.call_ok(Op::Get(brief.id)).state(), brief.state());
    assert_waits_until_the_time_is_accepted(&testbed, workload, reservation, 2);
}

#[test]
fn a_step_of_all_clocks_during_an_election_is_not_taken_for_an_outage() {
    let mut testbed = Testbed::start();
    let workload = Workload::watchers_only(&testbed);
    let reservation = reserve(&workload);
    let leader = testbed.await_settled().leader;
    let others = testbed.others(leader);
    eventually("the others have known a leader's time", || {
        others.iter().all(|&other| testbed.status(other).is_some_and(|status| status.ledger_time.is_some()))
    });
    testbed.controller(leader).kill();
    shift_all_clocks(&testbed, 2 * DAY);
    eventually("a new leader disputes the time", || {
        testbed.status(others[0]).is_some_and(|status| status.time_disputed)
    });
    testbed.controller(leader).start();
    assert_waits_until_the_time_is_accepted(&testbed, workload, reservation, 2);
}

/// Waits until every controller has stored a boot record, which it does when it first hears a leader's time.
fn await_boot_records(testbed: &Testbed) {
    let has_one = |&member: &usize| testbed.cluster.controllers[member].data.join("clock").exists();
    eventually("every controller has a boot record", || testbed.group.iter().all(has_one));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostHistory {
    StayedUp,
    Rebooted,
}

/// Kills all controllers, and starts them with their clocks `seconds` away from the true time.
pub fn restart_with_clocks_off_by(testbed: &mut Testbed, seconds: i64, hosts: HostHistory) {
    testbed.kill_all();
    for host in &testbed.hosts {
        host.shift_clock(seconds);
        if hosts == HostHistory::Rebooted {
            host.reboot();
        }
    }
    testbed.start_all();
}

/// Sets all controllers' clocks right while they run, and waits until that has ended the dispute.
pub fn correct_clocks(testbed: &Testbed) {
    shift_all_clocks(testbed, 0);
    eventually("the dispute is over", || !status(testbed).time_disputed);
}

/// Kills the agents and returns control of their clocks, which must not jump while an agent runs.
fn take_agents_down(testbed: &mut Testbed) -> Vec<HostFaults> {
    testbed.cluster.agents.iter_mut().for_each(Daemon::kill);
    testbed.cluster.agents.iter_mut().map(HostFaults::attach).collect()
}

fn assert_wrong_clocks_harm_nothing(mut testbed: Testbed, hosts: HostHistory) {
    let workload = Workload::watchers_only(&testbed);
    let job = workload.launch(
        RequestBuilder::gpus(1).running(&testbed.jobs, JobLength::UntilStopped, 3).lasting(Duration::from_hours(2)),
    );
    let (reservation, booked) =
        (reserve(&workload), workload.call_ok(RequestBuilder::gpus(1).exactly_in(Duration::from_hours(1))));
    for hours in [8, -8] {
        await_boot_records(&testbed);
        restart_with_clocks_off_by(&mut testbed, hours * HOUR, hosts);
        testbed.cluster.await_agents();
        assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (0, true));
        correct_clocks(&testbed);
        let states = [job.id, reservation, booked.id].map(|id| workload.call_ok(Op::Get(id)).state());
        assert_eq!((states, hours_ahead(&testbed)), ([State::Running, State::Running, State::Booked], 0));
    }
    workload.finish(&testbed);
}

#[test]
fn a_restart_with_clocks_hours_ahead_or_behind_harms_nothing() {
    assert_wrong_clocks_harm_nothing(Testbed::start(), HostHistory::StayedUp);
}

#[test]
fn a_reboot_with_clocks_hours_ahead_or_behind_harms_nothing() {
    assert_wrong_clocks_harm_nothing(Testbed::start(), HostHistory::Rebooted);
}

#[test]
fn a_reservation_starts_while_the_clocks_are_wrong_if_a_boot_clock_vouches_for_the_time() {
    for (hosts, is_vouched_for) in [(HostHistory::StayedUp, true), (HostHistory::Rebooted, false)] {
        let mut testbed = Testbed::one_controller("");
        await_boot_records(&testbed);
        take_agents_down(&mut testbed).iter().for_each(HostFaults::reboot);
        restart_with_clocks_off_by(&mut testbed, 8 * HOUR, hosts);
        testbed.cluster.agents.iter_mut().for_each(Daemon::start);
        testbed.cluster.await_agents();
        let start = status(&testbed).ledger_time.unwrap().seconds + 3;
        let id =
            testbed.cluster.cli.id(&format!("alloc -g1 -t1h --at {}", jiff::Timestamp::from_second(start).unwrap()));
        if is_vouched_for {
            testbed.cluster.cli.await_state(id, "running");
        } else {
            eventually("its start has passed", || status(&testbed).ledger_time.unwrap().seconds > start + 1);
            assert_eq!(testbed.cluster.cli.show(id)["state"], "booked");
        }
        assert!(status(&testbed).time_disputed);
    }
}

#[test]
fn wrong_clocks_harm_nothing_in_a_group_of_one() {
    assert_wrong_clocks_harm_nothing(Testbed::one_controller(""), HostHistory::Rebooted);
}

#[test]
fn a_boot_clock_is_trusted_over_a_kernel_that_calls_its_clock_synchronised() {
    let testbed = Testbed::one_controller("");
    testbed.hosts[0].set_clock_synchronised(true);
    assert_wrong_clocks_harm_nothing(testbed, HostHistory::StayedUp);
}

#[test]
fn the_agents_boot_clocks_are_trusted_over_a_kernel_that_calls_its_clock_synchronised() {
    let testbed = Testbed::one_controller("");
    testbed.hosts[0].set_clock_synchronised(true);
    assert_wrong_clocks_harm_nothing(testbed, HostHistory::Rebooted);
}

/// Restarts the group after an outage of `days`, during which every host but the first controller's has rebooted.
fn restart_after(days: u64) -> (Testbed, Workload, u64) {
    let mut testbed = Testbed::start();
    let workload = Workload::watchers_only(&testbed);
    let reservation = reserve(&workload);
    await_boot_records(&testbed);
    testbed.kill_all();
    shift_all_clocks(&testbed, days * DAY);
    testbed.hosts[0].shift_boot_clock((days * DAY) as i64);
    testbed.hosts[1..].iter().for_each(HostFaults::reboot);
    testbed.start_all();
    (testbed, workload, reservation)
}

#[test]
fn a_restart_after_a_weekend_needs_nobody() {
    let (testbed, workload, reservation) = restart_after(3);
    workload.await_state(reservation, State::Completed);
    assert_eq!((days_ahead(&testbed), status(&testbed).time_disputed), (3, false));
    workload.launch(RequestBuilder::gpus(4).running(&testbed.jobs, JobLength::Millis(0), 3));
    workload.finish(&testbed);
}

#[test]
fn a_restart_after_a_month_waits_until_the_time_is_accepted() {
    let (testbed, workload, reservation) = restart_after(28);
    assert_waits_until_the_time_is_accepted(&testbed, workload, reservation, 28);
}

#[test]
fn restarted_agents_vouch_for_the_outage_of_rebooted_controllers() {
    let mut testbed = Testbed::one_controller("");
    let reservation = testbed.cluster.cli.id("alloc -g1 -t1h");
    eventually("every agent has a boot record", || {
        testbed.cluster.agents.iter().all(|it| it.data.join("clock").exists())
    });
    take_agents_down(&mut testbed).iter().for_each(|node| node.shift_boot_clock(3 * HOUR));
    restart_with_clocks_off_by(&mut testbed, 3 * HOUR, HostHistory::Rebooted);
    assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (0, true));

    testbed.cluster.agents.iter_mut().for_each(Daemon::start);
    testbed.cluster.cli.await_state(reservation, "completed");
    assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (3, false));
}

#[test]
fn after_a_power_cut_the_kernel_vouches_and_a_job_that_began_meanwhile_keeps_its_time() {
    let mut testbed = Testbed::one_controller("");
    let reservation = testbed.cluster.cli.id("alloc -g1 -t1h");
    take_agents_down(&mut testbed).iter().for_each(HostFaults::reboot);
    restart_with_clocks_off_by(&mut testbed, 3 * HOUR, HostHistory::Rebooted);
    testbed.cluster.agents.iter_mut().for_each(Daemon::start);
    testbed.cluster.await_agents();
    let job = testbed.cluster.start_job("-g1 -t1h", "job", 0);
    assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (0, true));

    testbed.hosts[0].set_clock_synchronised(true);
    testbed.cluster.cli.await_state(reservation, "completed");
    assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (3, false));
    // In a new session, the agent is told the job's remaining time again.
    restart_with_clocks_off_by(&mut testbed, 3 * HOUR, HostHistory::StayedUp);
    testbed.cluster.await_agents();
    testbed.cluster.cli.ok("run -N2 true");
    testbed.cluster.write("job.go", "");
    let seconds = |job: &Value, key: &str| job[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let ended = testbed.cluster.cli.await_state(job, "completed");
    assert!(seconds(&ended, "end") - seconds(&ended, "start") < HOUR, "it is charged for the step: {ended}");
    std::fs::remove_file(testbed.cluster.path("job.go")).unwrap();
    testbed.cluster.cli.ok(&format!("requeue {job}"));
    let again = testbed.cluster.cli.await_state(job, "running");
    assert_eq!(seconds(&again, "end") - seconds(&again, "start"), HOUR);
    testbed.cluster.cli.ok("audit");
}

#[test]
fn a_folder_with_no_boot_record_is_believed_for_the_pause_of_an_upgrade_and_no_longer() {
    for (seconds, is_disputed) in [(300, false), (8 * HOUR, true)] {
        let mut testbed = Testbed::one_controller("");
        await_boot_records(&testbed);
        take_agents_down(&mut testbed);
        testbed.kill_all();
        std::fs::remove_file(testbed.cluster.controllers[0].data.join("clock")).unwrap();
        testbed.hosts[0].shift_clock(seconds);
        testbed.start_all();
        assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (0, is_disputed));
    }
}

#[test]
fn a_restore_onto_a_wrong_clock_harms_nothing() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    let (job, booked) = (cluster.start_job("-g1 -t2h", "job", 0), cluster.cli.id("alloc -g1 -t1h --at now+1h"));
    cluster.cli.ok("cluster backup backup");
    cluster.controllers[0].kill();
    std::fs::remove_dir_all(&cluster.controllers[0].data).unwrap();
    let host = HostFaults::attach(&mut cluster.controllers[0]);
    host.shift_clock(8 * HOUR);
    cluster.controllers[0].start();
    cluster.cli.ok("cluster restore backup --timeout 60");
    cluster.await_agents();
    assert_eq!(cluster.cli.json("cluster status")["time_disputed"], true);

    host.shift_clock(0);
    eventually("the dispute is over", || cluster.cli.json("cluster status")["time_disputed"] == false);
    cluster.write("job.go", "");
    cluster.cli.await_state(job, "completed");
    assert_eq!(cluster.cli.show(booked)["state"], "booked");
}

#[test]
fn times_mean_what_the_user_wrote_while_ledger_time_is_ahead() {
    let mut testbed = Testbed::one_controller("");
    let cli = &testbed.cluster.cli.clone();
    for seconds in [8 * HOUR, 0] {
        restart_with_clocks_off_by(&mut testbed, seconds, HostHistory::StayedUp);
        testbed.cluster.await_agents();
        eventually("the time is disputed", || status(&testbed).time_disputed);
        if seconds == 0 {
            assert_eq!(cli.show(testbed.cluster.submit("--begin now+1h", "true"))["state"], "booked");
        }
        cli.ok("cluster accept-time");
    }
    restart_with_clocks_off_by(&mut testbed, 0, HostHistory::StayedUp);
    testbed.cluster.await_agents();
    assert_eq!((hours_ahead(&testbed), status(&testbed).time_disputed), (8, false));
    assert_eq!(status(&testbed).ledger_ahead_ms.div_ceil(3_600_000), 8);

    let now = jiff::Timestamp::now().as_second();
    let in_hours = |hours: i64| jiff::Timestamp::from_second(now + hours * HOUR).unwrap().to_string();
    let hours_until = |time: &serde_json::Value| {
        (time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() - now + HOUR / 2) / HOUR
    };
    assert_eq!(hours_until(&cli.json("alloc -g1 -t1h --at now+1h")["start"]), 1);
    let later = cli.show(testbed.cluster.submit("--begin now+1h", "true"));
    assert_eq!((later["state"].as_str(), hours_until(&later["start"])), (Some("booked"), 1));
    let updated = cli.json(&format!("update {} --begin {}", later["id"], in_hours(5)));
    assert_eq!(updated["start"], in_hours(5));

    let exact = format!("-w n2 -g4 --at {} --until {}", in_hours(3), in_hours(4));
    assert_eq!(cli.json(&format!("when --alloc {exact}"))["start"], in_hours(3));
    let booked = cli.json(&format!("alloc {exact}"));
    assert_eq!([&booked["start"], &booked["end"]], [&in_hours(3), &in_hours(4)]);
    assert_eq!(cli.json(&format!("extend {} +2h", booked["id"]))["end"], in_hours(6));
    cli.refuses(&format!("alloc {exact}"), 1, &in_hours(6));
    cli.refuses(&format!("alloc --at {}", in_hours(-1)), 1, &format!("{} is in the past", in_hours(-1)));
    let listed = cli.rows(&format!("list --from {} --to {}", in_hours(3), in_hours(4)));
    assert_eq!(Vec::from_iter(listed.iter().map(|row| &row["id"])), [&booked["id"]]);
    cli.ok(&format!("drain n1 --reason fans --at {} --until {}", in_hours(20), in_hours(21)));
    assert!(cli.ok("nodes --json").contains(&format!("from {} until {}", in_hours(20), in_hours(21))));
    cli.await_state(testbed.cluster.submit("--begin now+2", "true"), "completed");
}
