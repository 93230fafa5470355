//! Makes every NVML call on one thread. A failing GPU can block a call for ever, and then only that thread is lost.

use std::collections::BTreeMap;
use std::iter;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};

use crate::Error;
use crate::os::threads;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_CALLS: usize = 1024;

/// It returns false if the library has failed as a whole, and must be loaded again.
type Call = Box<dyn FnOnce(Result<&mut Library<'_>, DriverError>) -> bool + Send>;

/// The loaded library.
pub struct Library<'a> {
    pub nvml: &'a Nvml,
    /// One for each GPU, by UUID, since a failed registration frees the whole set.
    pub event_sets: BTreeMap<String, EventSet<'a>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// There is no library in the usual places, as on any machine without NVIDIA's driver.
    #[error("cannot load NVML: {0}")]
    NotInstalled(String),
    #[error("cannot load NVML: {0}")]
    Unloadable(String),
    #[error("NVML failed: {0}")]
    Failed(NvmlError),
    #[error("NVML did not answer within {0:?}")]
    Stuck(Duration),
}

#[derive(Clone)]
pub struct NvmlThread {
    calls: SyncSender<Call>,
    pub timeout: Duration,
    /// A call has timed out after the full time, and the thread has taken no other since. Callers then do not wait at
    /// all.
    is_stuck: Arc<AtomicBool>,
}

impl NvmlThread {
    /// The library is loaded on first use, and again after it has failed as a whole.
    pub fn start(library: Option<&Path>) -> Result<Self, Error> {
        let (calls, queue) = mpsc::sync_channel::<Call>(MAX_QUEUED_CALLS);
        let library = library.map(Path::to_owned);
        threads::spawn("nvml", move || serve(library.as_deref(), &queue))?;
        Ok(Self { calls, timeout: CALL_TIMEOUT, is_stuck: Arc::default() })
    }

    /// Runs `work` on the thread, and waits for `self.timeout` at most.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Library<'_>) -> Result<T, NvmlError> + Send + 'static,
    ) -> Result<T, DriverError> {
        let (reply, answer) = mpsc::channel();
        let timeout = if self.is_stuck.load(Relaxed) { Duration::ZERO } else { self.timeout };
        let expiry = Instant::now() + timeout;
        let is_stuck = self.is_stuck.clone();
        let call = move |library: Result<&mut Library<'_>, DriverError>| {
            is_stuck.store(false, Relaxed);
            // Nobody waits for the answer any more.
            if Instant::now() >= expiry {
                return true;
            }
            let outcome = library.and_then(|library| work(library).map_err(DriverError::Failed));
            let library_works = outcome.is_ok();
            let _ = reply.send(outcome);
            library_works
        };
        if self.calls.try_send(Box::new(call)).is_ok()
            && let Ok(outcome) = answer.recv_timeout(timeout)
        {
            return outcome;
        }
        self.is_stuck.fetch_or(timeout >= CALL_TIMEOUT, Relaxed);
        Err(DriverError::Stuck(self.timeout))
    }
}

fn serve(path: Option<&Path>, queue: &Receiver<Call>) {
    for first in queue {
        match load(path) {
            Err(error) => _ = first(Err(error)),
            Ok(nvml) => {
                let mut library = Library { nvml: &nvml, event_sets: BTreeMap::new() };
                for call in iter::once(first).chain(queue) {
                    if !call(Ok(&mut library)) {
                        break;
                    }
                }
            }
        }
    }
}

fn load(path: Option<&Path>) -> Result<Nvml, DriverError> {
    let loaded = match path {
        Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
        None => Nvml::init(),
    };
    loaded.map_err(|error| match error {
        NvmlError::LibloadingError(error) => {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            if path.is_some() { DriverError::Unloadable(cause) } else { DriverError::NotInstalled(cause) }
        }
        other => DriverError::Failed(other),
    })
}

/// Turns "not supported" by this GPU or this driver into `None`.
pub fn optional<T>(fact: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match fact {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => Ok(None),
        other => other.map(Some),
    }
}
