//! Group commit: one thread syncs, and each sync covers every write that was waiting when it began.

use std::io;
use std::sync::{Arc, mpsc};

use super::store::Store;

type Waiter = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(super) struct Syncer(mpsc::Sender<Waiter>);

impl Syncer {
    /// The thread ends when the last clone is dropped.
    pub fn spawn(store: Arc<Store>) -> Self {
        let (sender, waiters) = mpsc::channel::<Waiter>();
        std::thread::spawn(move || {
            // After a failed sync the kernel may have dropped the pages, so a later success would prove nothing.
            let mut failure = None;
            while let Ok(first) = waiters.recv() {
                let group: Vec<_> = std::iter::once(first).chain(waiters.try_iter()).collect();
                failure = failure.or_else(|| store.sync().err());
                for waiter in group {
                    waiter(failure.as_ref().map_or(Ok(()), |error| Err(io::Error::other(error.to_string()))));
                }
            }
        });
        Self(sender)
    }

    /// Calls `waiter` once all that has been written so far is on disk.
    pub fn after_sync(&self, waiter: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        self.0.send(Box::new(waiter)).map_err(|_| io::Error::other("the thread that syncs has stopped"))
    }

    pub async fn sync(&self) -> io::Result<()> {
        let (done, result) = tokio::sync::oneshot::channel();
        self.after_sync(|result| drop(done.send(result)))?;
        result.await.map_err(io::Error::other)?
    }
}
