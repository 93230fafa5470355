//! Tells the site when a booking starts, moves or ends.
//!
//! The leader reads the committed changes from the store, so no decision waits for a notice. It commits how far it has
//! come, and the next leader goes on from there.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use berth_proto::v1;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::group::Controller;
use crate::leader::runtime::{Leadership, Leaderships};
use crate::query::Reader;
use crate::state::notifications;
use crate::storage::types::Proposal;

pub use crate::state::notifications::NoticeEvent;

const CHANGES_PER_READ: usize = 256;
/// How often progress is committed. After a failover, the notices of this last interval are delivered again.
const RECORD_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Notice {
    pub event: NoticeEvent,
    /// As in `Allocations.Watch`. A notice that is delivered twice has the same revision both times.
    pub revision: u64,
    pub allocation: v1::Allocation,
}

/// Called for one notice at a time, in order. The error is for the log.
pub type NoticeHandler =
    Box<dyn Fn(Notice) -> BoxFuture<'static, Result<(), Box<dyn Error + Send + Sync>>> + Send + Sync>;

/// Takes its starting point before it returns, so call it before this controller can lead.
pub fn follow(
    controller: Arc<Controller>,
    mut leaderships: Leaderships,
    deliver: Option<NoticeHandler>,
) -> impl Future<Output = ()> {
    let revisions = controller.replica.revisions();
    // The first leader with a notification command starts here, since it owes no notice for what happened before it
    // led.
    let mut before_leading = *revisions.borrow();
    async move {
        loop {
            let revision = *revisions.borrow();
            let Some(leadership) = leaderships.borrow_and_update().clone() else {
                before_leading = revision;
                let _ = timeout(RECORD_INTERVAL, leaderships.changed()).await;
                continue;
            };
            if let Err(status) = deliver_while_leading(&controller, &leadership, deliver.as_ref(), before_leading).await
            {
                tracing::warn!("cannot read the changes to give notice of: {}", status.message());
                sleep(RETRY_DELAY).await;
            } else {
                sleep(RECORD_INTERVAL).await;
            }
        }
    }
}

/// Returns when the leadership has ended, and any delivery that was under way has finished.
async fn deliver_while_leading(
    controller: &Controller,
    leadership: &Leadership,
    deliver: Option<&NoticeHandler>,
    before_leading: u64,
) -> Result<(), Status> {
    let start =
        controller.read(|it, tables| Ok((notifications::delivered_up_to(tables)?, it.state.forgotten_revision())));
    let (stored, forgotten) = start.await?;
    let given = AtomicU64::new(stored.unwrap_or(before_leading.max(forgotten)));
    let work = async {
        match deliver {
            Some(deliver) => keep_delivering(controller, leadership, deliver, &given).await,
            None => leadership.ended().map(Ok).await,
        }
    };
    // With no notification command, no progress is stored. A command that is set up months later is then not told of
    // those months.
    let latest = || deliver.map(|_| given.load(Ordering::Relaxed));
    tokio::select! {
        result = work => result,
        never = keep_recording(controller, leadership, stored, latest) => match never {},
    }
}

async fn keep_recording(
    controller: &Controller,
    leadership: &Leadership,
    mut stored: Option<u64>,
    latest: impl Fn() -> Option<u64>,
) -> Infallible {
    while leadership.ended().now_or_never().is_none() {
        let latest = latest();
        if latest != stored
            && controller.raft.client_write(Proposal(notifications::proposal(latest).into())).await.is_ok()
        {
            stored = latest;
        }
        sleep(RECORD_INTERVAL).await;
    }
    std::future::pending().await
}

async fn keep_delivering(
    controller: &Controller,
    leadership: &Leadership,
    deliver: &NoticeHandler,
    given: &AtomicU64,
) -> Result<(), Status> {
    let mut revisions = controller.replica.revisions();
    loop {
        let after = given.load(Ordering::Relaxed);
        tokio::select! {
            biased;
            () = leadership.ended() => return Ok(()),
            _ = revisions.wait_for(|&revision| revision > after).map(drop) => {}
        }
        let next = controller.read(move |committed, tables| {
            let kept_after = after.max(committed.state.forgotten_revision());
            let changes = notifications::after(tables, kept_after).take(CHANGES_PER_READ);
            Ok((kept_after, changes.collect::<io::Result<Vec<_>>>()?))
        });
        let (kept_after, changes) = next.await?;
        if kept_after > after {
            tracing::warn!("the notification command fell so far behind that {} changes are gone", kept_after - after);
        }
        given.store(kept_after, Ordering::Relaxed);
        for (revision, change) in (kept_after + 1..).zip(changes) {
            if let Some((event, allocation)) = change {
                if leadership.ended().now_or_never().is_some() {
                    return Ok(());
                }
                let id = allocation.id;
                let replica = controller.replica.clone();
                let allocation = controller
                    .read(move |it, tables| Ok(Reader::new(&it.state, tables, &replica.openings).describe(&allocation)))
                    .await?;
                if let Err(cause) = deliver(Notice { event, revision, allocation }).await {
                    tracing::warn!("no notice was given that allocation {id} {}: {cause}", event.word());
                }
            }
            given.store(revision, Ordering::Relaxed);
        }
    }
}
