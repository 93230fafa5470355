//! Work that is too much for one turn is spread over many, and ten times as much costs at most 15 times as much.

use std::sync::Arc;

use berth_ledger::*;

use super::load::{BUDGET, Cost, Load};
use crate::tests::scenario::*;
use crate::{NodeOperation, Progress};

#[track_caller]
fn assert_bounded(cost_at: impl Fn(u64) -> Cost) {
    let (small, large) = (cost_at(50), cost_at(500));
    assert!(large.total > 2 * BUDGET, "too little to need several turns: {large:?}");
    assert!(large.longest_turn <= 2 * BUDGET && large.largest_entry <= 8, "{large:?}");
    assert!(large.total <= 15 * small.total, "{small:?}, and then {large:?}");
}

fn drain() -> NodeOperation {
    NodeOperation::Drain { gpu: None, reason: "fan".into() }
}

/// Node `a` has that many windows, which could all move to `b`. They are alike or of many sizes.
fn with_windows(count: u64, sizes: u64) -> Load {
    let mut load = Load::new(&fleet("a,b", 2));
    load.operate("b", drain()).unwrap();
    for at in 0..count {
        load.window(minute(60 + 2 * at), &format!("-g1 --mem={}", 1000 + at % sizes));
    }
    load.operate("b", NodeOperation::Resume { gpu: None }).unwrap();
    load.settle();
    load
}

#[test]
fn a_drain_moves_its_windows_in_steps_and_answers_once_all_have_moved() {
    for sizes in [1, 1000] {
        assert_bounded(|count| {
            let mut load = with_windows(count, sizes);
            assert_eq!(load.operate("a", drain()).unwrap().len() as u64, count);
            assert_eq!(load.holders("b") as u64, count);
            load.settle()
        });
    }
}

#[test]
fn a_new_leader_finishes_a_drain_that_was_cut_short() {
    assert_bounded(|count| {
        let mut load = with_windows(count, 1);
        let begun = load.turn(|scheduler, write| scheduler.operate_on_node(write, &"a".parse().unwrap(), drain()));
        assert!(matches!(begun, Ok(Progress::Unfinished(_))));
        load.fail_over();
        let cost = load.settle();
        assert_eq!(load.holders("b") as u64, count);
        cost
    });
}

#[test]
fn a_removal_fails_in_steps_what_cannot_move() {
    assert_bounded(|count| {
        let mut load = with_windows(count, 1);
        load.operate("b", drain()).unwrap();
        load.turn(|scheduler, _| scheduler.disconnect(&"a".parse().unwrap()));
        assert_eq!(load.operate("a", NodeOperation::Remove).unwrap().len() as u64, count);
        assert!(load.ledger().fleet().node("a").is_none() && load.ledger().booked_by_start().is_empty());
        load.settle()
    });
}

fn maintenance(gpu: Option<&str>) -> NodeOperation {
    let (gpu, reason) = (gpu.map(str::to_owned), "fan".into());
    NodeOperation::DrainFor { gpu, reason, start: Some(minute(30)), until: minute(20_000) }
}

#[test]
fn a_maintenance_window_moves_many_bookings_in_steps() {
    for gpu in [None, Some("0")] {
        assert_bounded(|count| {
            let mut load = with_windows(2 * count, 1);
            if gpu.is_some() {
                load.operate("b", drain()).unwrap();
            }
            assert_eq!(load.operate("a", maintenance(gpu)).unwrap().len() as u64, 2 * count + 1);
            assert_eq!(load.holders("a") as u64, if gpu.is_some() { 2 * count + 1 } else { 1 });
            load.settle()
        });
    }
}

#[test]
fn a_maintenance_window_breaks_no_promise_before_it_is_refused_and_then_puts_jobs_behind_it() {
    let mut load = Load::new(&fleet("a", 1));
    load.edit_policy(|policy| policy.bounds.bookings_per_user = 1000);
    load.job("-g1 -t29");
    let jobs = Vec::from_iter((0..100).map(|_| load.job("-g1 -t60")));
    let fixed = load.window(minute(19_000), "-g1");
    assert_says(load.operate("a", maintenance(None)).unwrap_err(), &format!("allocation {fixed} has a fixed window"));
    assert!(jobs.iter().all(|&job| load.ledger().live(job).unwrap().exceptions.is_empty()));

    load.turn(|scheduler, write| scheduler.cancel(write, fixed, 0)).unwrap();
    load.settle();
    assert!(load.operate("a", maintenance(None)).unwrap().len() > 100);
    load.settle();
    for job in jobs.iter().map(|&job| load.ledger().live(job).unwrap()) {
        assert!(job.placement().unwrap().window.start >= minute(20_000));
        assert_eq!(Vec::from_iter(job.exceptions.iter().map(|it| it.cause)), [ExceptionCause::OperatorOrder]);
    }
}

