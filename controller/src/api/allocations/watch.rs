//! Watch, which any replica answers. A watch reads on only once its last events have been sent, so it has no queue.

use std::sync::Arc;
use std::time::Duration;

use berth_ledger::Allocation;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::api::auth::caller::Caller;
use crate::api::auth::{Allowance, UNCOUNTED_BYTES};
use crate::api::service::{Next, Service, Subscription, Subscriptions, Topics};
use crate::query::{Filter, ReadError, Reader, SEARCHES_PER_PAGE};
use crate::state::Tables;

/// One read looks at about this many changes, and describes about this many bytes of them.
const CHANGES_PER_READ: u64 = 2048;
const BYTES_PER_READ: usize = 24 << 10;
/// A watch whose filter needs more topics than this is woken by every change.
const MAX_TOPICS: usize = 16;
/// A watch that has had no match for this long is told the cluster's revision, so that it can resume from there.
const BOOKMARK_AFTER: Duration = Duration::from_secs(1);

pub type WatchEvents = BoxStream<'static, Result<v1::WatchEvent, Status>>;

struct Subject {
    filter: Filter,
    topics: Topics,
}

struct Watch {
    service: Service,
    allowance: Arc<Allowance>,
    subject: Arc<Subject>,
    /// The last revision looked at, and the last one sent.
    after: u64,
    sent: u64,
    /// Set while it is up to date.
    subscription: Option<Subscription>,
}

/// What one read has found so far.
struct Page {
    events: Vec<v1::WatchEvent>,
    after: u64,
    bytes_left: usize,
    subscription: Option<Subscription>,
}

impl Service {
    pub async fn start_watch(&self, caller: Caller, request: v1::WatchRequest) -> Result<WatchEvents, Status> {
        // The caller may name a revision that it saw on another replica, and this one must not be behind that.
        self.controller.catch_up().await?;
        let v1::WatchRequest { after: resumed, filter } = request;
        let start = self.read(move |reader| {
            let after = resumed.unwrap_or(reader.state.revision());
            check_kept(reader, after)?;
            Ok((Filter::new(filter.unwrap_or_default(), reader.ledger())?, after))
        });
        let (filter, after) = start.await?;
        let subject = Arc::new(Subject { topics: filter.topics(MAX_TOPICS), filter });
        let (service, allowance) = (self.clone(), self.allowances.of(caller.user.as_str()));
        let watch = Watch { service, allowance, subject, after, sent: after, subscription: None };
        let pages = stream::try_unfold(watch, |mut watch| async move {
            // This makes tonic send what it has encoded, and it then asks for no more until that has gone.
            tokio::task::yield_now().await;
            Ok::<_, Status>(Some((stream::iter(watch.next_events().await?).map(Ok), watch)))
        });
        Ok(stream::iter(resumed.is_none().then(|| Ok(bookmark(after)))).chain(pages.try_flatten()).boxed())
    }
}

fn bookmark(revision: u64) -> v1::WatchEvent {
    v1::WatchEvent { revision, allocation: None }
}

fn check_kept<T>(reader: &Reader<T>, after: u64) -> Result<(), Status> {
    if reader.state.can_resume_from(after) {
        return Ok(());
    }
    Err(Reason::RevisionGone.status(format!(
        "cannot resume from revision {after}, with the cluster at {}; list again, and watch from the list's revision",
        reader.state.revision()
    )))
}

impl Watch {
    /// Waits for at least one event.
    async fn next_events(&mut self) -> Result<Vec<v1::WatchEvent>, Status> {
        let mut bookmark_at = Instant::now() + BOOKMARK_AFTER;
        loop {
            let mut events = match self.subscription.take() {
                Some(subscription) => self.wait(subscription, bookmark_at).await.map(|()| Vec::new())?,
                None => self.read().await?,
            };
            if events.is_empty() && bookmark_at <= Instant::now() {
                events.extend((self.after > self.sent).then(|| bookmark(self.after)));
                bookmark_at = Instant::now() + BOOKMARK_AFTER;
            }
            if let Some(last) = events.last() {
                self.sent = last.revision;
                return Ok(events);
            }
        }
    }

    async fn wait(&mut self, mut subscription: Subscription, deadline: Instant) -> Result<(), Status> {
        let controller = &self.service.controller;
        let mut in_touch = controller.in_touch.subscribe();
        let passed = tokio::select! {
            biased;
            passed = subscription.woken() => passed,
            () = async { drop(in_touch.wait_for(|&in_touch| !in_touch).await) } => return Err(controller.no_leader()),
            () = sleep_until(deadline) => self.subscription.insert(subscription).passed(),
        };
        self.after = self.after.max(passed.unwrap_or(0));
        Ok(())
    }

    async fn read(&mut self) -> Result<Vec<v1::WatchEvent>, Status> {
        let (subject, subscriptions) = (self.subject.clone(), self.service.subscriptions.clone());
        let (allowance, after) = (self.allowance.clone(), self.after);
        let page = self.service.read_on(Some(allowance.watch_readers.clone()), move |reader| {
            // Once its user's buffers fill up, a watch sends too little at a time to add to them.
            let bytes_left = if allowance.has_buffers_to_spare() { BYTES_PER_READ } else { UNCOUNTED_BYTES / 2 };
            let mut page = Page { events: Vec::new(), after, bytes_left, subscription: None };
            page.fill(reader, &subject, &subscriptions).map(|()| page)
        });
        let page = page.await?;
        (self.after, self.subscription) = (page.after, page.subscription);
        Ok(page.events)
    }
}

impl Page {
    fn fill<T: Tables>(
        &mut self,
        reader: &Reader<T>,
        Subject { filter, topics }: &Subject,
        subscriptions: &Arc<Subscriptions>,
    ) -> Result<(), ReadError> {
        let last = self.after + CHANGES_PER_READ;
        while self.after < last {
            match subscriptions.next(self.after, topics) {
                Next::Awaited(subscription) => {
                    self.subscription = Some(subscription);
                    break;
                }
                Next::Recent(events) => {
                    let unseen = &events.allocations[(self.after - events.after) as usize..];
                    if !unseen.iter().all(|allocation| self.add(reader, filter, allocation)) {
                        break;
                    }
                }
                // It may have read past its snapshot, among recent changes that have since been dropped.
                Next::Stored if self.after >= reader.state.revision() => break,
                Next::Stored => {
                    check_kept(reader, self.after)?;
                    for allocation in reader.tables.events_after(self.after).take(CHANGES_PER_READ as usize) {
                        if !self.add(reader, filter, &allocation?) {
                            break;
                        }
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes the next change, or returns false if that must wait for the next read.
    fn add<T>(&mut self, reader: &Reader<T>, filter: &Filter, allocation: &Allocation) -> bool {
        let revision = self.after + 1;
        if filter.matches(allocation) {
            if self.bytes_left == 0 || reader.searches() >= SEARCHES_PER_PAGE || revision > reader.state.revision() {
                return false;
            }
            let event =
                self.events.push_mut(v1::WatchEvent { revision, allocation: Some(reader.describe(allocation)) });
            self.bytes_left = self.bytes_left.saturating_sub(event.encoded_len());
        }
        self.after = revision;
        true
    }
}
