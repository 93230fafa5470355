//! Watch, which any replica answers: from the store while it is behind, and from a subscription once it is not.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::refusal::Reason;
use berth_proto::v1;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Status;

use crate::api::service::{Change, ReplyStream, Service};
use crate::query::{Filter, describe_allocation};
use crate::state::Tables;

const EVENTS_PER_READ: usize = 256;
/// A watch that has had no match for this long is told the cluster's revision, so that it can resume from there.
const BOOKMARK_AFTER: Duration = Duration::from_secs(1);

struct Watch {
    service: Service,
    filter: Arc<Filter>,
    /// The last revision sent.
    after: u64,
    events: mpsc::Sender<Result<v1::WatchEvent, Status>>,
}

impl Service {
    pub async fn start_watch(&self, request: v1::WatchRequest) -> Result<ReplyStream<v1::WatchEvent>, Status> {
        // The caller may name a revision that it saw on another replica, and this one must not be behind that.
        self.controller.catch_up().await?;
        let filter = Arc::new(self.parse_filter(request.filter).await?);
        let (events, stream) = mpsc::channel(EVENTS_PER_READ);
        let after = request.after.unwrap_or(*self.controller.replica.revisions().borrow());
        let mut watch = Watch { service: self.clone(), filter, after, events: events.clone() };
        let first = if request.after.is_some() { watch.read_stored().await? } else { vec![bookmark(after)] };
        let controller = self.controller.clone();
        tokio::spawn(async move {
            let mut in_touch = controller.in_touch.subscribe();
            let ending = tokio::select! {
                biased;
                Err(status) = watch.follow(first) => status,
                () = async { drop(in_touch.wait_for(|&in_touch| !in_touch).await) } => controller.no_leader(),
                () = events.closed() => return,
            };
            let _ = events.send(Err(ending)).await;
        });
        Ok(stream.into())
    }
}

fn bookmark(revision: u64) -> v1::WatchEvent {
    v1::WatchEvent { revision, allocation: None }
}

impl Watch {
    async fn follow(&mut self, first: Vec<v1::WatchEvent>) -> Result<Infallible, Status> {
        self.send(first).await?;
        loop {
            let (from, mut subscription) = self.service.subscriptions.add(self.filter.clone());
            while self.after < from {
                self.send(self.read_stored().await?).await?;
            }
            loop {
                let mut changes = Vec::new();
                let events = match timeout(BOOKMARK_AFTER, subscription.recv_many(&mut changes, EVENTS_PER_READ)).await
                {
                    Ok(0) => break,
                    Ok(_) => self.describe_changes(changes).await?,
                    Err(_) => {
                        let passed = self.service.subscriptions.caught_up_to(&subscription);
                        passed.filter(|&passed| passed > self.after).map(bookmark).into_iter().collect()
                    }
                };
                self.send(events).await?;
            }
        }
    }

    async fn send(&mut self, events: Vec<v1::WatchEvent>) -> Result<(), Status> {
        for event in events {
            self.after = event.revision;
            self.events.send(Ok(event)).await.map_err(|_| Status::cancelled("the watcher has left"))?;
        }
        Ok(())
    }

    async fn describe_changes(&self, mut changes: Vec<Change>) -> Result<Vec<v1::WatchEvent>, Status> {
        changes.retain(|(revision, _)| *revision > self.after);
        let events = self.service.controller.read(move |committed, _| {
            let event = |(revision, allocation): Change| v1::WatchEvent {
                revision,
                allocation: Some(describe_allocation(&committed.state.ledger, &allocation)),
            };
            Ok(changes.into_iter().map(event).collect())
        });
        events.await
    }

    /// The last event has the revision of the last change looked at, whether that matched or not.
    async fn read_stored(&self) -> Result<Vec<v1::WatchEvent>, Status> {
        let (after, filter) = (self.after, self.filter.clone());
        let events = self.service.controller.read(move |committed, tables| {
            let state = &committed.state;
            if !state.can_resume_from(after) {
                return Ok(Err(Reason::RevisionGone.status(format!(
                    "cannot resume from revision {after}, with the cluster at {}; \
                     list again, and watch from the list's revision",
                    state.revision()
                ))));
            }
            let mut events: Vec<v1::WatchEvent> = Vec::new();
            for (revision, allocation) in (after + 1..).zip(tables.events_after(after).take(EVENTS_PER_READ)) {
                let matched = Some(allocation?).filter(|allocation| filter.matches(allocation));
                events.pop_if(|last| last.allocation.is_none());
                events.push(v1::WatchEvent {
                    revision,
                    allocation: matched.map(|matched| describe_allocation(&state.ledger, &matched)),
                });
            }
            Ok(Ok(events))
        });
        events.await?
    }
}