#[test]
fn windows_with_nowhere_to_go_are_searched_for_only_when_their_time_comes_free() {
    let mut load = with_windows(100, 1);
    load.operate("b", drain()).unwrap();
    load.operate("a", drain()).unwrap();
    load.skip_to(second(1));
    load.settle();
    load.skip_to(second(2));
    assert!(load.settle().total < 100);

    load.operate("b", NodeOperation::Resume { gpu: None }).unwrap();
    load.skip_to(second(3));
    load.settle();
    assert_eq!(load.holders("b"), 100);
}

#[test]
fn a_takeover_surveys_the_queue_in_steps() {
    assert_bounded(|count| {
        let mut load = Load::new(&fleet("a", 1));
        (0..4 * count).for_each(|at| _ = load.job(&format!("-g1 -t1 --mem={}", 1 + at)));
        load.settle();
        load.fail_over();
        let cost = load.settle();
        // Its first bookings are made from the queue once others go.
        let &(_, first) = load.ledger().booked_by_start().get_min().unwrap();
        let queued = load.ledger().allocations_from(AllocationId(0)).filter(|it| it.phase == Phase::Queued).count();
        load.turn(|scheduler, write| scheduler.cancel(write, first, 0)).unwrap();
        load.settle();
        let left = load.ledger().allocations_from(AllocationId(0)).filter(|it| it.phase == Phase::Queued).count();
        assert_eq!(left, queued - 1);
        cost
    });
}

#[test]
fn a_reservation_that_ends_is_emptied_in_steps_whoever_leads() {
    for fails_over in [false, true] {
        assert_bounded(|count| {
            let mut load = Load::new(&fleet("a", 2));
            let reservation = load.try_submit("ana", draft(Kind::Reservation, "-g2 -t600")).unwrap();
            for at in 0..count {
                let mut job = draft(Kind::StreamedJob, "-g1 -t1");
                (job.spec.options.within, job.spec.options.hold) = (Some(reservation), at % 2 == 1);
                load.try_submit("ana", job).unwrap();
            }
            load.settle();
            load.turn(|scheduler, write| scheduler.release(write, reservation)).unwrap();
            if fails_over {
                load.fail_over();
            }
            let cost = load.settle();
            assert!(load.ledger().jobs_inside(reservation).all(|job| matches!(job.phase, Phase::Releasing(..))));
            cost
        });
    }
}

#[test]
fn many_starts_and_ends_at_one_instant_take_several_turns() {
    let with_due_windows = |count: u64| {
        let mut load = Load::new(&fleet(&format!("n[1-{}]", count.div_ceil(8)), 0));
        (0..count).for_each(|_| _ = load.window(minute(1), "-c1"));
        load.settle();
        load.skip_to(minute(1));
        load
    };
    assert_bounded(|count| {
        let mut load = with_due_windows(count);
        let cost = load.settle();
        assert_eq!(load.ledger().started_by_end().len() as u64, count);
        cost
    });
    assert_bounded(|count| {
        let mut load = with_due_windows(count);
        load.settle();
        load.skip_to(minute(2));
        let cost = load.settle();
        assert!(load.ledger().allocations_from(AllocationId(0)).all(|window| window.outcome().is_some()));
        cost
    });
}

#[test]
fn bookings_that_cannot_start_cost_nothing_between_rounds() {
    let mut load = Load::new(&fleet("n[1-10]", 0));
    (0..80).for_each(|_| _ = load.window(minute(1), "-c1"));
    (1..=10).for_each(|node| _ = load.operate(&format!("n{node}"), drain()).unwrap());
    load.skip_to(minute(1));
    load.settle();
    assert!(load.settle().total < 100);

    load.operate("n3", NodeOperation::Resume { gpu: None }).unwrap();
    load.settle();
    assert_eq!(load.ledger().started_by_end().len(), 8);
}

#[test]
fn a_policy_puts_nodes_in_its_partitions_in_steps_and_one_that_closes_nothing_visits_none() {
    assert_bounded(|count| {
        let mut load = Load::new(&fleet(&format!("n[1-{count}]"), 0));
        load.settle();
        load.edit_policy(|policy| Arc::make_mut(&mut policy.sharing).user_caps.gpus = Some(8));
        load.skip_to(second(1));
        let nodes = load.ledger().fleet().nodes().map(|node| node.spec.name.clone()).collect();
        load.settle();
        load.edit_policy(|policy| Arc::make_mut(&mut policy.sharing).user_caps.gpus = Some(9));
        load.skip_to(second(2));
        assert!(load.settle().total < 2000);

        let partition = Partition { nodes, ..Partition::default() };
        load.edit_policy(|policy| {
            _ = Arc::make_mut(&mut policy.sharing).partitions.insert("all".parse().unwrap(), partition)
        });
        assert!(load.ledger().fleet().nodes().all(|node| node.spec.partitions.len() == 1));
        load.settle()
    });
}

#[test]
fn a_fleet_that_falls_silent_is_marked_in_steps() {
    assert_bounded(|count| {
        let mut load = Load::new(&fleet(&format!("n[1-{count}]"), 0));
        load.settle();
        for _ in 0..17 {
            load.wait_a_second();
            while load.tick() {}
        }
        assert!(load.ledger().fleet().nodes().all(|node| node.condition.silent && node.condition.expected_back));
        load.settle()
    });
}
