//! NVML, behind one thread. A sick GPU can block a caller for good, and then only that thread is lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{iter, thread};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};

use crate::Error;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_CALLS: usize = 1024;

/// Returns false if the library has failed as a whole.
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
    /// A question has passed the full deadline, and the thread has taken no other since.
    is_stuck: Arc<AtomicBool>,
}

impl NvmlThread {
    /// The library is loaded on first use, and again after it has failed as a whole.
    pub fn start(library: Option<&Path>) -> Result<Self, Error> {
        let (questions, asked) = mpsc::sync_channel::<Call>(MAX_QUEUED_CALLS);
        let library = library.map(Path::to_owned);
        let answer = move || serve(library.as_deref(), &asked);
        thread::Builder::new().name("nvml".into()).spawn(answer).map_err(Error::system("start a thread"))?;
        Ok(Self { calls: questions, timeout: CALL_TIMEOUT, is_stuck: Arc::default() })
    }

    /// Blocks until the deadline at most.
    pub fn call<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Library<'_>) -> Result<T, NvmlError> + Send + 'static,
    ) -> Result<T, DriverError> {
        let (reply, answer) = mpsc::channel();
        let patience = if self.is_stuck.load(Relaxed) { Duration::ZERO } else { self.timeout };
        let (expiry, is_stuck) = (Instant::now() + patience, self.is_stuck.clone());
        let question = move |library: Result<&mut Library<'_>, DriverError>| {
            is_stuck.store(false, Relaxed);
            if Instant::now() >= expiry {
                return true;
            }
            let answer = library.and_then(|library| question(library).map_err(DriverError::Failed));
            let works = answer.is_ok();
            let _ = reply.send(answer);
            works
        };
        let sent = self.calls.try_send(Box::new(question)).ok();
        sent.and_then(|()| answer.recv_timeout(patience).ok()).unwrap_or_else(|| {
            self.is_stuck.fetch_or(patience >= CALL_TIMEOUT, Relaxed);
            Err(DriverError::Stuck(self.timeout))
        })
    }
}

fn serve(path: Option<&Path>, asked: &Receiver<Call>) {
    for first in asked {
        match load(path) {
            Err(error) => _ = first(Err(error)),
            Ok(nvml) => {
                let mut library = Library { nvml: &nvml, event_sets: BTreeMap::new() };
                iter::once(first).chain(asked).all(|question| question(Ok(&mut library)));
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

/// A fact that this GPU or this driver does not offer is just absent.
pub fn optional<T>(fact: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match fact {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => Ok(None),
        other => other.map(Some),
    }
}
