//! Caps, bounds, priorities and fair share.

use std::sync::Arc;

use berth_ledger::{Account, Caps, Entitlement, Kind, Partition, SharingPolicy, Span, UserRules};

use crate::tests::scenario::*;
use crate::{NodeOperation, PlanContext, alternatives, preview};

fn share(cluster: &mut Scenario, edit: impl FnOnce(&mut SharingPolicy)) {
    cluster.edit_policy(|policy| edit(Arc::make_mut(&mut policy.sharing)));
}

fn entitle(cluster: &mut Scenario, user: &str, entitlement: Entitlement) {
    share(cluster, |sharing| _ = sharing.users.insert(user.parse().unwrap(), UserRules { account: None, entitlement }));
}

/// Only the first in line is booked, so the order of the queue shows.
fn with_no_bookings_ahead() -> Scenario {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.bounds.bookings = 0);
    cluster
}

/// Lets each job run for a minute. Returns the first letters of their users.
fn turns(cluster: &mut Scenario, count: usize) -> String {
    let turn = |_| {
        let running = cluster.running()[0];
        cluster.skip_to(cluster.now + Span::from_secs(60));
        cluster.exit(running, 0);
        cluster.get(running).submission.user.as_str()[..1].to_owned()
    };
    (0..count).map(turn).collect()
}

#[test]
fn a_user_capped_at_two_gpus_never_runs_more_across_a_failover() {
    let mut cluster = Scenario::new(&fleet("n1", 8));
    share(&mut cluster, |sharing| sharing.user_caps.gpus = Some(2));
    let jobs = [(); 10].map(|()| cluster.job("-g1 -t10"));
    assert_eq!(cluster.reason(jobs[2]), "waits for allocation 1; user ana may hold 2 GPUs at once");
    assert!(cluster.refusal("--gpus 3").contains("user ana may hold 2 GPUs at once"));
    assert!(cluster.refusal("-g1 --at 00:15").contains("user ana may hold 2 GPUs at once"));
    for left in (1..=10).rev() {
        assert_eq!(cluster.running().len(), left.min(2));
        cluster.outage_until(cluster.now + Span::from_secs(1));
        cluster.exit(cluster.running()[0], 0);
    }
    assert_eq!(cluster.states(jobs), ["completed"; 10]);
}

#[test]
fn a_request_past_a_cap_is_refused_even_while_the_nodes_that_it_needs_are_drained() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 2));
    share(&mut cluster, |sharing| sharing.user_caps.gpus = Some(3));
    cluster.operate_on_node("n2", NodeOperation::Drain { gpu: None, reason: "fan".into() }).unwrap();
    for flags in ["--gpus 4", "-N2 --gres gpu:2", "-N2 --exclusive"] {
        assert!(cluster.refusal(flags).contains("it would hold 4 GPUs, and user ana may hold 3"), "{flags}");
    }
    let allowed = cluster.job("--gpus 3");
    assert_eq!(cluster.state(allowed), "queued");
}

#[test]
fn an_exact_window_on_free_devices_does_not_pass_a_cap_beside_a_flexible_booking() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 1));
    share(&mut cluster, |sharing| sharing.user_caps.gpus = Some(1));
    cluster.job("-g1 -w n1 --begin 01:00 -t60");
    assert!(cluster.refusal("-g1 -w n2 --at 01:30 -t10").contains("user ana may hold 1 GPU at once"));
}

#[test]
fn a_capped_request_takes_smaller_or_fewer_nodes_where_it_may() {
    for (flags, cap, gpus) in [("--exclusive", 2, 2), ("-N2 --exclusive", 6, 6), ("-N1-3 --gres gpu:2", 5, 4)] {
        let mut cluster = Scenario::new(&(fleet("a[1-2]", 4) + &fleet("b1", 2)));
        share(&mut cluster, |sharing| sharing.user_caps.gpus = Some(cap));
        let job = cluster.job(flags);
        assert_eq!(cluster.get(job).run().map(|run| run.placement.gpu_count()), Some(gpus), "{flags}");
    }
}

