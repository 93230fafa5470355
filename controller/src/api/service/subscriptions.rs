//! Keeps the latest changes for the watches to read, and wakes only the watches that a change may concern.
//!
//! A subscription ends when it wakes its watch, and the watch makes another once it has read on. So a watch that is
//! busy or stalled costs a proposal nothing, and has no queue.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::oneshot;

use crate::state::index::Term;
use crate::storage::{Events, Replica};

/// Of changes as they are stored. A watch that falls further behind reads on from the store.
const MAX_RECENT_BYTES: usize = 16 << 20;
const MAX_RECENT_BATCHES: usize = 4096;

/// What a watch waits for: a change that has one of these terms, or with `None` any change.
pub type Topics = Option<Vec<Term>>;

#[derive(Default)]
pub struct Subscriptions(Mutex<Feed>);

#[derive(Default)]
struct Feed {
    revision: u64,
    /// These end at `revision`, and have no gap.
    recent: VecDeque<Events>,
    recent_bytes: usize,
    last_number: u64,
    waiting: HashMap<u64, (Vec<Option<Term>>, oneshot::Sender<u64>)>,
    by_topic: BTreeSet<(Option<Term>, u64)>,
}

/// Where a watch finds the changes after its revision.
pub enum Next {
    /// It may begin before that revision.
    Recent(Events),
    Stored,
    Awaited(Subscription),
}

pub struct Subscription {
    subscriptions: Arc<Subscriptions>,
    number: u64,
    woken: oneshot::Receiver<u64>,
}

impl Subscription {
    /// Returns the revision up to which no change has concerned it, unless some changes were never fed.
    pub async fn woken(&mut self) -> Option<u64> {
        (&mut self.woken).await.ok()
    }

    /// The latest revision, if no change has concerned it yet.
    pub fn passed(&self) -> Option<u64> {
        let feed = self.subscriptions.feed();
        feed.waiting.contains_key(&self.number).then_some(feed.revision)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.subscriptions.feed().remove(self.number);
    }
}

impl Subscriptions {
    fn feed(&self) -> MutexGuard<'_, Feed> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn next(self: &Arc<Self>, after: u64, topics: &Topics) -> Next {
        let mut feed = self.feed();
        feed.last_number += 1;
        if after < feed.revision {
            let position = feed.recent.partition_point(|events| events.after <= after).checked_sub(1);
            return position.map_or(Next::Stored, |position| Next::Recent(feed.recent[position].clone()));
        }
        let (number, (wake, woken)) = (feed.last_number, oneshot::channel());
        let topics = topics.as_ref().map_or(vec![None], |terms| terms.iter().copied().map(Some).collect());
        feed.by_topic.extend(topics.iter().map(|&topic| (topic, number)));
        feed.waiting.insert(number, (topics, wake));
        Next::Awaited(Subscription { subscriptions: self.clone(), number, woken })
    }

    pub async fn keep_feeding(&self, replica: &Replica) -> Infallible {
        let mut events = replica.events();
        self.feed().add(Events { after: *replica.revisions().borrow(), allocations: Arc::default(), bytes: 0 });
        loop {
            // If some events were missed, `add` sees the gap in the revisions.
            if let Ok(events) = events.recv().await {
                self.feed().add(events);
            }
        }
    }
}

impl Feed {
    fn add(&mut self, events: Events) {
        if events.after != self.revision {
            // Dropping the senders wakes every watch.
            *self = Self { last_number: self.last_number, ..Self::default() };
        }
        for (before, allocation) in (events.after..).zip(&*events.allocations) {
            if self.waiting.is_empty() {
                break;
            }
            let terms = Term::all_of(allocation).into_iter().chain([Term::id(allocation.id)]);
            for topic in terms.map(Some).chain([None]) {
                while let Some(&(_, number)) = self.by_topic.range((topic, 0)..=(topic, u64::MAX)).next() {
                    self.remove(number).map(|wake| wake.send(before));
                }
            }
        }
        self.revision = events.after + events.allocations.len() as u64;
        // Until a watch has asked, nobody is there to read them.
        if self.last_number > 0 && !events.allocations.is_empty() {
            while (self.recent_bytes > MAX_RECENT_BYTES || self.recent.len() >= MAX_RECENT_BATCHES)
                && let Some(oldest) = self.recent.pop_front()
            {
                self.recent_bytes -= oldest.bytes;
            }
            self.recent_bytes += events.bytes;
            self.recent.push_back(events);
        }
    }

    fn remove(&mut self, number: u64) -> Option<oneshot::Sender<u64>> {
        let (topics, wake) = self.waiting.remove(&number)?;
        for topic in topics {
            self.by_topic.remove(&(topic, number));
        }
        Some(wake)
    }
}

#[cfg(test)]
mod tests {
    use berth_ledger::AllocationId;
    use futures::FutureExt;

    use super::*;
    use crate::tests::{Replica, proposals};

    #[test]
    fn a_change_wakes_only_the_watches_of_its_terms_and_each_only_once() {
        let ledger = Replica::with(&proposals(3)).state.ledger;
        let change = |after, id| Events { after, allocations: [ledger.live(id).unwrap().clone()].into(), bytes: 1 };
        let subscriptions = Arc::new(Subscriptions::default());
        let subscribe = |topics: Topics| match subscriptions.next(0, &topics) {
            Next::Awaited(subscription) => subscription,
            _ => panic!("nothing has happened yet"),
        };
        let topics = [Term::user("ana"), Term::id(AllocationId(2)), Term::user("bo")];
        let [mut by_user, mut by_id, mut idle] = topics.map(|term| subscribe(Some(vec![term])));
        let mut all = subscribe(None);

        (0..3).for_each(|after| subscriptions.feed().add(change(after, AllocationId(after + 1))));
        let woken = [&mut all, &mut by_user, &mut by_id, &mut idle].map(|it| it.woken().now_or_never());
        assert_eq!(woken, [Some(Some(0)), Some(Some(0)), Some(Some(1)), None]);
        assert_eq!((by_id.passed(), idle.passed()), (None, Some(3)));
        assert_eq!(subscriptions.feed().by_topic.len(), 1);
        assert!(matches!(subscriptions.next(1, &None), Next::Recent(Events { after: 1, .. })));

        subscriptions.feed().add(change(9, AllocationId(1)));
        assert_eq!(idle.woken().now_or_never(), Some(None));
        assert!(matches!(subscriptions.next(3, &None), Next::Stored));
    }
}
