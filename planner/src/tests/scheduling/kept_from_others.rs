//! A user is measured by what they keep from others. Nodes have 8 cores and 8,000 MiB.

use berth_ledger::{Kind, Obstacle, Span, Time};

use crate::tests::scenario::*;

const RESERVED: &str = "may come to 7d of the whole fleet (bounds.reserved_per_user_s)";

fn day(count: u64) -> Time {
    minute(count * 24 * 60)
}

fn as_bo(fleet: &str) -> Scenario {
    let mut cluster = Scenario::new(fleet);
    cluster.by("bo");
    cluster
}

#[test]
fn a_user_reserves_a_week_of_the_fleet_at_once_or_in_pieces_and_an_operator_more() {
    let mut cluster = as_bo(&fleet("n[1-2]", 4));
    assert_says(cluster.reservation_refusal("--gpus 8 -t 15-0"), "ask for 14d or less");
    assert_says(cluster.reservation_refusal("--gpus 8 -t 7-1"), RESERVED);
    let week = cluster.reserve("--gpus 8 -t 7-0");
    assert_says(cluster.reservation_refusal("--gpus 1 -t 1-0"), "would come to 7d3h");
    assert_says(cluster.extend(week, day(8)).unwrap_err(), RESERVED);

    // Only what is left counts.
    cluster.skip_to(day(2));
    cluster.reserve("--gpus 4 -t 2-0 --at now+20days");
    cluster.extend(week, day(8)).unwrap();
    assert_says(cluster.reservation_refusal("--gpus 1 -t 1-0 --at now+40days"), RESERVED);
    cluster.by("cy").reserve("--gpus 8 -t 7-0 --at now+50days");
    cluster.by("ana").extend(week, day(12)).unwrap();
    cluster.reserve("--gpus 8 -t 14-0 --at now+100days");

    cluster.set_policy("max_limit_s = 3456000\nbounds.reserved_per_user_s = 5184000");
    cluster.by("bo").reserve("--gpus 8 -t 40-0 --at now+200days");
}

#[test]
fn whole_days_count_as_themselves_however_they_are_spread() {
    let mut cluster = as_bo(&fleet("n[1-2]", 4));
    (0..7).for_each(|piece| _ = cluster.reserve(&format!("--gpus 8 -t 1-0 --at now+{}days", 1 + piece * 3)));
    assert_says(cluster.reservation_refusal("--gpus 8 -t 1 --at now+30days"), RESERVED);
}

#[test]
fn scattered_windows_delay_a_job_no_longer_than_a_week_of_solid_ones() {
    for (kind, shape, start, hours_apart) in [
        (Kind::Reservation, "-N2 --mem 0", "--at", 3),
        (Kind::Reservation, "-N2", "--at", 3),
        (Kind::Reservation, "--gpus 8", "--at", 23),
        (Kind::StreamedJob, "--gpus 8", "--at", 3),
        (Kind::StreamedJob, "--gpus 8", "--begin", 23),
    ] {
        let mut cluster = as_bo(&fleet("n[1-2]", 4));
        for window in 1..=240 {
            let flags = format!("{shape} -t 1s {start} now+{}hours", window * hours_apart);
            if let Err(refusal) = cluster.try_submit(kind.clone(), &flags) {
                assert_says(refusal.to_string(), RESERVED);
            }
        }
        let job = cluster.by("cy").job(&format!("--gpus 8 -t {}:00:00", hours_apart + 1));
        assert!(cluster.start(job) <= day(8), "{kind:?} {shape} {start}: {}", cluster.start(job));
    }
}

