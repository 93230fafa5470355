//! One controller's relay and sessions, against a leader that the test plays. The simulator runs the real one.

use berth_ledger::{Epoch, NodeName, Span, Time};
use berth_planner::LivenessTimeouts;
use berth_proto::report::MAX_HEARTBEAT_BYTES;
use berth_proto::v1;
use prost::Message;

use super::node_query::CommittedOrders;
use super::relay::BATCH_BYTES;
use super::*;
use crate::schema::peer::session_notice::Heard;
use crate::schema::peer::{LeaderTime, RelayStatus};

/// How far the leader's clock is ahead of this controller's monotonic one.
const LEADER_AHEAD: i64 = 1_000_000;

struct Follower {
    relay: Relay,
    now: Time,
}

struct Agent {
    number: u64,
    session: Session,
    sequence: u64,
}

impl Follower {
    fn new() -> Self {
        let mut follower = Self { relay: Relay::new(LivenessTimeouts::default(), 5000, 0), now: Time::from_millis(0) };
        follower.hear_leader(0, 0);
        follower
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Span::from_millis(millis);
    }

    /// The leader has applied `index`, and answers a batch that took `delay_ms` to reach it.
    fn hear_leader(&mut self, index: u64, delay_ms: i64) {
        let time = Some(LeaderTime { now: self.now.millis() + LEADER_AHEAD, ..Default::default() });
        let status = RelayStatus { sent_ms: self.now.millis() - delay_ms, index, time, ..Default::default() };
        self.relay.on_reply(RelayReply { status: Some(status), notices: Vec::new() }, self.now);
        self.relay.on_applied(0);
    }

    fn leader(&self) -> LeaderStatus {
        self.relay.leader_status(self.now).unwrap()
    }

    fn connect(&mut self, inventory: v1::Inventory) -> Agent {
        let node: NodeName = format!("n{}", self.relay.count()).parse().unwrap();
        let number = self.relay.open(node.clone(), self.now).unwrap();
        let mut agent = Agent { number, session: Session::new(number, node, String::new()), sequence: 0 };
        let report = Some(v1::Report::default());
        self.beat(&mut agent, v1::Heartbeat { inventory: Some(inventory), report, ..Default::default() });
        agent
    }

    fn admitted(&mut self) -> Agent {
        let mut agent = self.connect(v1::Inventory::default());
        self.relay.take_batch(self.now);
        self.answer(&mut agent, Some(0));
        assert!(self.reply(&mut agent, self.committed(0)).is_ok());
        agent
    }

    fn beat(&mut self, agent: &mut Agent, heartbeat: v1::Heartbeat) {
        agent.sequence += 1;
        let update =
            agent.session.on_heartbeat(v1::Heartbeat { sequence: agent.sequence, ..heartbeat }, &self.leader());
        self.relay.update(agent.number, update.unwrap(), self.now);
    }

    fn answer(&mut self, agent: &mut Agent, index: Option<u64>) {
        let notice = Some(Notice::Heard(Heard { sequence: agent.sequence, index }));
        let notices = vec![SessionNotice { session: agent.number, notice }];
        self.relay.on_reply(RelayReply { status: None, notices }, self.now);
        self.apply(agent, 0).unwrap();
    }

    fn apply(&mut self, agent: &mut Agent, index: u64) -> Result<(), SessionError> {
        self.relay.on_applied(index);
        agent.session.on_mail(self.relay.take_mail(agent.number))
    }

    /// Orders from an entry that is dated this far ahead of the leader's clock.
    fn committed(&self, ahead_ms: u64) -> CommittedOrders {
        let time = self.leader().clock.now + Span::from_millis(ahead_ms);
        CommittedOrders { epoch: Epoch(1 + ahead_ms), index: 1, time, assignments: Assignments::default(), clash: None }
    }

    fn reply(&mut self, agent: &mut Agent, orders: CommittedOrders) -> Result<v1::Reply, SessionError> {
        let state = NodeState { session: Some(agent.number), resumes: Vec::new(), orders: Some(orders) };
        agent.session.reply(Some(state), &self.leader()).map(|(reply, _)| reply)
    }
}

fn waits(agent: &Agent) -> bool {
    matches!(agent.session.next_step(), Step::Wait)
}

#[test]
fn a_session_gets_no_reply_until_its_controller_has_applied_what_the_leader_had_when_it_admitted_it() {
    let mut follower = Follower::new();
    let mut agent = follower.connect(v1::Inventory::default());
    follower.relay.take_batch(follower.now);
    assert!(waits(&agent));
    follower.answer(&mut agent, Some(7));
    follower.apply(&mut agent, 6).unwrap();
    assert!(waits(&agent) && follower.relay.awaits_entries());
    follower.apply(&mut agent, 7).unwrap();
    assert!(!waits(&agent));
}

#[test]
fn with_no_leader_every_heartbeat_is_answered_but_one_that_lets_the_agent_exit() {
    let mut follower = Follower::new();
    let mut agent = follower.admitted();
    follower.beat(&mut agent, v1::Heartbeat { report: Some(v1::Report::default()), ..Default::default() });
    assert!(!waits(&agent));
    let inventory = Some(v1::Inventory { stopping: true, ..Default::default() });
    follower.beat(&mut agent, v1::Heartbeat { inventory, ..Default::default() });
    assert!(waits(&agent));
    follower.relay.take_woken();
    follower.answer(&mut agent, None);
    assert_eq!((waits(&agent), follower.relay.take_woken()), (false, vec![agent.number]));
}

