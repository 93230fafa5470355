//! The reconciler's thread: it waits for events, reconciles, and publishes the node's status.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use berth_client::PerUserLimit;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;

use super::event::Event;
use super::handle::ReconcilerHandle;
use super::machine::LocalMachine;
use super::usage::UsageMeter;
use super::{login_socket, pruning};
use crate::Error;
use crate::devices::health::GpuHealth;
use crate::exec::launcher::NodeConfig;
use crate::io::{OutputAccess, log_reader};
use crate::isolation::Control;
use crate::os::{clock, threads};
use crate::reconciler::{NodeStatus, Reconciler};
use crate::storage::{AgentState, DataFolder};

/// Starts the thread. It first takes over the attempts of an earlier agent, so that even its first report is complete.
///
/// `health` holds why the site's health check last failed, if it did.
pub fn start(
    data: DataFolder,
    state: AgentState,
    config: NodeConfig,
    health: watch::Receiver<Option<String>>,
) -> Result<ReconcilerHandle, Error> {
    let (events, inbox) = mpsc::channel();
    let activity = broadcast::Sender::new(64);
    let attempts = data.attempts();
    let records = attempts.records()?;
    let mut background_tasks = JoinSet::new();
    if config.gate.isolation.enforces(Control::Devices) {
        background_tasks.spawn(login_socket::serve(login_socket::listen(&data.logins())?, events.clone()));
    }
    let gpus = config.gate.gpus.clone();
    let supervisor = config.supervisor.clone();
    let (meter, gpu_loads) = UsageMeter::new(attempts.clone(), gpus.clone());

    let orders_version = state.orders_version;
    let mut machine = LocalMachine::new(data, state, config, events.clone(), activity.clone());
    for record in records.iter().filter(|record| record.launched) {
        machine.listen_to_supervisor(record.key());
    }
    let mut reconciler = Reconciler::restore(orders_version, records, clock::since_boot(), &mut machine);
    reconciler.reconcile(clock::since_boot(), &mut machine);

    let mut run_loop = RunLoop { reconciler, machine, meter, gpus, health };
    let first_status = run_loop.status();
    log_changes(&NodeStatus::default(), &first_status);
    let (publisher, status) = watch::channel(first_status);
    threads::spawn("reconciler", move || run_loop.run(&inbox, &publisher))?;
    background_tasks.spawn(pruning::prune_periodically(attempts.clone(), status.clone()));

    let log_readers = PerUserLimit::new(log_reader::MAX_PER_USER);
    let output = OutputAccess { attempts, status, activity, supervisor, log_readers };
    Ok(ReconcilerHandle { output, gpu_loads, events, _background_tasks: background_tasks })
}

struct RunLoop {
    reconciler: Reconciler,
    machine: LocalMachine,
    meter: UsageMeter,
    /// `None` on a simulated node.
    gpus: Option<Arc<GpuHealth>>,
    health: watch::Receiver<Option<String>>,
}

impl RunLoop {
    fn run(mut self, inbox: &Receiver<Event>, publisher: &watch::Sender<NodeStatus>) {
        loop {
            self.machine.reap_supervisors();
            self.reconciler.end_on_lost_gpus(|gpu| self.gpus.as_ref()?.loss(gpu));
            let next_pass = self.reconciler.reconcile(clock::since_boot(), &mut self.machine);
            let latest = self.status();
            publisher.send_if_modified(|published| {
                log_changes(published, &latest);
                let has_changed = *published != latest;
                *published = latest;
                has_changed
            });
            let first = inbox.recv_timeout(clock::time_until(next_pass)).ok();
            for event in first.into_iter().chain(inbox.try_iter()) {
                match event {
                    Event::Orders { orders, asked } => self.reconciler.apply_orders(orders, asked, &mut self.machine),
                    Event::Controllers(controllers) => self.machine.save_controllers(controllers),
                    Event::NewIdentity(stored) => {
                        self.machine.new_identity();
                        let _ = stored.send(());
                    }
                    Event::GpuResumed(gpu) => self.gpus.iter().for_each(|gpus| gpus.clear_fault(&gpu)),
                    Event::Login(user, answer) => {
                        let _ = answer.send(self.reconciler.open_to_login(&user, clock::since_boot()));
                    }
                    Event::Wake => {}
                    Event::Ping(answer) => _ = answer.send(()),
                    Event::Quit => return,
                }
            }
        }
    }

    /// A fault goes in the same heartbeat as the ending that it caused, so the job is not sent straight back here.
    fn status(&mut self) -> NodeStatus {
        let mut status = self.reconciler.status();
        self.meter.measure(&mut status.report);
        status.quarantined.extend(self.gpus.iter().flat_map(|gpus| gpus.faults()));
        status.fault = self.machine.spool_fault().or_else(|| self.health.borrow().clone());
        status
    }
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
