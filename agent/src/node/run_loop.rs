//! The reconciler's thread: it waits for events, reconciles, and publishes the node's status.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use berth_client::allowance::PerUserLimit;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;

use super::event::Event;
use super::handle::ReconcilerHandle;
use super::machine::LocalMachine;
use super::usage::UsageMeter;
use super::{login_socket, pruning};
use crate::Error;
use crate::exec::launcher::NodeConfig;
use crate::io::{OutputAccess, log_reader};
use crate::isolation::Control;
use crate::os::clock;
use crate::reconciler::{NodeStatus, Reconciler};
use crate::storage::{AgentState, DataFolder};

/// Takes back the attempts of an earlier life, so that even the first report is whole.
pub fn start(store: DataFolder, state: AgentState, site: NodeConfig) -> Result<ReconcilerHandle, Error> {
    let (events, inbox) = mpsc::channel();
    let (attempts, stamp) = (store.attempts(), state.stamp);
    let activity = broadcast::Sender::new(64);
    let records = attempts.records()?;
    let mut chores = JoinSet::new();
    if site.gate.isolation.enforces(Control::Devices) {
        chores.spawn(login_socket::serve(login_socket::listen(&store.logins())?, events.clone()));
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
