//! One session with one controller: what each heartbeat says, and what each reply asks of the agent.

use std::collections::VecDeque;
use std::time::Duration;

use berth_client::Address;
use berth_ledger::ClockCount;
use berth_proto::report::MAX_HEARTBEAT_BYTES;
use berth_proto::v1;
use prost::Message;

use super::recovery::SessionError;
use super::timer::HeartbeatTimer;
use crate::reconciler::NodeStatus;

/// Room for what a heartbeat has besides its inventory and report: a few numbers, and each GPU's load.
const OTHER_FIELDS_BYTES: usize = 64 << 10;
const MAX_SEARCH_SPREAD: Duration = Duration::from_secs(600);

/// What the agent has learnt of the cluster. It outlasts each session.
#[derive(Default)]
pub struct KnownCluster {
    /// The highest epoch of any orders.
    pub epoch: u64,
    /// The group's members, in the order in which the last controller said to try them.
    pub controllers: Vec<Address>,
    /// The last reply said that this node's clock is wrong.
    clock_is_skewed: bool,
}

impl KnownCluster {
    pub fn new(epoch: u64, controllers: Vec<Address>) -> Self {
        Self { epoch, controllers, clock_is_skewed: false }
    }
}

/// All that a heartbeat may tell of the node.
#[derive(Default)]
pub struct NodeSnapshot {
    /// The hardware and the agent's identity. The session adds the faults in `status`, and `stopping`.
    pub inventory: v1::Inventory,
    pub status: NodeStatus,
    /// The agent has been told to shut down.
    pub stopping: bool,
    pub load: Option<v1::Load>,
    pub utc_ms: i64,
    /// Only a session's first heartbeat carries it.
    pub clock_count: Option<ClockCount>,
}

/// What a reply asks of the agent. Perform them in the order given.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// The leader knows that the agent is stopping, so the agent may exit.
    ConfirmShutdown,
    /// Write the ledger's time to the boot record.
    RecordClock(ClockCount),
    /// Give them to the reconciler. `asked` is when the heartbeat that they answer was sent.
    ApplyOrders { orders: v1::Orders, asked: Duration },
    /// Store the group's members, which have changed.
    SaveControllers(Vec<Address>),
    /// Send a step's output to a controller, or take its input from one.
    StartTransfer(v1::OutputRequest),
    /// An operator has resumed the GPU with this UUID or index.
    ClearGpuFault(String),
    /// Log this for the operator.
    Warn(String),
    /// This was the session's first reply, so a leader has admitted it.
    MarkConnected,
}

pub struct Session {
    timer: HeartbeatTimer,
    /// Over how long the agents spread their search for the next controller, as this one has asked.
    search_spread: Duration,
    last_sequence: u64,
    /// The sequence number and sending time of each heartbeat, from the last one that was answered onward.
    sent: VecDeque<(u64, Duration)>,
    /// The sequence number of the first heartbeat that said that the agent is stopping.
    first_stopping: Option<u64>,
    last_inventory: Option<v1::Inventory>,
    last_report: Option<v1::Report>,
}

impl Session {
    pub fn new(now: Duration) -> Self {
        Self {
            timer: HeartbeatTimer::new(now),
            search_spread: Duration::ZERO,
            last_sequence: 0,
            sent: VecDeque::new(),
            first_stopping: None,
            last_inventory: None,
            last_report: None,
        }
    }

    /// When to call [`poll`](Self::poll) next.
    pub fn next_wakeup(&self) -> Duration {
        self.timer.next_wakeup()
    }

    /// True if a periodic heartbeat is due now. After an error, end the session.
    pub fn poll(&mut self, now: Duration) -> Result<bool, SessionError> {
        self.timer.poll(now)
    }

    /// When to give up on a connection that is still being opened, and the error to end the session with then.
    pub fn connect_deadline(&self) -> (Duration, SessionError) {
        (self.timer.reply_deadline(), self.timer.timeout_error())
    }

    pub fn was_answered(&self) -> bool {
        self.timer.was_answered()
    }

    pub(super) fn age(&self, now: Duration) -> Duration {
        self.timer.age(now)
    }

    pub(super) fn search_spread(&self) -> Duration {
        self.search_spread
    }