#[test]
fn tiny_windows_that_lie_days_apart_are_bounded_by_their_gaps() {
    for (hours_apart, latest_day) in [(23, 16), (47, 16), (6 * 24, 48)] {
        let mut cluster = as_bo(&fleet("n[1-2]", 8));
        let flags = |window| format!("-N2 -c1 --mem 1 -t 1s --at now+{}hours", window * hours_apart);
        let refusal = (1..=240).find_map(|window| cluster.try_submit(Kind::Reservation, &flags(window)).err());
        assert_says(refusal.unwrap().to_string(), RESERVED);
        let job = cluster.by("cy").job(&format!("-N1 --gpus 8 -t {}:00:00", hours_apart + 1));
        assert!(cluster.start(job) <= day(latest_day) + Span::from_secs(1), "{hours_apart}: {}", cluster.start(job));
    }
}

#[test]
fn a_weekly_class_for_half_a_year_is_within_the_bound() {
    let mut cluster = as_bo(&fleet("n[1-4]", 8));
    (1..=26).for_each(|week| _ = cluster.reserve(&format!("--gpus 8 -t 2:00:00 --at now+{}days", week * 7)));
}

#[test]
fn a_capped_job_goes_to_the_node_on_which_its_cores_keep_fewer_gpus() {
    let mut cluster = Scenario::new(&(fleet("a", 8) + &fleet("b", 8).replace("socket = 4", "socket = 16")));
    cluster.set_policy("users.bo.caps.gpus = 1");
    let job = cluster.by("bo").job("--gpus 1 -c4 --mem 100");
    assert!(cluster.layout(job).starts_with("b:"), "{}", cluster.layout(job));
}

#[test]
fn a_small_window_each_day_for_a_month_is_within_the_bound() {
    let mut cluster = as_bo(&fleet("n[1-2]", 8));
    (1..=30).for_each(|day| _ = cluster.reserve(&format!("--gpus 1 -t 2:00:00 --at now+{day}days")));
}

#[test]
fn jobs_that_ask_to_begin_later_wait_past_the_bound_and_run_in_their_time() {
    let mut cluster = as_bo(&fleet("n1", 4));
    let jobs = [1, 6, 11].map(|begin| cluster.job(&format!("--gpus 4 -t 4-0 --begin now+{begin}days")));
    assert_eq!(cluster.states(jobs), ["booked", "queued", "queued"]);
    let waiting = cluster.explain(jobs[1]);
    assert_eq!(
        (waiting.obstacle, waiting.facts.rule),
        (Some(Obstacle::Bound), Some(("bounds.reserved_per_user_s", 604_800)))
    );
    cluster.skip_to(day(1));
    assert_eq!(cluster.states(jobs), ["running", "booked", "queued"]);

    let mut cluster = as_bo(&fleet("n1", 4));
    let first = cluster.job("-t 1");
    let delayed = [10, 20].map(|days| cluster.job(&format!("--gpus 4 -t 8-0 -d after:{first}+{}", days * 1440)));
    assert_eq!(cluster.states(delayed), ["queued", "queued"]);
}

#[test]
fn a_reservation_that_had_to_queue_is_booked_only_within_the_bound() {
    let mut cluster = as_bo(&fleet("n1", 4));
    let first = cluster.job("-t 1");
    let reservations = [(); 2].map(|()| cluster.reserve(&format!("--gpus 4 -t 5-0 -d afterany:{first}")));
    cluster.exit(first, 0);
    assert_eq!(cluster.states(reservations), ["running", "queued"]);
    assert_says(cluster.reason(reservations[1]), RESERVED);
}

#[test]
fn a_fleet_without_gpus_is_bounded_by_its_cores_and_memory() {
    let mut cluster = as_bo(&fleet("n[1-2]", 0));
    assert_says(cluster.reservation_refusal("-N2 --mem 0 -t 8-0"), RESERVED);
    cluster.reserve("-N1 --exclusive -t 14-0");
    assert_says(cluster.reservation_refusal("-c4 -t 1-0"), RESERVED);
}

