//! What one request costs beside a large fleet, a crowded calendar or many allocations of its user. Work is counted.

use std::sync::Arc;

use berth_ledger::work::Meter;
use berth_ledger::*;

use super::nested::{leaf, nested, with};
use super::scale::idle;
use crate::placement::effort::SEARCH_BUDGET;
use crate::tests::scenario::{assert_says, draft, fleet, minute};
use crate::{PlanContext, SchedulerError, SubmissionDraft, preview};

/// Admits and places a request as a submit would. Returns the result, and the work that it took.
fn plan(ledger: &Ledger, draft: SubmissionDraft) -> (Result<Allocation, SchedulerError>, u64) {
    let meter = Meter::start();
    let planned = preview(PlanContext::of(ledger, minute(0)), "ben".parse().unwrap(), false, draft);
    (planned.map(|(allocation, _)| allocation), meter.spent())
}

/// Books a request, and starts it if it is due. Returns it, and the work that all of that took.
fn book(ledger: &mut Ledger, draft: SubmissionDraft) -> (Arc<Allocation>, u64) {
    let (meter, id) = (Meter::start(), ledger.header().next_id);
    let planned = plan(ledger, draft).0.unwrap();
    let mut transaction = ledger.begin(minute(0)).unwrap();
    transaction.apply(Change::Submit { id, submission: planned.submission.clone(), placement: None }).unwrap();
    transaction.update(id, Action::Book(planned.placement().unwrap().clone())).unwrap();
    if planned.run().is_some() {
        transaction.update(id, Action::Start).unwrap();
    }
    transaction.commit().unwrap();
    (ledger.live(id).unwrap().clone(), meter.spent())
}

fn job(flags: &str) -> SubmissionDraft {
    draft(Kind::StreamedJob, flags)
}

fn reservation(flags: &str) -> SubmissionDraft {
    draft(Kind::Reservation, flags)
}

fn start(allocation: &Allocation) -> Time {
    allocation.placement().unwrap().window.start
}

fn edit_policy(ledger: &mut Ledger, edit: impl FnOnce(&mut Policy)) {
    let mut policy = ledger.policy().clone();
    edit(&mut policy);
    ledger.apply(&Entry { time: minute(0), changes: vec![Change::SetPolicy(policy)] }).unwrap();
}

fn cap_users(ledger: &mut Ledger, gpus: u64) {
    edit_policy(ledger, |policy| Arc::make_mut(&mut policy.sharing).user_caps.gpus = Some(gpus));
}

#[track_caller]
fn assert_grows_at_most(times: u64, [small, large]: [u64; 2]) {
    assert!(large <= times * small, "{small} units of work became {large}");
}

#[test]
fn a_job_inside_a_reservation_costs_the_same_however_wide_and_full_that_is() {
    let costs = [10, 100].map(|nodes| {
        let mut ledger = idle(&fleet("n[001-100]", 8));
        let id = book(&mut ledger, reservation(&format!("-N{nodes} --exclusive -t600"))).0.id;
        (0..8).for_each(|_| _ = book(&mut ledger, job(&format!("--reservation {id} -N{nodes} -c1 -t10"))));
        book(&mut ledger, job(&format!("--reservation {id} -w n001 -t10"))).1
    });
    assert_grows_at_most(1, costs);
}

#[test]
fn a_booking_under_a_cap_costs_the_same_however_much_its_user_has_booked() {
    let costs = [30, 300].map(|count| {
        let mut ledger = idle(&fleet("n[001-400]", 8));
        cap_users(&mut ledger, 10_000);
        // One window lies past the bound on reserved time, so that the last end does not settle that.
        book(&mut ledger, reservation("-g8 --begin now+30days"));
        (1..count).for_each(|minutes| _ = book(&mut ledger, reservation(&format!("-g8 -t{minutes}"))));
        book(&mut ledger, reservation("-g8 -t600")).1
    });
    assert_grows_at_most(1, costs);
}

#[test]
fn a_job_behind_a_full_cap_is_not_searched_for_at_each_end_on_the_way() {
    let costs = [4, 40].map(|count| {
        let mut ledger = idle(&fleet("n[1-9]", 8));
        cap_users(&mut ledger, 1);
        (0..count).for_each(|_| _ = book(&mut ledger, job("-g1 -w n1 -t10")));
        let (last, work) = book(&mut ledger, job("-g1 -w n2 -t10"));
        assert_eq!(start(&last), minute(0) + Span::from_secs(count * 630));
        work
    });
    assert_grows_at_most(2, costs);
}

