//! Tells the site when a booking starts, moves or ends.
//!
//! Every replica reads the committed changes, so no decision waits for a notice. Only the leader delivers. The others
//! keep each notice until they hear that it has, and so can carry on after a failover.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_ledger::{Allocation, AllocationId, Phase, Time};
use berth_proto::v1;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

use crate::controller::Controller;
use crate::service::describe;
use crate::state::{State, Tables};

/// Past this many, the oldest are dropped.
const MOST_WAITING: usize = 10_000;
const CHANGES_AT_A_TIME: usize = 256;
/// How soon a new leader takes up the notices that it kept.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Notice {
    pub event: Event,
    /// As in `Allocations.Watch`. A notice that is repeated has the same.
    pub revision: u64,
    pub allocation: v1::Allocation,
}

/// Called for one notice at a time, in order. The error is for the log.
pub type Deliver = Box<dyn Fn(Notice) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Started,
    /// Its booked start changed, or it lost its window.
    Moved,
    /// An attempt is over, and it will run again.
    Requeued,
    Ended,
}

impl Event {
    pub fn word(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Moved => "moved",
            Self::Requeued => "requeued",
            Self::Ended => "ended",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    BookedFor(Time),
    Attempt(u32),
}

impl Holding {
    fn of(allocation: &Allocation) -> Option<Self> {
        match &allocation.phase {
            Phase::Booked(placement) => Some(Self::BookedFor(placement.window.start)),
            Phase::Running(_) | Phase::Releasing(..) => Some(Self::Attempt(allocation.attempt)),
            Phase::Queued | Phase::Ended { .. } => None,
        }
    }
}

/// A change has only the allocation as it became, so this remembers what each was.
struct Holdings(BTreeMap<AllocationId, Holding>);

impl Holdings {
    fn of(state: &State) -> Self {
        let live = state.ledger.allocations_from(AllocationId(0));
        Self(live.filter_map(|allocation| Some((allocation.id, Holding::of(allocation)?))).collect())
    }

    fn note(&mut self, allocation: &Allocation) -> Option<Event> {
        let (before, after) = (self.0.remove(&allocation.id), Holding::of(allocation));
        self.0.extend(after.map(|holding| (allocation.id, holding)));
        match (before, after) {
            _ if !allocation.is_live() => Some(Event::Ended),
            _ if before == after => None,
            (_, Some(Holding::Attempt(_))) => Some(Event::Started),
            (Some(Holding::Attempt(_)), _) => Some(Event::Requeued),
            (Some(Holding::BookedFor(_)), _) => Some(Event::Moved),
            (None, _) => None,
        }
    }
}

enum Changes {
    Next(Vec<Allocation>),
    /// Those that follow are no longer kept: a restore, or a long absence.
    AfreshFrom(u64, Holdings),
}

#[derive(Default)]
struct Backlog {
    waiting: Mutex<VecDeque<(u64, Event, Allocation)>>,
    grown: Notify,
}

/// Takes its starting point before it returns, so call it before this controller can lead.
pub async fn follow(controller: Arc<Controller>, deliver: Deliver) -> io::Result<impl Future<Output = ()>> {
    let start = controller.read(|committed, _| Ok((committed.state.revision(), Holdings::of(&committed.state))));
    let (revision, holdings) = start.await.map_err(io::Error::other)?;
    Ok(async move {
        let backlog = Backlog::default();
        tokio::join!(
            backlog.keep_filling(&controller, revision, holdings),
            backlog.keep_emptying(&controller, deliver)
        );
    })
}

impl Backlog {
    async fn keep_filling(&self, controller: &Controller, mut after: u64, mut holdings: Holdings) {
        let mut revisions = controller.replica.revisions();
        while revisions.wait_for(|&revision| revision > after).await.is_ok() {
            let changes = controller.read(move |committed, tables| match &committed.state {
                state if !state.can_resume_from(after) => {
                    Ok(Changes::AfreshFrom(state.revision(), Holdings::of(state)))
                }
                _ => tables.events_after(after).take(CHANGES_AT_A_TIME).collect::<io::Result<_>>().map(Changes::Next),
            });
            match changes.await {
                Ok(Changes::AfreshFrom(revision, now)) => (after, holdings) = (revision, now),
                Ok(Changes::Next(changes)) => {
                    let mut waiting = self.waiting.lock().await;
                    for allocation in changes {
                        after += 1;
                        waiting.extend(holdings.note(&allocation).map(|event| (after, event, allocation)));
                    }
                    let dropped = waiting.len().saturating_sub(MOST_WAITING);
                    waiting.drain(..dropped);
                    if dropped > 0 && controller.leads_a_majority() {
                        tracing::warn!("the notification command is {MOST_WAITING} events behind; dropped {dropped}");
                    }
                    self.grown.notify_one();
                }
                Err(status) => {
                    tracing::warn!("cannot read the changes to give notice of: {}", status.message());
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn keep_emptying(&self, controller: &Controller, deliver: Deliver) {
        loop {
            let Some((revision, event, allocation)) = self.next_to_deliver(controller).await else {
                let _ = timeout(LOOK_EVERY, self.grown.notified()).await;
                continue;
            };
            let id = allocation.id;
            let delivered = match controller.read(move |it, _| Ok(describe(&it.state.ledger, &allocation))).await {
                Ok(allocation) => deliver(Notice { event, revision, allocation }).await,
                Err(status) => Err(status.message().to_owned()),
            };
            if let Err(cause) = delivered {
                tracing::warn!("no notice was given that allocation {id} {}: {cause}", event.word());
            }
            controller.notified.fetch_max(revision, Ordering::Relaxed);
        }
    }

    async fn next_to_deliver(&self, controller: &Controller) -> Option<(u64, Event, Allocation)> {
        let mut waiting = self.waiting.lock().await;
        let notified = controller.notified.load(Ordering::Relaxed);
        let done = waiting.partition_point(|(revision, ..)| *revision <= notified);
        waiting.drain(..done);
        let leads = controller.leadership.borrow().is_some() && controller.leads_a_majority();
        if leads { waiting.pop_front() } else { None }
    }
}