#[test]
fn an_accounts_cap_counts_all_of_its_users_and_a_future_window() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    let entitlement = Entitlement { caps: Caps { gpus: Some(2), ..Caps::default() }, ..Entitlement::default() };
    let account = Account { users: ["ben", "cai"].map(|name| name.parse().unwrap()).into(), entitlement };
    share(&mut cluster, |sharing| _ = sharing.accounts.insert("lab".parse().unwrap(), account));
    assert!(cluster.refusal("-A lab").contains("ana may not use the account lab"));
    cluster.by("ben").reserve("--gpus 2 --at 00:30");
    let (long, short) = (cluster.by("cai").job("-g1 -t60"), cluster.job("-g1 -t20"));
    assert_eq!([long, short].map(|id| cluster.start(id)), [minute(90), minute(0)]);
    assert!(cluster.extend(short, minute(40)).unwrap_err().to_string().contains("account lab may hold 2 GPUs"));
}

#[test]
fn caps_on_hours_ahead_and_on_waiting_jobs_hold() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    share(&mut cluster, |sharing| {
        sharing.user_caps = Caps { gpus: None, gpu_hours_ahead: Some(2), waiting_jobs: Some(3) }
    });
    let jobs = [(); 4].map(|()| cluster.job("-g1 -t60"));
    assert_eq!(cluster.states(jobs), ["running", "booked", "booked", "queued"]);
    assert!(cluster.reason(jobs[3]).ends_with("user ana may have 2 GPU-hours booked ahead"));
    assert!(cluster.refusal("-g1").contains("user ana may have 3 jobs waiting"));
    assert!(cluster.by("ben").refusal("-a 1-9 -g1").contains("3 jobs waiting"));
    assert!(cluster.refusal("-g1 -t 3:00:00").contains("2 GPU-hours"));
    cluster.exit(jobs[0], 0);
    assert_eq!(cluster.state(jobs[3]), "booked");
}

#[test]
fn a_newcomer_goes_before_a_long_queue_and_then_they_take_turns_whatever_the_leader() {
    for fails_over in [false, true] {
        let mut cluster = with_no_bookings_ahead();
        cluster.job("-g1 -t2 -a 1-1000");
        assert_eq!(turns(&mut cluster, 3), "aaa");
        cluster.by("ben").job("-g1 -t2 -a 1-1000");
        if fails_over {
            cluster.outage_until(cluster.now);
        }
        // The first two were running and booked already.
        assert_eq!(turns(&mut cluster, 14), "aabbbbabababab");
    }
}

#[test]
fn three_times_the_shares_earn_three_times_the_hours() {
    let mut cluster = with_no_bookings_ahead();
    entitle(&mut cluster, "ben", Entitlement { shares: 3, ..Entitlement::default() });
    cluster.job("-g1 -t2 -a 1-1000");
    cluster.by("ben").job("-g1 -t2 -a 1-1000");
    let order = turns(&mut cluster, 40);
    assert!((29..=31).contains(&order.matches('b').count()), "{order}");
}

#[test]
fn use_long_ago_counts_for_less() {
    for (half_life, next) in [(Span::from_secs(60), "a"), (Span::from_days(7), "b")] {
        let mut cluster = with_no_bookings_ahead();
        cluster.edit_policy(|policy| policy.half_life = half_life);
        cluster.job("-g1 -t2 -a 1-5");
        turns(&mut cluster, 5);
        cluster.skip_to(minute(60));
        cluster.by("ben").job("-g1 -t2");
        turns(&mut cluster, 1);
        for user in ["cai", "cai", "ben", "ana"] {
            cluster.by(user).job("-g1 -t2");
        }
        assert_eq!(turns(&mut cluster, 3), format!("cc{next}"));
    }
}

#[test]
fn priority_goes_before_share_and_nice_lets_a_users_later_job_go_first() {
    let mut cluster = with_no_bookings_ahead();
    entitle(&mut cluster, "ben", Entitlement { priority: 1, ..Entitlement::default() });
    cluster.by("ben").job("-g1 -t2 -a 1-5");
    let (nice, plain) = (cluster.by("cai").job("-g1 -t2 --nice"), cluster.job("-g1 -t2"));
    assert!(cluster.refusal("--nice=-1").contains("only an operator"));
    assert_eq!(turns(&mut cluster, 5), "bbbbb");
    assert_eq!(cluster.states([nice, plain]), ["booked", "running"]);
}