#[test]
fn a_request_near_its_cap_does_not_build_the_idle_fleet_again() {
    let costs = [100, 1000].map(|nodes| {
        let mut ledger = idle(&fleet(&format!("n[1-{nodes}]"), 8));
        cap_users(&mut ledger, 16);
        [(); 2].map(|()| plan(&ledger, job("-N2 --gres=gpu:8")).1)[1]
    });
    assert_grows_at_most(1, costs);
}

#[test]
fn a_wide_job_costs_in_proportion_to_its_nodes_from_its_booking_to_its_last_release() {
    let costs = [50, 500].map(|nodes| {
        let mut ledger = idle(&fleet("n[001-500]", 1));
        let meter = Meter::start();
        let (running, _) = book(&mut ledger, job(&format!("-N{nodes} --gres=gpu:1")));
        let tasks = Vec::from_iter(running.held_shares().map(|share| (share.node.clone(), 1)));
        let release = |(node, _): &(NodeName, u32)| Action::Release {
            node: node.clone(),
            ran: true,
            exit: None,
            usage: Usage::default(),
            held_until: None,
        };
        let step = Action::AddStep { tasks: tasks.clone(), shares: Vec::new(), work_bytes: 0 };
        for action in
            [step, Action::Stop(Outcome::new(EndState::Completed, ""))].into_iter().chain(tasks.iter().map(release))
        {
            let mut transaction = ledger.begin(minute(0)).unwrap();
            transaction.update(running.id, action).unwrap();
            transaction.commit().unwrap();
        }
        assert!(ledger.allocation(running.id).is_none());
        meter.spent()
    });
    assert_grows_at_most(11, costs);
}

#[test]
fn the_choice_of_victims_costs_in_proportion_to_the_job_that_preempts_them() {
    let costs = [20, 200].map(|nodes| {
        let mut ledger = idle(&fleet(&format!("n[1-{nodes}]"), 2));
        cap_users(&mut ledger, 2 * nodes);
        (0..2 * nodes).for_each(|_| _ = book(&mut ledger, job("--preemptible -g1 -t600")));
        let (_, work) = book(&mut ledger, job(&format!("-N{} --gres=gpu:2", nodes / 2)));
        let cut_short = ledger.allocations_from(AllocationId(0)).filter(|it| it.is_cut_short());
        assert_eq!(cut_short.count() as u64, nodes);
        work
    });
    assert!(costs[1] <= 2 * SEARCH_BUDGET, "{costs:?}");
}

#[test]
fn a_wide_preemptible_job_finds_the_end_of_its_gap_without_a_search_on_each_node() {
    let costs = ["-t30", "-t600"].map(|limit| {
        let mut ledger = idle(&fleet("n[001-100]", 0));
        book(&mut ledger, reservation("-w n100 --exclusive --begin 01:00"));
        let (planned, work) = plan(&ledger, job(&format!("--preemptible -N100 {limit}")));
        assert!(planned.unwrap().placement().unwrap().window.end <= minute(60));
        work
    });
    assert_grows_at_most(2, costs);
}

/// 250 racks of 20 nodes, each with 32 cores.
fn large_fleet() -> Ledger {
    let rack = |rack: u32| {
        let names = format!("n[{:04}-{:04}]", 20 * rack, 20 * rack + 19);
        fleet(&names, 2).replace("cores_per_socket = 4", "cores_per_socket = 16") + &format!("rack = 'r{rack}'\n")
    };
    idle(&(String::from_iter((0..250).map(rack)) + "[[pools]]\ntype = 'licence'\nsize = 1\n"))
}

/// Less than laying out the cores of the large fleet once, for each of the searches that a preview makes.
const SMALL_SEARCH: u64 = 5000 * 32 * 8;

fn first_node(allocation: &Allocation) -> &str {
    allocation.placement().unwrap().shares[0].node.as_str()
}

