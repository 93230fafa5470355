//! Runs the keeper against the real machine, on a thread of its own, so that no sync or search delays a heartbeat.

pub mod inventory;
mod machine;
mod pruning;
mod usage;

use std::convert::Infallible;
use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use berth_client::Address;
use berth_client::allowance::PerUserLimit;
use berth_daemon::watchdog;
use berth_ledger::NodeSpec;
use berth_proto::v1;
use tokio::sync::{broadcast, oneshot, watch};
use tokio::task::JoinSet;

use crate::devices::gate::Gate;
use crate::io::OutputAccess;
use crate::io::log_reader;
use crate::isolation::Control;
use crate::os::clock;
use crate::reconciler::{AttemptKey, NodeStatus, Reconciler};
use crate::storage::{AgentState, DataFolder};
use crate::{Error, Scripts, login};
use machine::LocalMachine;
use usage::UsageMeter;

/// How jobs are run here.
pub struct NodeConfig {
    pub spec: NodeSpec,
    pub gate: Gate,
    pub allowed_users: Vec<String>,
    pub scripts: Scripts,
    /// Why the health check last failed, if it did.
    pub health: watch::Receiver<Option<String>>,
    pub supervisor: Vec<OsString>,
    /// Where jobs get their certificates.
    pub socket: Option<String>,
}

pub enum Event {
    Orders {
        orders: v1::Orders,
        asked: Duration,
    },
    Controllers(Vec<Address>),
    /// The answer comes once the new identity is stored.
    NewIdentity(oneshot::Sender<()>),
    /// An operator has resumed the GPU of this UUID or index.
    GpuResumed(String),
    /// The answer is the attempt that this user's login should join.
    Login(String, oneshot::Sender<Option<AttemptKey>>),
    /// A supervisor or the gate has something to say.
    Wake,
    /// The answer proves that the keeper comes round.
    Ping(oneshot::Sender<()>),
    Quit,
}

/// The running keeper. Dropping it ends the keeper, and no job.
pub struct ReconcilerHandle {
    pub output: OutputAccess,
    pub gpu_loads: watch::Receiver<Vec<v1::GpuLoad>>,
    events: Sender<Event>,
    _background_tasks: JoinSet<()>,
}

impl ReconcilerHandle {
    /// `asked` is when the heartbeat that the orders answer was sent.
    pub fn apply_orders(&self, orders: v1::Orders, asked: Duration) {
        let _ = self.events.send(Event::Orders { orders, asked });
    }

    pub fn save_controllers(&self, controllers: Vec<Address>) {
        let _ = self.events.send(Event::Controllers(controllers));
    }

    pub async fn new_identity(&self) {
        let (stored, answer) = oneshot::channel();
        let _ = self.events.send(Event::NewIdentity(stored));
        let _ = answer.await;
    }

    pub fn feed_watchdog(&self, pulse: fn()) -> impl Future<Output = Infallible> + use<> {
        let events = self.events.clone();
        watchdog::ping_while_healthy(pulse, move || {
            let (ping, answer) = oneshot::channel();
            let _ = events.send(Event::Ping(ping));
            async { answer.await.is_ok() }
        })
    }

    pub fn clear_gpu_fault(&self, gpu: String) {
        let _ = self.events.send(Event::GpuResumed(gpu));
    }
}

impl Drop for ReconcilerHandle {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Quit);
    }
}