    /// Builds the next heartbeat. It leaves out an inventory or a report that is the same as the last one sent.
    pub fn heartbeat(&mut self, now: Duration, cluster: &KnownCluster, node: NodeSnapshot) -> v1::Heartbeat {
        let NodeSnapshot { mut inventory, status, stopping, load, utc_ms, clock_count } = node;
        let NodeStatus { mut report, quarantined, fault } = status;
        for (gpu, reason) in quarantined {
            let is_listed = inventory.hardware.iter().flat_map(|hardware| &hardware.gpus).any(|it| it.uuid == gpu);
            if is_listed {
                inventory.gpu_faults.entry(gpu).or_insert(reason);
            }
        }
        inventory.fault = fault.unwrap_or_default();
        inventory.stopping = stopping;
        inventory.truncate_texts();
        report.shrink_to(MAX_HEARTBEAT_BYTES.saturating_sub(inventory.encoded_len() + OTHER_FIELDS_BYTES));

        let mut heartbeat = self.unchanged_heartbeat(now, cluster, load, utc_ms);
        if stopping {
            self.first_stopping.get_or_insert(heartbeat.sequence);
        }
        if heartbeat.sequence == 1 {
            heartbeat.clock_count = clock_count.map(Into::into);
        }
        heartbeat.inventory = if_changed(&mut self.last_inventory, inventory);
        heartbeat.report = if_changed(&mut self.last_report, report);
        heartbeat
    }

    /// Builds the next heartbeat for a caller that knows that nothing but the load has changed since the last.
    pub fn unchanged_heartbeat(
        &mut self,
        now: Duration,
        cluster: &KnownCluster,
        load: Option<v1::Load>,
        utc_ms: i64,
    ) -> v1::Heartbeat {
        self.last_sequence += 1;
        self.sent.push_back((self.last_sequence, now));
        v1::Heartbeat { sequence: self.last_sequence, load, utc_ms, epoch: cluster.epoch, ..Default::default() }
    }

    /// After an error, end the session.
    pub fn on_reply(
        &mut self,
        now: Duration,
        cluster: &mut KnownCluster,
        reply: v1::Reply,
    ) -> Result<Vec<Action>, SessionError> {
        let is_first = !self.was_answered();
        self.timer.on_reply(now, Duration::from_millis(reply.heartbeat_interval_ms.into()));
        self.search_spread = Duration::from_millis(reply.search_spread_ms.into()).min(MAX_SEARCH_SPREAD);
        let asked = self.mark_answered(reply.answers)?;

        let mut actions = Vec::new();
        if self.first_stopping.is_some_and(|sequence| sequence <= reply.answers) {
            actions.push(Action::ConfirmShutdown);
        }
        if let Some(count) = reply.clock_count {
            actions.push(Action::RecordClock(count.into()));
        }
        if let Some(orders) = reply.orders {
            cluster.epoch = cluster.epoch.max(orders.epoch);
            actions.push(Action::ApplyOrders { orders, asked });
        }
        let members: Vec<Address> = reply.controllers.iter().filter_map(|address| address.parse().ok()).collect();
        if !members.is_empty() && members != cluster.controllers {
            cluster.controllers.clone_from(&members);
            actions.push(Action::SaveControllers(members));
        }
        actions.extend(reply.output_requests.into_iter().map(Action::StartTransfer));
        actions.extend(reply.mended_gpus.into_iter().map(Action::ClearGpuFault));
        if !reply.clash.is_empty() {
            actions.push(Action::Warn(format!("two agents claim this node, and this one has it: {:?}", reply.clash)));
        }
        actions.extend(warn_once_of_skew(cluster, reply.clock_offset_ms));
        if is_first {
            actions.push(Action::MarkConnected);
        }
        Ok(actions)
    }

    /// Returns when that heartbeat was sent. It stays on record, because the controller answers it again with new orders.
    fn mark_answered(&mut self, sequence: u64) -> Result<Duration, SessionError> {
        let position = self.sent.iter().position(|&(sent, _)| sent == sequence).ok_or(SessionError::OutOfTurn)?;
        let (_, sent_at) = self.sent[position];
        self.sent.drain(..position);
        Ok(sent_at)
    }
}

fn warn_once_of_skew(cluster: &mut KnownCluster, offset_ms: i64) -> Option<Action> {
    let skew = berth_proto::convert::clock_skew_warning(offset_ms);
    let has_warned = std::mem::replace(&mut cluster.clock_is_skewed, skew.is_some());
    let skew = skew.filter(|_| !has_warned)?;
    Some(Action::Warn(format!("this node's {skew}; limits are kept all the same, but jobs will see the wrong time")))
}

fn if_changed<T: Clone + PartialEq>(last_sent: &mut Option<T>, current: T) -> Option<T> {
    (last_sent.as_ref() != Some(&current)).then(|| last_sent.insert(current).clone())
}
