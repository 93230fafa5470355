//! Hands each change to the watches that it matches, so that the others are not even woken.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_ledger::Allocation;
use tokio::sync::mpsc;

use crate::query::Filter;
use crate::storage::{Events, Replica};

/// A watch that falls further behind loses its subscription, and reads on from the store.
const MAX_QUEUED_CHANGES: usize = 2048;

pub type Change = (u64, Arc<Allocation>);

#[derive(Default)]
pub struct Subscriptions(Mutex<Subscribers>);

#[derive(Default)]
struct Subscribers {
    revision: u64,
    all: Vec<(Arc<Filter>, mpsc::Sender<Change>)>,
}

impl Subscriptions {
    fn subscribers(&self) -> MutexGuard<'_, Subscribers> {
        self.0.lock().expect("no panic under this lock")
    }

    /// Returns a revision, and a channel that gets every match after that revision until it closes.
    pub fn add(&self, filter: Arc<Filter>) -> (u64, mpsc::Receiver<Change>) {
        let ((sender, changes), mut subscribers) = (mpsc::channel(MAX_QUEUED_CHANGES), self.subscribers());
        // On an idle cluster nothing else removes the subscribers that have left, so do it before the list grows.
        if subscribers.all.len() == subscribers.all.capacity() {
            subscribers.all.retain(|(_, sender)| !sender.is_closed());
        }
        subscribers.all.push((filter, sender));
        (subscribers.revision, changes)
    }

    /// The revision up to which this subscriber has taken all its matches, if it has no more to take.
    pub fn caught_up_to(&self, changes: &mpsc::Receiver<Change>) -> Option<u64> {
        let subscribers = self.subscribers();
        (changes.is_empty() && !changes.is_closed()).then_some(subscribers.revision)
    }

    pub async fn keep_feeding(&self, replica: &Replica) -> Infallible {
        let mut events = replica.events();
        self.feed(Events { after: *replica.revisions().borrow(), allocations: Arc::default() });
        loop {
            // If some events were missed, `feed` sees the gap in the revisions.
            if let Ok(events) = events.recv().await {
                self.feed(events);
            }
        }
    }

    fn feed(&self, Events { after, allocations }: Events) {
        let mut subscribers = self.subscribers();
        let has_gap = std::mem::replace(&mut subscribers.revision, after + allocations.len() as u64) != after;
        subscribers.all.retain(|(filter, sender)| {
            let mut matches = (after + 1..).zip(&*allocations).filter(|(_, allocation)| filter.matches(allocation));
            !has_gap
                && !sender.is_closed()
                && matches.all(|(revision, allocation)| sender.try_send((revision, allocation.clone())).is_ok())
        });
    }
}