/// Takes back the attempts of an earlier life, so that even the first report is whole.
pub fn start(store: DataFolder, state: AgentState, site: NodeConfig) -> Result<ReconcilerHandle, Error> {
    let (events, inbox) = mpsc::channel();
    let (attempts, stamp) = (store.attempts(), state.stamp);
    let activity = broadcast::Sender::new(64);
    let records = attempts.records()?;
    let mut chores = JoinSet::new();
    if site.gate.isolation.enforces(Control::Devices) {
        chores.spawn(login::serve(login::listen(&store.logins())?, events.clone()));
    }
    let (mut meter, gpu_loads) = UsageMeter::new(attempts.clone(), site.gate.gpus.clone());
    let (supervisor, log_readers) = (site.supervisor.clone(), PerUserLimit::new(log_reader::MAX_PER_USER));
    let mut host = LocalMachine::new(store, state, site, events.clone(), activity.clone());
    records.iter().filter(|record| record.launched).for_each(|record| host.listen_to_supervisor(record.key()));
    let mut keeper = Reconciler::restore(stamp, records, clock::since_boot(), &mut host);
    keeper.reconcile(clock::since_boot(), &mut host);
    let first = status(&keeper, &mut host, &mut meter);
    log_changes(&NodeStatus::default(), &first);
    let (publisher, status) = watch::channel(first);
    let keep = move || run_loop(keeper, host, meter, &inbox, &publisher);
    thread::Builder::new().name("keeper".into()).spawn(keep).map_err(Error::system("start a thread"))?;
    chores.spawn(pruning::prune_periodically(attempts.clone(), status.clone()));
    Ok(ReconcilerHandle {
        output: OutputAccess { attempts, status, activity, supervisor, log_readers },
        gpu_loads,
        events,
        _background_tasks: chores,
    })
}

fn run_loop(
    mut keeper: Reconciler,
    mut host: LocalMachine,
    mut meter: UsageMeter,
    inbox: &Receiver<Event>,
    publisher: &watch::Sender<NodeStatus>,
) {
    let gpus = host.config.gate.gpus.clone();
    loop {
        host.reap();
        keeper.end_on_lost_gpus(|gpu| gpus.as_ref()?.loss(gpu));
        let rest_until = keeper.reconcile(clock::since_boot(), &mut host);
        let latest = status(&keeper, &mut host, &mut meter);
        publisher.send_if_modified(|known| {
            log_changes(known, &latest);
            std::mem::replace(known, latest) != *known
        });
        let first = inbox.recv_timeout(rest_until.saturating_sub(clock::since_boot())).ok();
        for event in first.into_iter().chain(inbox.try_iter()) {
            match event {
                Event::Orders { orders, asked } => keeper.apply_orders(orders, asked, &mut host),
                Event::Controllers(controllers) => host.save_controllers(controllers),
                Event::NewIdentity(stored) => {
                    host.new_identity();
                    let _ = stored.send(());
                }
                Event::GpuResumed(gpu) => gpus.iter().for_each(|gpus| gpus.clear_fault(&gpu)),
                Event::Login(user, answer) => _ = answer.send(keeper.open_to_login(&user, clock::since_boot())),
                Event::Wake => {}
                Event::Ping(answer) => _ = answer.send(()),
                Event::Quit => return,
            }
        }
    }
}

/// A fault travels with the ending that it caused, so the job is not sent straight back.
fn status(keeper: &Reconciler, host: &mut LocalMachine, meter: &mut UsageMeter) -> NodeStatus {
    let NodeStatus { mut report, mut quarantined, .. } = keeper.status();
    meter.measure(&mut report);
    quarantined.extend(host.config.gate.gpus.iter().flat_map(|gpus| gpus.faults()));
    NodeStatus { report, quarantined, fault: host.spool_fault().or_else(|| host.config.health.borrow().clone()) }
}

fn log_changes(before: &NodeStatus, now: &NodeStatus) {
    match (&before.fault, &now.fault) {
        (None, Some(fault)) => tracing::warn!("this node takes no new work: {fault:?}"),
        (Some(_), None) => tracing::info!("this node takes work again"),
        _ => {}
    }
    let (before, now) = (&before.quarantined, &now.quarantined);
    for (gpu, reason) in now.iter().filter(|(gpu, _)| !before.contains_key(*gpu)) {
        tracing::warn!("{gpu} is quarantined: {reason}");
    }
    for gpu in before.keys().filter(|gpu| !now.contains_key(*gpu)) {
        tracing::info!("{gpu} is free again");
    }
}
