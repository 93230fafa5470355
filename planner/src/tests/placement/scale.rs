//! How much work a large fleet makes. Nothing here is timed.

use std::cell::Cell;
use std::sync::Arc;

use berth_ledger::{Action, Change, Graph, Kind, Ledger, Node, NodeCondition, Span, Submission, Time};

use crate::tests::scenario::{draft, fleet, minute};
use crate::{LivenessTimeouts, PlanContext, Search};

/// Books the request, and returns its start and how many nodes the search looked at.
fn book(ledger: &mut Ledger, flags: &str) -> (Time, usize) {
    let now = minute(0);
    let request = draft(Kind::Reservation, flags).spec.resolve(ledger.policy(), now).unwrap();
    let looks = Cell::new(0);
    let count = |_: &Node| looks.replace(looks.get() + 1) < usize::MAX;
    let placement = Search::new(PlanContext::of(ledger, now), &Kind::Reservation, &request)
        .unwrap()
        .earliest(Time::MAX, &count)
        .unwrap();
    let (id, start) = (ledger.header().next_id, placement.window.start);
    let (user, name, key) = ("ana".parse().unwrap(), "test".parse().unwrap(), "key".parse().unwrap());
    let mut transaction = ledger.begin(now).unwrap();
    let submission = Arc::new(Submission {
        kind: Kind::Reservation,
        user,
        name,
        key,
        request: Arc::new(request),
        by_operator: false,
        work_bytes: 0,
    });
    transaction.apply(Change::Submit { id, submission, placement: None }).unwrap();
    transaction.update(id, Action::Book(Arc::new(placement))).unwrap();
    if start == now {
        transaction.update(id, Action::Start).unwrap();
    }
    transaction.commit().unwrap();
    (start, looks.get())
}

pub(super) fn idle(fleet: &str) -> Ledger {
    let mut ledger = Ledger::default();
    let mut transaction = ledger.begin(minute(0)).unwrap();
    let file = berth_formats::fleet::parse(fleet).unwrap();
    transaction.apply(Change::SetGraph(Arc::new(Graph::clone(&file.graph)))).unwrap();
    for spec in file.nodes() {
        transaction.apply(Change::PutNode(Arc::new(Node { spec, condition: NodeCondition::default() }))).unwrap();
    }
    transaction.commit().unwrap();
    ledger
}

#[test]
fn a_search_for_one_rack_looks_at_a_few_hundred_nodes_of_ten_thousand_and_only_if_it_must() {
    let rack = |rack: u32| fleet(&format!("r{rack:03}n[01-20]"), 8) + &format!("rack = 'r{rack}'\n");
    let mut ledger = idle(&String::from_iter((0..500).map(rack)));
    assert_eq!(book(&mut ledger, "-N16 --gres=gpu:8"), (minute(0), 16));
    assert_eq!(book(&mut ledger, "-N16 --gres=gpu:8"), (minute(0), 16 + 288));
    assert_eq!(book(&mut ledger, "-N4 --gres=gpu:8"), (minute(0), 4));
}

#[test]
fn a_search_of_ten_thousand_nodes_looks_only_at_those_that_it_takes() {
    let mut ledger = idle(&fleet("n[00001-10000]", 8));
    assert_eq!(book(&mut ledger, "-N9000 --gres=gpu:8 -t60"), (minute(0), 9000));
    assert_eq!(book(&mut ledger, "-N999 --gres=gpu:7 -t120"), (minute(0), 999));
    assert_eq!(book(&mut ledger, "-g1"), (minute(0), 1));
    assert_eq!(book(&mut ledger, "--gpus=8 -t120"), (minute(0), 1));
    assert_eq!(book(&mut ledger, "--gpus=8"), (minute(60), 1));
    assert_eq!(book(&mut ledger, "--gpus=4096"), (minute(60), 512));
}

#[test]
fn a_large_fleet_beats_more_slowly_but_never_near_silence() {
    let interval = |silent_after_s, agents| {
        let timeouts =
            LivenessTimeouts { silent_after: Span::from_secs(silent_after_s), ..LivenessTimeouts::default() };
        timeouts.heartbeat_interval(agents).millis()
    };
    assert_eq!([0, 4000, 10_000, 100_000].map(|agents| interval(15, agents)), [1000, 1000, 2500, 3000]);
    assert_eq!([3, 10, 600].map(|silent_after_s| interval(silent_after_s, 100_000)), [1000, 2000, 5000]);
}

#[test]
fn a_fleet_dials_again_over_a_time_that_leaves_no_node_silent() {
    let spread = |silent_after_s, agents| {
        LivenessTimeouts { silent_after: Span::from_secs(silent_after_s), ..LivenessTimeouts::default() }
            .reconnect_spread(agents)
            .millis()
    };
    assert_eq!([8, 10_000, 100_000].map(|agents| spread(15, agents)), [8, 10_000, 9500]);
    assert_eq!([3, 10, 600].map(|silent_after_s| spread(silent_after_s, 100_000)), [0, 5500, 100_000]);
}
