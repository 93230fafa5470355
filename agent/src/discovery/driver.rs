//! NVML, behind one thread. A sick GPU can block a caller for good, and then only that thread is lost.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::Error;

const DEADLINE: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 1024;

type Question = Box<dyn FnOnce(&mut Library) + Send>;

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
pub struct Driver {
    questions: SyncSender<Question>,
    pub deadline: Duration,
}

impl Driver {
    /// The library is loaded on first use, and again after it has failed as a whole.
    pub fn start(library: Option<&Path>) -> Result<Self, Error> {
        let (questions, asked) = mpsc::sync_channel::<Question>(MOST_WAITING);
        let mut library = Library { path: library.map(Path::to_owned), loaded: None };
        let answer = move || asked.into_iter().for_each(|question| question(&mut library));
        thread::Builder::new().name("nvml".into()).spawn(answer).map_err(Error::system("start a thread"))?;
        Ok(Self { questions, deadline: DEADLINE })
    }

    /// Blocks until the deadline at most.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Nvml) -> Result<T, NvmlError> + Send + 'static,
    ) -> Result<T, DriverError> {
        let (reply, answer) = mpsc::channel();
        let expiry = Instant::now() + self.deadline;
        let question = move |library: &mut Library| {
            if Instant::now() < expiry {
                let _ = reply.send(library.answer(question));
            }
        };
        let sent = self.questions.try_send(Box::new(question)).ok();
        sent.and_then(|()| answer.recv_timeout(self.deadline).ok()).unwrap_or(Err(DriverError::Stuck(self.deadline)))
    }
}

struct Library {
    path: Option<PathBuf>,
    loaded: Option<Nvml>,
}

impl Library {
    fn answer<T>(&mut self, question: impl FnOnce(&Nvml) -> Result<T, NvmlError>) -> Result<T, DriverError> {
        let nvml = self.loaded.take().map_or_else(|| self.load(), Ok)?;
        let answer = question(&nvml).map_err(DriverError::Failed)?;
        self.loaded = Some(nvml);
        Ok(answer)
    }

    fn load(&self) -> Result<Nvml, DriverError> {
        let loaded = match &self.path {
            Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
            None => Nvml::init(),
        };
        loaded.map_err(|error| match error {
            NvmlError::LibloadingError(error) => {
                let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
                if self.path.is_some() { DriverError::Unloadable(cause) } else { DriverError::NotInstalled(cause) }
            }
            other => DriverError::Failed(other),
        })
    }
}