#[test]
fn a_new_link_is_told_the_latest_of_each_session_whose_agent_is_still_heard() {
    let mut follower = Follower::new();
    let [mut heard, _quiet] = [follower.admitted(), follower.admitted()];
    follower.wait(4000);
    let reports = [1, 2].map(|epoch| v1::Report { results_epoch: Some(epoch), ..Default::default() });
    for report in &reports {
        follower.beat(&mut heard, v1::Heartbeat { report: Some(report.clone()), ..Default::default() });
    }
    follower.relay.take_batch(follower.now);
    follower.relay.begin_link(follower.now);
    let [news] = &follower.relay.take_batch(follower.now).news[..] else { panic!("one session is opened") };
    assert_eq!((news.session, &news.report), (heard.number, &Some(reports[1].encode_to_vec())));
    assert!(news.inventory.is_some() && news.opening.unwrap().is_resumed);

    follower.answer(&mut heard, Some(0));
    follower.beat(&mut heard, v1::Heartbeat::default());
    assert!(!follower.relay.is_urgent());
    let batch = follower.relay.take_batch(follower.now);
    assert_eq!((batch.news.len(), batch.pulses.len()), (0, 1));
}

#[test]
fn batches_are_bounded_whatever_the_agents_send_and_leave_nobody_out() {
    let mut follower = Follower::new();
    let inventory = v1::Inventory { machine: "m".repeat(1000), ..Default::default() };
    let mut agents = Vec::from_iter((0..2000).map(|_| follower.connect(inventory.clone())));
    let attempts = vec![v1::AttemptReport { record: vec![0; 1 << 20], ..Default::default() }; 20];
    let report = Some(v1::Report { attempts, ..Default::default() });
    follower.beat(&mut agents[0], v1::Heartbeat { report, ..Default::default() });
    let mut batches = Vec::new();
    while follower.relay.is_urgent() {
        batches.push(follower.relay.take_batch(follower.now));
    }
    assert!(batches[0].encoded_len() <= BATCH_BYTES + MAX_HEARTBEAT_BYTES);
    assert!(batches[1..].iter().all(|batch| batch.encoded_len() < BATCH_BYTES + 2000));
    assert_eq!(batches.iter().map(|batch| batch.news.len()).sum::<usize>(), 2000);
}

#[test]
fn agents_are_let_go_after_five_seconds_with_no_leader_or_behind_it() {
    for lags in [false, true] {
        let mut follower = Follower::new();
        let mut agent = follower.admitted();
        let has_let_go = [0; 5].map(|_| {
            follower.wait(1000);
            if lags {
                follower.hear_leader(9, 0);
            }
            follower.relay.let_go_if_out_of_touch(follower.now)
        });
        assert_eq!(has_let_go, [false, false, false, false, true]);
        assert!(matches!(follower.apply(&mut agent, 0), Err(SessionError::OutOfTouch)));
        assert!(matches!(follower.relay.open("n9".parse().unwrap(), follower.now), Err(SessionError::OutOfTouch)));
        follower.relay.close(agent.number);
        let batch = follower.relay.take_batch(follower.now);
        assert_eq!((batch.closed, batch.room), (vec![], 0));
    }
}

#[test]
fn a_full_controller_takes_no_more_sessions() {
    let mut follower = Follower::new();
    let opened = (0..6000).filter(|_| follower.relay.open("n1".parse().unwrap(), follower.now).is_ok()).count();
    assert_eq!((opened, follower.relay.take_batch(follower.now).room), (5000, 0));
}

#[test]
fn a_slow_answer_takes_little_from_a_jobs_time_and_never_adds_to_it() {
    let mut follower = Follower::new();
    follower.wait(2000);
    follower.hear_leader(0, 1900);
    let error_ms = |follower: &Follower| follower.leader().clock.now.millis() - follower.now.millis() - LEADER_AHEAD;
    assert_eq!(error_ms(&follower), 100);
    follower.wait(200);
    follower.hear_leader(0, 2);
    assert_eq!(error_ms(&follower), 2);
}

#[test]
fn orders_from_after_a_step_of_the_leaders_clock_wait_until_that_is_known_here() {
    let mut follower = Follower::new();
    let mut agent = follower.admitted();
    follower.relay.wake(&"n0".parse().unwrap());
    follower.apply(&mut agent, 1).unwrap();
    assert_eq!(follower.reply(&mut agent, follower.committed(60_000)).unwrap().orders, None);
    follower.beat(&mut agent, v1::Heartbeat::default());
    assert!(matches!(agent.session.next_step(), Step::Reply(Some(NodeQuery { report: Some(_), .. }))));
}

#[test]
fn a_session_that_the_ledger_no_longer_names_gives_no_orders() {
    let mut follower = Follower::new();
    let mut agent = follower.admitted();
    let state = NodeState { session: Some(agent.number + 1), resumes: Vec::new(), orders: Some(follower.committed(1)) };
    assert!(matches!(agent.session.reply(Some(state), &follower.leader()), Err(SessionError::Replaced { .. })));
}
