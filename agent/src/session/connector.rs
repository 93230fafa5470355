//! Runs the heartbeat protocol over gRPC: it dials controllers, keeps the timers, and performs what replies ask for.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_client::{Address, Credentials};
use berth_daemon::boot_record::BootRecord;
use berth_proto::v1::agents_client::AgentsClient;
use berth_proto::{MAX_REPLY_BYTES, v1};
use sysinfo::System;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::protocol::{Action, ControllerSearch, KnownCluster, NodeSnapshot, Recovery, Session};
use crate::Error;
use crate::devices::discovery;
use crate::io::Transfers;
use crate::node::ReconcilerHandle;
use crate::os::clock;
use crate::storage::AgentState;

/// A search that is over within this time was only an election, which is not worth a warning.
const QUIET_SEARCH: Duration = Duration::from_secs(5);
const MAX_QUEUED_HEARTBEATS: usize = 1024;

pub struct Connector {
    credentials: Credentials,
    /// The controllers that the settings name. They are tried after those that the agent has learnt of.
    configured: Vec<Address>,
    cluster: KnownCluster,
    /// The data folder's state as it was at the start. Only the agent's identity is read from it.
    state: AgentState,
    inventory: watch::Receiver<v1::Inventory>,
    /// Measured only for periodic heartbeats. Those that a change prompts repeat it.
    host_load: Option<v1::Load>,
    node: ReconcilerHandle,
    transfers: Transfers,
    boot_record: BootRecord,
    /// Turns true when the agent is told to stop. It is dropped once the leader has heard that.
    stopping: Option<watch::Receiver<bool>>,
    pub connected: watch::Sender<bool>,
}

enum SessionEnd {
    Status(Status),
    ReconcilerFailed,
}

