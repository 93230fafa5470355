//! Runs the keeper against the real machine, on a thread of its own, so that no sync or search delays a heartbeat.

mod machine;
mod spawn;

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use berth_ledger::NodeSpec;
use berth_proto::{Address, v1};
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;

use crate::gate::Gate;
use crate::keeper::{AttemptKey, GpuFaults, Keeper};
use crate::store::{Attempts, KEPT, State, Store};
use crate::{Error, clock};
use machine::Host;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// How jobs are run here.
pub struct Site {
    pub spec: NodeSpec,
    pub gate: Gate,
    pub allowed_users: Vec<String>,
    pub supervisor: Vec<OsString>,
}

enum Event {
    Orders {
        orders: v1::Orders,
        asked: Duration,
    },
    Controllers(Vec<Address>),
    /// A supervisor or the gate has something to say.
    News,
    Quit,
}

#[derive(Clone, Default, PartialEq)]
pub struct Status {
    pub report: v1::Report,
    pub quarantined: GpuFaults,
}

/// All that it takes to read the output of this node's steps.
#[derive(Clone)]
pub struct View {
    pub attempts: Attempts,
    pub status: watch::Receiver<Status>,
    /// Names each attempt that has new output or a new ending.
    pub activity: broadcast::Sender<AttemptKey>,
}

/// The running keeper. Dropping it ends the keeper, and no job.
pub struct Node {
    pub view: View,
    events: Sender<Event>,
    _chores: JoinSet<()>,
}

impl Node {
    /// `asked` is when the heartbeat that the orders answer was sent.
    pub fn follow(&self, orders: v1::Orders, asked: Duration) {
        let _ = self.events.send(Event::Orders { orders, asked });
    }

    pub fn save_controllers(&self, controllers: Vec<Address>) {
        let _ = self.events.send(Event::Controllers(controllers));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Quit);
    }
}

/// Takes back the attempts of an earlier life, so that even the first report is whole.
pub fn start(store: Store, state: State, site: Site) -> Result<Node, Error> {
    let (events, inbox) = mpsc::channel();
    let (attempts, stamp) = (store.attempts(), state.stamp);
    let activity = broadcast::Sender::new(64);
    let records = attempts.records()?;
    let mut host = Host::new(store, state, site, events.clone(), activity.clone());
    records.iter().filter(|record| record.launched).for_each(|record| host.take_back(record.key()));
    let mut keeper = Keeper::restore(stamp, records, clock::since_boot(), &mut host);
    keeper.advance(clock::since_boot(), &mut host);
    let (publisher, status) = watch::channel(Status { report: keeper.report(), quarantined: GpuFaults::new() });
    let keep = move || keep(keeper, host, &inbox, &publisher);
    thread::Builder::new().name("keeper".into()).spawn(keep).map_err(Error::system("start a thread"))?;
    let mut chores = JoinSet::new();
    chores.spawn(keep_pruning(attempts.clone()));
    Ok(Node { view: View { attempts, status, activity }, events, _chores: chores })
}

fn keep(mut keeper: Keeper, mut host: Host, inbox: &Receiver<Event>, publisher: &watch::Sender<Status>) {
    loop {
        host.reap();
        let rest_until = keeper.advance(clock::since_boot(), &mut host);
        let latest = Status { report: keeper.report(), quarantined: keeper.quarantined() };
        publisher.send_if_modified(|known| {
            log_quarantine(&known.quarantined, &latest.quarantined);
            std::mem::replace(known, latest) != *known
        });
        let first = inbox.recv_timeout(rest_until.saturating_sub(clock::since_boot())).ok();
        for event in first.into_iter().chain(inbox.try_iter()) {
            match event {
                Event::Orders { orders, asked } => keeper.follow(orders, asked, &mut host),
                Event::Controllers(controllers) => host.save_controllers(controllers),
                Event::News => {}
                Event::Quit => return,
            }
        }
    }
}

fn log_quarantine(before: &GpuFaults, now: &GpuFaults) {
    for (gpu, reason) in now.iter().filter(|(gpu, _)| !before.contains_key(*gpu)) {
        tracing::warn!("{gpu} is quarantined: {reason}");
    }
    for gpu in before.keys().filter(|gpu| !now.contains_key(*gpu)) {
        tracing::info!("{gpu} is free again");
    }
}

async fn keep_pruning(attempts: Attempts) {
    loop {
        let attempts = attempts.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || attempts.prune(KEPT, SystemTime::now())).await {
            tracing::warn!("old output is not being removed: {error}");
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}