#[test]
fn a_small_jobspec_lays_out_few_nodes_of_a_large_fleet_under_any_policy() {
    let (ledger, core) = (large_fleet(), [with("node 1", &[with("slot 1-2", &[leaf("core 1")])])]);
    for (policy, node) in [(MatchPolicy::Low, "n0000"), (MatchPolicy::HiNode, "n4999"), (MatchPolicy::Tight, "n0000")] {
        let (planned, work) = plan(&ledger, nested(&core, "-t60", Some(policy)));
        assert_eq!(first_node(&planned.unwrap()), node);
        assert!(work < SMALL_SEARCH, "{policy:?} took {work}");
    }
}

#[test]
fn a_jobspec_that_a_large_fleet_can_never_hold_is_refused_without_laying_the_fleet_out() {
    let ledger = large_fleet();
    let cores = |count: u32| with("slot 1", &[leaf(&format!("core {count}"))]);
    for (asked, words) in [
        (with("node 5001", &[cores(1)]), "the fleet has at most 5000 of the 5001 node asked for"),
        (with("node 1", &[cores(33)]), "it would fit as node[1] > slot[1] > core[32]"),
        (with("node 1", &[with("socket 3", &[cores(1)])]), "the fleet has no node like that"),
        (with("rack 1", &[with("node 21", &[cores(1)])]), "the fleet has no rack like that"),
    ] {
        let (refused, work) = plan(&ledger, nested(&[asked], "-t60", None));
        assert_says(refused.unwrap_err(), words);
        assert!(work < SMALL_SEARCH, "{words}: {work}");
    }
}

#[test]
fn a_jobspec_waits_for_a_rack_or_a_pool_on_a_crowded_calendar_without_a_match_at_each_end() {
    let mut ledger = large_fleet();
    edit_policy(&mut ledger, |policy| policy.bounds.reserved_per_user = Span::from_days(100));
    // In each rack, one node is busy for long, and another ends at a time of its own before that.
    for rack in 0..250 {
        book(&mut ledger, reservation(&format!("-w n{:04} -t{}", 20 * rack, 1000 + rack)));
        book(&mut ledger, reservation(&format!("-w n{:04} -t{}", 20 * rack + 1, 1 + rack)));
    }
    let licensed = [with("slot:licence 1", &[leaf("licence 1")]), with("slot 1", &[leaf("core 1")])];
    book(&mut ledger, nested(&licensed, "-w n4999 -t700", None));
    let whole_nodes = with("rack 1", &[with("slot 20", &[leaf("node 1")])]);
    for (asked, minutes) in [(&[with("slot 1", &[leaf("rack 1")])][..], 1000), (&[whole_nodes], 1000), (&licensed, 700)]
    {
        let (planned, work) = plan(&ledger, nested(asked, "-t60", None));
        assert_eq!(start(&planned.unwrap()), minute(minutes));
        assert!(work < 2 * SMALL_SEARCH, "{asked:?} took {work}");
    }
}

#[test]
fn a_jobspec_that_counts_cannot_rule_out_skips_ahead_once_its_budget_is_spent() {
    let mut ledger = idle(&fleet("n[001-600]", 0));
    // Every node has four cores free, but two on each socket.
    (1..=600).for_each(|node| _ = book(&mut ledger, reservation(&format!("-w n{node:03} -n4 -t{}", 2000 + node))));
    (1..=600).for_each(|node| _ = book(&mut ledger, reservation(&format!("-w n{node:03} -n1 -t{node}"))));
    let one_socket = with("node 1", &[with("socket 1", &[with("slot 1", &[leaf("core 3")])])]);
    let (planned, work) = plan(&ledger, nested(&[one_socket], "-t60", None));
    assert!((minute(2001)..=minute(5000)).contains(&start(&planned.unwrap())));
    assert!(work < 3 * SEARCH_BUDGET, "{work}");
}

#[test]
fn advice_is_bounded_on_a_fleet_in_which_no_two_nodes_are_alike() {
    let unlike = |node: u32| fleet(&format!("n{node}"), 8).replace("= 8000", &format!("= {}", 8000 + node));
    let ledger = idle(&String::from_iter((0..2000).map(unlike)));
    let (refused, work) = plan(&ledger, job("-N1000 -n1000000 --gpus=1000000 --mem=1000000G"));
    assert!(refused.is_err() && work < SEARCH_BUDGET, "{work}");
}