impl<E: Into<Status>> From<E> for SessionEnd {
    fn from(cause: E) -> Self {
        Self::Status(cause.into())
    }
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
        Self {
            cluster: KnownCluster::new(state.orders_version.epoch, state.controllers.clone()),
            transfers: Transfers::new(credentials.clone(), node.output.clone()),
            credentials,
            configured,
            state,
            inventory,
            host_load: None,
            node,
            boot_record,
            stopping: None,
            connected: watch::Sender::new(false),
        }
    }

    /// Keeps a session with one of the controllers. Returns only an error that no retry can mend.
    pub async fn run(mut self, stopping: watch::Receiver<bool>) -> Error {
        self.stopping = Some(stopping);
        let mut search = ControllerSearch::default();
        let mut failures = FailedTries::new();
        loop {
            let Some((controller, delay)) = search.next(self.cluster.controllers.iter().chain(&self.configured)) else {
                return Error::NoController;
            };
            sleep(delay).await;
            let mut session = Session::new(clock::since_boot());
            let Err(SessionEnd::Status(status)) = self.run_session(&controller, &mut session).await else {
                return Error::ReconcilerFailed;
            };
            self.connected.send_replace(false);
            let cause = explain_certificate_dates(berth_client::describe_status(&status));
            let recovery = Recovery::after(&status);
            if recovery == Recovery::ExitWithNewIdentity {
                self.node.new_identity().await;
            }
            if recovery != Recovery::SearchAgain {
                return Error::Refused { controller, cause };
            }
            if session.was_answered() {
                tracing::info!("left the controller at {controller}: {cause}");
                failures = FailedTries::new();
            }
            failures.add(controller.clone(), cause);
            search.on_session_end(clock::since_boot(), controller, &session, &status, fastrand::f64());
        }
    }

    async fn run_session(&mut self, controller: &Address, session: &mut Session) -> Result<Infallible, SessionEnd> {
        let (queue, queued) = mpsc::channel(MAX_QUEUED_HEARTBEATS);
        self.host_load = measure_host_load();
        self.send_heartbeat(session, &queue)?;
        let mut client = AgentsClient::new(self.credentials.channel_without_pings(controller))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        let (deadline, timed_out) = session.connect_deadline();
        let opened = timeout(clock::time_until(deadline), client.session(ReceiverStream::new(queued))).await;
        let mut replies = opened.map_err(|_| timed_out)??.into_inner();
        loop {
            tokio::select! {
                biased;
                reply = replies.message() => {
                    let reply = reply?.ok_or_else(|| Status::unavailable("it ended the session"))?;
                    self.transfers.reap();
                    for action in session.on_reply(clock::since_boot(), &mut self.cluster, reply)? {
                        self.perform(action, controller);
                    }
                }
                () = sleep(clock::time_until(session.next_wakeup())) => {
                    if session.poll(clock::since_boot())? {
                        self.host_load = measure_host_load();
                        self.send_heartbeat(session, &queue)?;
                    }
                }
                Some(Ok(())) = async { Some(self.stopping.as_mut()?.changed().await) } => {
                    self.send_heartbeat(session, &queue)?;
                }
                changed = self.node.output.status.changed() => {
                    changed.map_err(|_| SessionEnd::ReconcilerFailed)?;
                    self.send_heartbeat(session, &queue)?;
                }
            }
        }
    }

    fn send_heartbeat(&mut self, session: &mut Session, queue: &mpsc::Sender<v1::Heartbeat>) -> Result<(), Status> {
        let snapshot = self.snapshot();
        match queue.try_send(session.heartbeat(clock::since_boot(), &self.cluster, snapshot)) {
            Err(TrySendError::Full(_)) => Err(Status::unavailable("it has stopped reading heartbeats")),
            // If the stream has closed, the replies will say why.
            Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
        }
    }

    fn snapshot(&mut self) -> NodeSnapshot {
        NodeSnapshot {
            status: self.node.output.status.borrow_and_update().clone(),
            inventory: v1::Inventory {
                machine: self.state.machine.clone(),
                incarnation: self.state.incarnation,
                instance: self.state.instance.id.clone(),
                earlier_instances: self.state.instance.earlier.clone(),
                ..self.inventory.borrow().clone()
            },
            stopping: self.stopping.as_ref().is_none_or(|stopping| *stopping.borrow()),
            load: self.host_load.clone().map(|host| v1::Load { gpus: self.node.gpu_loads.borrow().clone(), ..host }),
            utc_ms: clock::utc().millis(),
            clock_count: self.boot_record.count(),
        }
    }

    fn perform(&mut self, action: Action, controller: &Address) {
        match action {
            Action::ConfirmShutdown => self.stopping = None,
            Action::RecordClock(count) => self.boot_record.set(count.epoch, count.now()),
            Action::ApplyOrders { orders, asked } => self.node.apply_orders(orders, asked),
            Action::SaveControllers(members) => self.node.save_controllers(members),
            Action::StartTransfer(request) => self.transfers.start(request),
            Action::ClearGpuFault(gpu) => self.node.clear_gpu_fault(gpu),
            Action::Warn(warning) => tracing::warn!("{warning}"),
            Action::MarkConnected => {
                self.connected.send_replace(true);
                tracing::info!("following the controller at {controller}");
            }
        }
    }
}

/// Why each controller has failed during one search. A search that lasts is logged once.
struct FailedTries {
    causes: BTreeMap<Address, String>,
    /// `None` once the warning has been logged.
    warn_at: Option<Instant>,
}

impl FailedTries {
    fn new() -> Self {
        Self { causes: BTreeMap::new(), warn_at: Some(Instant::now() + QUIET_SEARCH) }
    }

    fn add(&mut self, controller: Address, cause: String) {
        let has_tried_all = self.causes.insert(controller, cause).is_some();
        if has_tried_all && self.warn_at.take_if(|due| Instant::now() >= *due).is_some() {
            let causes: Vec<_> = self.causes.iter().map(|(address, cause)| format!("{address}: {cause}")).collect();
            tracing::warn!("no leader answers ({}); jobs run on, and the agent keeps trying", causes.join("; "));
        }
    }
}

/// A certificate that seems not yet valid, or expired, is far more often the sign of a wrong clock.
fn explain_certificate_dates(cause: String) -> String {
    if !cause.contains("certificate not valid yet") && !cause.contains("certificate expired") {
        return cause;
    }
    format!(
        "this node's clock reads {}, which is outside the dates of the controller's certificate; \
         set the clock, or if it is right, renew that certificate",
        clock::utc()
    )
}

fn measure_host_load() -> Option<v1::Load> {
    let memory_used_mib = discovery::memory::of_this_machine().ok()?.used_memory() >> 20;
    Some(v1::Load { average: System::load_average().ok()?.one, memory_used_mib, ..Default::default() })
}