#[test]
fn a_partition_sets_limits_and_says_who_may_use_its_nodes() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 0));
    let debug = Partition {
        nodes: ["n1".parse().unwrap()].into(),
        default_limit: Some(Span::from_secs(300)),
        max_limit: Some(Span::from_secs(1800)),
        users: ["ana".parse().unwrap()].into(),
        ..Partition::default()
    };
    share(&mut cluster, |sharing| _ = sharing.partitions.insert("debug".parse().unwrap(), debug));
    let (quick, long) = (cluster.job("-p debug"), cluster.job("-t 60"));
    assert_eq!((cluster.get(quick).deadline(), &cluster.layout(quick)[..2]), (Some(minute(5)), "n1"));
    assert_eq!(&cluster.layout(long)[..2], "n2");
    assert_eq!(cluster.refusal("-p debug -t31"), "partition debug allows a limit of 30m at most, not 31m");
    assert_eq!(cluster.by("ben").refusal("-p debug"), "partition debug is not open to ben");
    assert!(cluster.refusal("-w n1 -t1").contains("not open to ben"));
}

#[test]
fn when_names_the_most_that_would_start_sooner() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    cluster.reserve("--gpus 2 --at 00:30 -t60");
    let context = PlanContext::of(cluster.scheduler.ledger(), cluster.now);
    let (planned, _) =
        preview(context, "ana".parse().unwrap(), true, draft(Kind::StreamedJob, "--gpus 4 -t60")).unwrap();
    let sooner = Vec::from_iter(alternatives(context, &planned).into_iter().map(|it| (it.flags, it.start)));
    assert_eq!(sooner, [("--time 29".to_owned(), minute(0)), ("--gpus 2".to_owned(), minute(0))]);
}

#[test]
fn a_preemptible_job_gives_way_under_a_cap_and_no_sooner_than_it_must() {
    let mut cluster = Scenario::new(&fleet("n1", 8));
    share(&mut cluster, |sharing| sharing.user_caps.gpus = Some(4));
    let filler = cluster.job("--gpus 4 -t600 --preemptible");
    cluster.reserve("-g1 --at 01:00");
    assert_eq!(cluster.get(filler).deadline(), Some(second(3570)));
    let next = cluster.job("-g1 -t5");
    assert_eq!((cluster.start(next), cluster.get(filler).deadline()), (second(31), Some(second(1))));
}

#[test]
fn when_and_update_refuse_what_a_new_request_could_not_book_ahead() {
    let mut cluster = Scenario::new(&fleet("n1", 4));
    share(&mut cluster, |sharing| sharing.user_caps.gpu_hours_ahead = Some(2));
    cluster.job("--gpus 4");
    let booked = cluster.job("-g1 -t60");
    let context = PlanContext::of(cluster.scheduler.ledger(), cluster.now);
    let previewed = preview(context, "ana".parse().unwrap(), true, draft(Kind::StreamedJob, "--gpus 4 -t60"));
    for refusal in [previewed.unwrap_err().to_string(), cluster.update(booked, "-g1 -t300").unwrap_err().to_string()] {
        assert_eq!(refusal, cluster.refusal("--gpus 4 -t60"));
    }
    assert_eq!(cluster.state(booked), "booked");
}

#[test]
fn large_jobs_past_the_bound_on_gpu_hours_wait_their_turn_and_small_ones_are_still_booked() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    cluster.edit_policy(|policy| policy.bounds.gpu_hours_per_user = 16);
    let (running, next_month) = (cluster.job("-g1 -t60"), cluster.job("-g1 -t 20:00:00 --begin now+30d"));
    let [first, second, third] = [(); 3].map(|()| cluster.job("-g1 -t 10:00:00"));
    let (small, not_small) = (cluster.job("-g1 -t60"), cluster.job("-g1 -t61"));
    assert_eq!(cluster.states([next_month, first, second, small]), ["booked"; 4]);
    assert_eq!(cluster.states([third, not_small]), ["queued"; 2]);
    assert!(cluster.reason(third).ends_with("user ana has large jobs of 16 GPU-hours or more booked"));
    cluster.exit(running, 0);
    assert_eq!(cluster.states([first, third, not_small]), ["running", "booked", "queued"]);
    let another = cluster.by("ben").job("-g1 -t 99:00:00");
    assert_eq!(cluster.state(another), "booked");
}
