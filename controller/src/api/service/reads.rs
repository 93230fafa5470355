//! Runs a call's reads on a snapshot, on the few threads that its caller may use.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tonic::Status;

use super::shared::Service;
use crate::api::auth::Allowance;
use crate::group::blocking;
use crate::query::{ReadError, Reader};
use crate::storage::TablesView;

const OPENINGS_KEPT_FOR: Duration = Duration::from_secs(300);

impl Service {
    /// A stale read is served without a quorum, but only by a member of the group.
    pub async fn catch_up_unless(&self, stale: bool) -> Result<(), Status> {
        match (stale, self.controller.address_of(self.controller.id)) {
            (true, Some(_)) if !self.controller.is_removed() => Ok(()),
            _ => self.controller.catch_up().await,
        }
    }

    /// Waits its turn among the reads of the user whose call this is.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader<TablesView>) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Status> {
        self.read_on(Allowance::of_caller().map(|allowance| allowance.readers.clone()), read).await
    }

    /// The snapshot is taken only once one of `threads` is free, so a read that waits keeps no old state alive.
    pub async fn read_on<T: Send + 'static>(
        &self,
        threads: Option<Arc<Semaphore>>,
        read: impl FnOnce(&Reader<TablesView>) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Status> {
        let permit = match threads {
            Some(threads) => Some(threads.acquire_owned().await.expect("it is never closed")),
            None => None,
        };
        let replica = self.controller.replica.clone();
        // The thread has the permit, since it runs on if the caller leaves.
        let answer = blocking(move || {
            let _permit = permit;
            replica.read(|committed, tables| match read(&Reader::new(&committed.state, tables, &replica.openings)) {
                Ok(answer) => Ok(Ok(answer)),
                Err(ReadError::Refused(status)) => Ok(Err(status)),
                Err(ReadError::Store(error)) => Err(error),
            })
        });
        answer.await?
    }

    pub async fn keep_dropping_unused_openings(&self) -> Infallible {
        loop {
            tokio::time::sleep(OPENINGS_KEPT_FOR).await;
            let replica = self.controller.replica.clone();
            tokio::task::spawn_blocking(move || replica.openings.drop_if_unused());
        }
    }
}
