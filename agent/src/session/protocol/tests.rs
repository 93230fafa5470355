//! The protocol's decisions, on a clock that the test moves.

use std::time::Duration;

use berth_client::Address;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::{Action, ControllerSearch, KnownCluster, NodeSnapshot, Session, SessionError};

fn at(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn reply_to(sequence: u64) -> v1::Reply {
    v1::Reply { answers: sequence, ..Default::default() }
}

#[test]
fn only_what_has_changed_is_sent_again() {
    let (mut session, cluster) = (Session::new(at(0)), KnownCluster::default());
    let mut send = |stopping| {
        let heartbeat = session.heartbeat(at(0), &cluster, NodeSnapshot { stopping, ..Default::default() });
        (heartbeat.sequence, heartbeat.inventory.is_some(), heartbeat.report.is_some())
    };
    assert_eq!([send(false), send(false), send(true)], [(1, true, true), (2, false, false), (3, true, false)]);
}

#[test]
fn orders_count_from_the_heartbeat_that_they_answer_and_an_older_answer_ends_the_session() {
    let (mut session, mut cluster) = (Session::new(at(0)), KnownCluster::default());
    for now in [0, 100, 200] {
        session.heartbeat(at(now), &cluster, NodeSnapshot::default());
    }
    let orders = v1::Orders { epoch: 3, ..Default::default() };
    let actions = session.on_reply(at(500), &mut cluster, v1::Reply { orders: Some(orders.clone()), ..reply_to(2) });
    assert_eq!(actions.unwrap(), [Action::ApplyOrders { orders, asked: at(100) }, Action::MarkConnected]);
    assert_eq!(session.heartbeat(at(500), &cluster, NodeSnapshot::default()).epoch, 3);
    assert_eq!(session.on_reply(at(600), &mut cluster, reply_to(2)), Ok(vec![]));
    assert_eq!(session.on_reply(at(700), &mut cluster, reply_to(1)), Err(SessionError::OutOfTurn));
}

#[test]
fn a_shutdown_is_confirmed_only_by_the_reply_to_a_heartbeat_that_told_of_it() {
    let (mut session, mut cluster) = (Session::new(at(0)), KnownCluster::default());
    for stopping in [false, true] {
        session.heartbeat(at(0), &cluster, NodeSnapshot { stopping, ..Default::default() });
    }
    assert_eq!(session.on_reply(at(1), &mut cluster, reply_to(1)).unwrap(), [Action::MarkConnected]);
    assert_eq!(session.on_reply(at(2), &mut cluster, reply_to(2)).unwrap(), [Action::ConfirmShutdown]);
}

#[test]
fn a_controller_is_left_once_its_reply_is_two_seconds_late() {
    let (mut session, mut cluster) = (Session::new(at(0)), KnownCluster::default());
    session.heartbeat(at(0), &cluster, NodeSnapshot::default());
    session.on_reply(at(10), &mut cluster, reply_to(1)).unwrap();
    let due = [999, 1000, 2000, 3000, 3009].map(|now| session.poll(at(now)).unwrap());
    assert_eq!(due, [false, true, true, true, false]);
    assert_eq!(session.next_wakeup(), at(3010));
    assert_eq!(session.poll(at(3010)), Err(SessionError::Silent(at(3000))));
}

#[test]
fn the_search_follows_a_hint_and_spreads_its_tries_after_losing_a_controller() {
    let known: [Address; 3] = ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"].map(|address| address.parse().unwrap());
    let [first, _, third] = known.clone();
    let (mut search, mut cluster) = (ControllerSearch::default(), KnownCluster::default());
    assert_eq!(search.next(&known), Some((first.clone(), at(0))));

    let hint = Reason::NotLeader.status_with_metadata("ask another", [("leader", third.to_string())]);
    search.on_session_end(at(5), first.clone(), &Session::new(at(0)), &hint, 0.5);
    assert_eq!(search.next(&known), Some((third.clone(), at(0))));

    let mut session = Session::new(at(5));
    session.heartbeat(at(5), &cluster, NodeSnapshot::default());
    session.on_reply(at(10), &mut cluster, v1::Reply { search_spread_ms: 4000, ..reply_to(1) }).unwrap();
    search.on_session_end(at(9000), third, &session, &Status::unavailable("it died"), 0.5);
    assert_eq!(search.next(&known), Some((first, at(2020))));
}