#[test]
fn a_cap_counts_the_gpus_that_cores_and_memory_leave_unusable() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 2));
    cluster.set_policy("users.bo.caps.gpus = 0\nusers.cy.caps.gpus = 1");
    cluster.by("bo");
    assert_says(
        cluster.reservation_refusal("-N2 --mem 0"),
        "it would keep 4 GPUs from others, and user bo may hold 0 GPUs",
    );
    for flags in ["-c8", "-c4", "--mem 4000", "-N2 -c2", "--preemptible --mem 0", "--array 0-3 -c4"] {
        assert_says(cluster.refusal(flags), "from others, and user bo may hold 0 GPUs at once");
    }
    // Parts add up, and three cores of eight are less than one of two GPUs.
    let jobs = [(); 5].map(|()| cluster.job("-t10"));
    assert_eq!(cluster.states(jobs), ["running", "running", "running", "booked", "booked"]);
    assert_eq!(cluster.explain(jobs[3]).obstacle, Some(Obstacle::UserCap));
    assert_says(cluster.update(jobs[4], "--mem 0").unwrap_err(), "it would keep 2 GPUs");

    assert_says(cluster.by("cy").refusal("--gpus 1 --mem 0"), "it would keep 2 GPUs from others");
    let own_share = cluster.job("--gpus 1");
    assert_eq!(cluster.state(own_share), "running");
}

#[test]
fn a_user_capped_at_no_gpus_has_the_nodes_that_have_none() {
    let mut cluster = Scenario::new(&(fleet("a", 2) + &fleet("b", 0)));
    cluster.set_policy("users.bo.caps.gpus = 0");
    let jobs = [(); 11].map(|()| cluster.by("bo").job("-t10"));
    assert_eq!(cluster.states(jobs), ["running"; 11]);
    let large = cluster.job("-c8 -t10");
    assert_eq!(cluster.layout(large), "b:1t:0-7");
}

#[test]
fn memory_that_blocks_gpus_counts_toward_the_bound_on_hours_and_fair_share() {
    let mut cluster = as_bo(&fleet("n1", 8));
    let jobs = [(); 4].map(|()| cluster.job("--mem 0 -t 2-0"));
    assert_eq!(cluster.states(jobs), ["running", "booked", "queued", "queued"]);
    cluster.skip_to(cluster.now + Span::from_secs(60));
    cluster.exit(jobs[0], 0);
    let charge = cluster.scheduler.ledger().charges()[&berth_ledger::Payer::User("bo".parse().unwrap())];
    assert_eq!(charge.gpu_ms, 8 * 60_000);
}

#[test]
fn jobs_that_each_block_less_than_a_gpu_add_up_toward_the_bound_on_hours() {
    let mut cluster = as_bo(&fleet("n1", 2));
    let jobs = [(); 64].map(|()| cluster.job("-c3 -t 14-0"));
    assert_eq!(cluster.states(jobs)[..5], ["running", "running", "booked", "booked", "queued"]);
}

#[test]
fn a_request_that_is_over_its_cap_on_the_idle_fleet_is_refused_whoever_else_is_running() {
    let node = |(name, gpus, cores)| {
        let gpus = format!("gpus = [{{ type = 'a', count = {gpus} }}]");
        format!("[[nodes]]\nnames = '{name}'\ncores_per_socket = {cores}\nmemory_mib = 8000\n{gpus}\n")
    };
    let mut cluster = Scenario::new(&[("a", 3, 12), ("b", 4, 4), ("c", 4, 16)].map(node).concat());
    cluster.set_policy("gpu_share = false\nusers.bo.caps.gpus = 4");
    let flags = "-N3 -c2 --gpus 4 --mem 1";
    let held = format!("{flags} --hold");
    // The GPUs are spread 2, 1, 1. Half of b's cores keep two of its GPUs, although the job holds only one of them.
    assert_says(cluster.by("bo").refusal(&held), "would keep 5");

    // While a has one GPU free they are spread 1, 2, 1, which keeps only 4.
    cluster.by("cy").job("-w a --gres=gpu:2 -c1 --mem 1");
    assert_says(cluster.by("bo").refusal(&held), "would keep 5");
    let uncapped = cluster.by("cy").job(flags);
    assert_eq!(cluster.get(uncapped).placement().unwrap().kept_gpus().rounded_down(), 4);
}
