//! Finding the leader, and the session of heartbeats with it.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use berth_client::allowance::PerUserLimit;
use berth_client::heartbeat::{HeartbeatTimer, LeaderSearch};
use berth_client::{Address, Credentials};
use berth_daemon::boot_record::BootRecord;
use berth_ledger::ClockCount;
use berth_proto::MAX_REPLY_BYTES;
use berth_proto::refusal::Reason;
use berth_proto::report::MAX_HEARTBEAT_BYTES;
use berth_proto::v1::{self, agents_client::AgentsClient};
use nix::sys::resource::{Resource, getrlimit};
use prost::Message;
use sysinfo::System;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::Error;
use crate::devices::discovery;
use crate::io::{input, output};
use crate::node::ReconcilerHandle;
use crate::os::clock;
use crate::storage::AgentState;

/// An election is over by then, and is not worth a warning.
const QUIET_SEARCH: Duration = Duration::from_secs(5);
/// What a heartbeat has besides its inventory and report: a few numbers, and each GPU's load.
const OTHER_FIELDS_BYTES: usize = 64 << 10;
/// A transfer takes up to three descriptors. One user may have one transfer for this many that the agent may open.
const DESCRIPTORS_PER_TRANSFER: u64 = 4;
const MAX_TRANSFERS_PER_USER: u64 = 2048;

pub struct Connector {
    credentials: Credentials,
    configured: Vec<Address>,
    /// Its controllers are the last membership learnt, and its epoch the latest heard of.
    state: AgentState,
    inventory: watch::Receiver<v1::Inventory>,
    node: ReconcilerHandle,
    transfers: JoinSet<()>,
    transfer_allowance: PerUserLimit,
    boot_record: BootRecord,
    clock_is_off: bool,
    /// Turns true when the agent is told to stop. It is dropped once the leader has heard that.
    stopping: Option<watch::Receiver<bool>>,
    pub connected: watch::Sender<bool>,
}

enum SessionEnd {
    Status(Status),
    ReconcilerFailed,
}

impl From<Status> for SessionEnd {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

/// What one session has sent.
struct Heartbeats {
    queue: mpsc::Sender<v1::Heartbeat>,
    sequence: u64,
    /// When each was sent, from the last one answered on.
    times: VecDeque<(u64, Duration)>,
    /// The first that said that the agent is stopping.
    said_stopping: Option<u64>,
    inventory: Option<v1::Inventory>,
    report: Option<v1::Report>,
    load: Option<v1::Load>,
}

impl Connector {
    pub fn new(
        credentials: Credentials,
        configured: Vec<Address>,
        state: AgentState,
        inventory: watch::Receiver<v1::Inventory>,
        node: ReconcilerHandle,
        boot_record: BootRecord,
    ) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let transfers_per_user = MAX_TRANSFERS_PER_USER.min(descriptors / DESCRIPTORS_PER_TRANSFER);
        Self {
            credentials,
            configured,
            state,
            inventory,
            node,
            transfers: JoinSet::new(),
            transfer_allowance: PerUserLimit::new(transfers_per_user as usize),
            boot_record,
            clock_is_off: false,
            stopping: None,
            connected: watch::Sender::new(false),
        }
    }

    /// Returns only what no retry can mend.
    pub async fn run(mut self, stopping: watch::Receiver<bool>) -> Error {
        self.stopping = Some(stopping);
        let (mut search, mut failures) = (LeaderSearch::default(), BTreeMap::new());
        let mut warn_at = Some(Instant::now() + QUIET_SEARCH);
        loop {
            let controller = search.next(self.state.controllers.iter().chain(&self.configured)).await;
            let mut pace = HeartbeatTimer::default();
            let Err(SessionEnd::Status(status)) = self.session(&controller, &mut pace).await else {
                return Error::ReconcilerFailed;
            };
            self.connected.send_replace(false);
            let cause = blame_clock(berth_client::describe_status(&status));
            if Reason::ClonedAgent.matches(&status) {
                // Or it would pass for the other's successor as soon as that one restarts.
                self.node.new_identity().await;
            }
            if is_final(&status) {
                return Error::Refused { controller, cause };
            }
            if pace.was_answered() {
                tracing::info!("left the controller at {controller}: {cause}");
                warn_at = Some(Instant::now() + QUIET_SEARCH);
                failures.clear();
            }
            let has_tried_all = failures.insert(controller.clone(), cause).is_some();
            if warn_at.take_if(|due| has_tried_all && Instant::now() >= *due).is_some() {
                let causes: Vec<_> = failures.iter().map(|(address, cause)| format!("{address}: {cause}")).collect();
                tracing::warn!("no leader answers ({}); jobs run on, and the agent keeps trying", causes.join("; "));
            }
            search.on_session_end(controller, &status, &pace);
        }
    }

    async fn session(&mut self, controller: &Address, pace: &mut HeartbeatTimer) -> Result<Infallible, SessionEnd> {
        let (queue, queued) = mpsc::channel(1024);
        let mut sent = Heartbeats {
            queue,
            sequence: 0,
            times: VecDeque::new(),
            said_stopping: None,
            inventory: None,
            report: None,
            load: load(),
        };
        self.beat(&mut sent)?;
        let mut client = AgentsClient::new(self.credentials.channel_without_pings(controller))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        let mut replies = pace.with_deadline(client.session(ReceiverStream::new(queued))).await?.into_inner();
        loop {
            tokio::select! {
                biased;
                reply = replies.message() => {
                    let reply = reply?.ok_or_else(|| Status::unavailable("it ended the session"))?;
                    let is_first = pace.on_reply(&reply);
                    self.stopping.take_if(|_| sent.said_stopping.is_some_and(|sequence| sequence <= reply.answers));
                    self.take(reply, &mut sent)?;
                    if is_first {
                        self.connected.send_replace(true);
                        tracing::info!("following the leader at {controller}");
                    }
                }
                due = pace.wait_until_due() => {
                    due?;
                    sent.load = load();
                    self.beat(&mut sent)?;
                }
                Some(Ok(())) = async { Some(self.stopping.as_mut()?.changed().await) } => self.beat(&mut sent)?,
                changed = self.node.output.status.changed() => {
                    changed.map_err(|_| SessionEnd::ReconcilerFailed)?;
                    self.beat(&mut sent)?;
                }
            }
        }
    }

