//! Keeps the latest state of one allocation until it has ended.

use std::time::Duration;

use berth_client::{CallError, Client};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tokio::sync::watch;
use tonic::Status;

use super::retry::retry_until_answered;
use super::watch::ResumingWatch;
use crate::allocation::{has_ended, is_waiting, status_sentence};
use crate::connection::calls;
use crate::failure::{Failure, Result};
use crate::terminal;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

type Latest = Result<v1::Allocation, Status>;

#[derive(Clone)]
pub struct Tracker(watch::Receiver<Latest>);

impl Tracker {
    pub fn start(client: &Client, known: v1::Allocation) -> Self {
        let id = known.id;
        let ended = has_ended(&known);
        let (latest, receiver) = watch::channel(Ok(known));
        let client = client.clone();
        if !ended {
            tokio::spawn(async move {
                if let Err(status) = keep_current(&client, id, &latest).await {
                    latest.send_modify(|latest| *latest = Err(status));
                }
            });
        }
        Self(receiver)
    }

    pub fn latest(&self) -> Option<v1::Allocation> {
        self.0.borrow().clone().ok()
    }

    /// Waits until `reached` is true. It also returns once the allocation has ended, since nothing changes after that.
    pub async fn until(&self, reached: impl Fn(&v1::Allocation) -> bool) -> Result<v1::Allocation> {
        self.until_with(reached, |_| ()).await
    }

    /// Waits for the start. Meanwhile it prints what the allocation is waiting for, each time that changes.
    pub async fn until_started(&self) -> Result<v1::Allocation> {
        let mut last_note = None;
        let started = self
            .until_with(|allocation| !is_waiting(allocation), |allocation| note_if_changed(allocation, &mut last_note))
            .await?;
        if last_note.is_some() && !has_ended(&started) {
            terminal::note(status_sentence(&started));
        }
        Ok(started)
    }

    /// Waits for the end. Meanwhile it prints the allocation's state, each time that changes.
    pub async fn until_ended(&self) -> Result<v1::Allocation> {
        let mut last_note = None;
        self.until_with(has_ended, |allocation| note_if_changed(allocation, &mut last_note)).await
    }

    async fn until_with(
        &self,
        reached: impl Fn(&v1::Allocation) -> bool,
        mut meanwhile: impl FnMut(&v1::Allocation),
    ) -> Result<v1::Allocation> {
        let mut latest = self.0.clone();
        loop {
            let allocation = latest.borrow_and_update().clone().map_err(CallError::Refused)?;
            if reached(&allocation) || has_ended(&allocation) {
                return Ok(allocation);
            }
            meanwhile(&allocation);
            latest.changed().await.map_err(|_| Failure::failed("lost track of the allocation"))?;
        }
    }
}

/// Gives nodes a moment to confirm a release, so that the user's next command usually finds the devices free.
pub async fn wait_briefly_for_release(client: &Client, stopped: &mut [v1::Allocation]) {
    let each = async {
        for allocation in stopped.iter_mut().filter(|allocation| allocation.state() == v1::State::Releasing) {
            let tracker = Tracker::start(client, allocation.clone());
            if let Ok(later) = tracker.until(|later| later.state() != v1::State::Releasing).await {
                *allocation = later;
            }
        }
    };
    tokio::time::timeout(RELEASE_TIMEOUT, each).await.ok();
}

fn note_if_changed(allocation: &v1::Allocation, last_note: &mut Option<String>) {
    let sentence = status_sentence(allocation);
    // Releasing usually lasts only a moment, so it is mentioned only if it is the first state that is seen.
    let is_transient = last_note.is_some() && allocation.state() == v1::State::Releasing;
    if !is_transient && last_note.as_ref() != Some(&sentence) {
        terminal::note(last_note.insert(sentence));
    }
}

async fn keep_current(client: &Client, id: u64, latest: &watch::Sender<Latest>) -> Result<(), Status> {
    let filter = v1::Filter { ids: vec![id], ..Default::default() };
    // Publishes the allocation. Returns true if tracking can stop, because it has ended or nobody is listening.
    let publish = |allocation: v1::Allocation| {
        let is_over = has_ended(&allocation);
        let has_no_listener = latest.send(Ok(allocation)).is_err();
        is_over || has_no_listener
    };
    loop {
        let (allocation, revision) = look_up(client, &filter).await?;
        let mut changes = ResumingWatch::new(client, filter.clone(), Some(revision));
        let mut done = publish(allocation);
        while !done {
            match changes.next().await {
                Ok(event) => done = event.allocation.is_some_and(publish),
                Err(status) if Reason::RevisionGone.matches(&status) => break,
                Err(status) => return Err(status),
            }
        }
        if done {
            return Ok(());
        }
    }
}

/// Returns the allocation, and the revision from which to watch it.
async fn look_up(client: &Client, filter: &v1::Filter) -> Result<(v1::Allocation, u64), Status> {
    let request = v1::ListRequest { filter: Some(filter.clone()), ..Default::default() };
    let mut found = retry_until_answered("the cluster", || calls::list(client, request.clone())).await?;
    let allocation = found.allocations.pop().ok_or_else(|| Reason::NotFound.status("the cluster has forgotten it"))?;
    Ok((allocation, found.revision))
}
