//! A follower's reads share each call to the leader, so that no number of them crowds out a heartbeat.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::{Notify, oneshot};
use tonic::Status;

use crate::schema::peer::Checksum;

/// The leader's read index, with its digest at that index.
type ReadIndex = Result<Checksum, Status>;

#[derive(Default)]
pub(super) struct ReadIndexBatcher {
    waiters: Mutex<Vec<oneshot::Sender<ReadIndex>>>,
    has_waiters: Notify,
}

impl ReadIndexBatcher {
    fn waiters(&self) -> MutexGuard<'_, Vec<oneshot::Sender<ReadIndex>>> {
        self.waiters.lock().expect("no panic under this lock")
    }

    /// The answer comes from a call that begins after this one, as a linearizable read needs.
    pub fn join_next_batch(&self) -> oneshot::Receiver<ReadIndex> {
        let (waiter, index) = oneshot::channel();
        self.waiters().push(waiter);
        self.has_waiters.notify_one();
        index
    }

    pub async fn next_batch(&self) -> Vec<oneshot::Sender<ReadIndex>> {
        loop {
            self.has_waiters.notified().await;
            let batch = std::mem::take(&mut *self.waiters());
            if !batch.is_empty() {
                return batch;
            }
        }
    }
}