    fn beat(&mut self, sent: &mut Heartbeats) -> Result<(), Status> {
        let mut status = self.node.output.status.borrow_and_update().clone();
        let mut inventory = self.inventory.borrow().clone();
        (inventory.machine, inventory.incarnation) = (self.state.machine.clone(), self.state.incarnation);
        inventory.instance.clone_from(&self.state.instance.id);
        inventory.earlier_instances.clone_from(&self.state.instance.earlier);
        for (gpu, reason) in status.quarantined {
            if inventory.hardware.iter().flat_map(|hardware| &hardware.gpus).any(|listed| listed.uuid == gpu) {
                inventory.gpu_faults.entry(gpu).or_insert(reason);
            }
        }
        inventory.fault = status.fault.unwrap_or_default();
        inventory.stopping = self.stopping.as_ref().is_none_or(|stopping| *stopping.borrow());
        inventory.truncate_texts();
        status.report.shrink_to(MAX_HEARTBEAT_BYTES.saturating_sub(inventory.encoded_len() + OTHER_FIELDS_BYTES));
        sent.sequence += 1;
        sent.said_stopping = sent.said_stopping.or(inventory.stopping.then_some(sent.sequence));
        sent.times.push_back((sent.sequence, clock::since_boot()));
        let heartbeat = v1::Heartbeat {
            sequence: sent.sequence,
            inventory: if_changed(&mut sent.inventory, inventory),
            report: if_changed(&mut sent.report, status.report),
            load: sent.load.clone().map(|load| v1::Load { gpus: self.node.gpu_loads.borrow().clone(), ..load }),
            utc_ms: clock::utc().millis(),
            clock_count: self.boot_record.count().filter(|_| sent.sequence == 1).map(Into::into),
            epoch: self.state.stamp.epoch,
        };
        match sent.queue.try_send(heartbeat) {
            Err(mpsc::error::TrySendError::Full(_)) => Err(Status::unavailable("it has stopped reading heartbeats")),
            // If the stream has closed, the replies will say why.
            _ => Ok(()),
        }
    }

    fn take(&mut self, reply: v1::Reply, sent: &mut Heartbeats) -> Result<(), Status> {
        let at = sent.times.iter().position(|(sequence, _)| *sequence == reply.answers);
        sent.times.drain(..at.ok_or_else(|| Status::internal("it answered a heartbeat out of turn"))?);
        if let Some(count) = reply.clock_count.map(ClockCount::from) {
            self.boot_record.set(count.epoch, count.now());
        }
        if let Some(orders) = reply.orders {
            self.state.stamp.epoch = self.state.stamp.epoch.max(orders.epoch);
            self.node.apply_orders(orders, sent.times[0].1);
        }
        let members: Vec<Address> = reply.controllers.iter().filter_map(|address| address.parse().ok()).collect();
        if !members.is_empty() && members != self.state.controllers {
            self.state.controllers = members.clone();
            self.node.save_controllers(members);
        }
        while self.transfers.try_join_next().is_some() {}
        for request in reply.output_requests {
            // A client that gets no answer asks again.
            let Ok(permit) = self.transfer_allowance.for_user(&request.user).try_acquire_owned() else { continue };
            let (credentials, view) = (self.credentials.clone(), self.node.output.clone());
            self.transfers.spawn(async move {
                match request.input {
                    true => input::receive(request, credentials, view).await,
                    false => output::send(request, credentials, view).await,
                }
                drop(permit);
            });
        }
        reply.mended_gpus.into_iter().for_each(|gpu| self.node.clear_gpu_fault(gpu));
        if !reply.clash.is_empty() {
            tracing::warn!("two agents claim this node, and this one has it: {:?}", reply.clash);
        }
        let trouble = berth_proto::convert::clock_skew_warning(reply.clock_offset_ms);
        if !std::mem::replace(&mut self.clock_is_off, trouble.is_some())
            && let Some(trouble) = trouble
        {
            tracing::warn!("this node's {trouble}; limits are kept all the same, but jobs will see the wrong time");
        }
        Ok(())
    }
}

/// A certificate that seems not yet valid, or no longer, is far more often the sign of a wrong clock.
fn blame_clock(cause: String) -> String {
    match cause.contains("certificate not valid yet") || cause.contains("certificate expired") {
        true => format!(
            "this node's clock reads {}, which is outside the dates of the controller's certificate; \
             set the clock, or if it is right, renew that certificate",
            clock::utc()
        ),
        false => cause,
    }
}

fn is_final(status: &Status) -> bool {
    Reason::NameTaken.matches(status)
        || Reason::ClonedAgent.matches(status)
        || Reason::SessionReplaced.matches(status)
        || status.code() == Code::InvalidArgument && !berth_client::is_transient(status)
}

fn if_changed<T: Clone + PartialEq>(last: &mut Option<T>, now: T) -> Option<T> {
    (last.as_ref() != Some(&now)).then(|| last.insert(now).clone())
}

fn load() -> Option<v1::Load> {
    let memory_used_mib = discovery::memory::of_this_machine().ok()?.used_memory() >> 20;
    Some(v1::Load { average: System::load_average().ok()?.one, memory_used_mib, ..Default::default() })
}
