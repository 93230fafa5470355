//! Locking the data folder, and the state that the agent keeps at its top.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_client::Address;
use berth_daemon::private_folder::{self, OTHERS_TRAVERSE, OWNER_ONLY};
use serde::{Deserialize, Serialize};

use super::attempt_store::AttemptStore;
use super::instance::Instance;
use crate::Error;
use crate::os::files::{self, Durability};
use crate::reconciler::OrdersVersion;

const FORMAT: u32 = 1;
const LOCK: &str = "lock";
const STATE: &str = "state.json";
/// An agent that was killed a moment ago may still hold the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The content of `state.json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct AgentState {
    format: u32,
    /// A random id, which tells this node from another that has the same name.
    pub machine: String,
    /// How many times an agent has started on this folder.
    pub incarnation: u64,
    #[serde(default)]
    pub instance: Instance,
    /// Orders that are older than this must be ignored.
    #[serde(rename = "stamp")]
    pub orders_version: OrdersVersion,
    pub controllers: Vec<Address>,
}

pub struct DataFolder {
    root: PathBuf,
    lock: File,
}

impl DataFolder {
    /// Locks the folder, and begins a new incarnation.
    pub fn open(data: &Path) -> Result<(Self, AgentState), Error> {
        private_folder::create(data, OTHERS_TRAVERSE).map_err(Error::file("make the data folder", data))?;
        let root = fs::canonicalize(data).map_err(Error::file("find", data))?;
        let data_folder = Self { lock: lock(&root)?, root };
        let mut state = load_state(&data_folder.state_file())?;
        state.incarnation += 1;
        let was_copied = state.instance.refresh(&data_folder.lock).map_err(Error::file("read", &data_folder.root))?;
        if was_copied {
            data_folder.attempts().folders()?.try_for_each(|folder| folder.disown_processes())?;
        }
        let subfolders = [
            (data_folder.attempts().0, OWNER_ONLY),
            (data_folder.attempts().results_folder(), OWNER_ONLY),
            (data_folder.locks(), OWNER_ONLY),
            (data_folder.scripts(), OTHERS_TRAVERSE),
        ];
        for (folder, mode) in subfolders {
            // A file in a folder's place is a fault of the node, which `check_writable` reports later.
            if !folder.is_file() {
                private_folder::create(&folder, mode).map_err(Error::file("make", &folder))?;
            }
        }
        data_folder.save_state(&state)?;
        Ok((data_folder, state))
    }

    pub fn save_state(&self, state: &AgentState) -> Result<(), Error> {
        let path = self.state_file();
        let json = serde_json::to_vec_pretty(state).map_err(Error::file("write", &path))?;
        files::replace(&path, &json, Durability::SurvivesPowerCut)
    }

    fn state_file(&self) -> PathBuf {
        self.root.join(STATE)
    }

    pub fn attempts(&self) -> AttemptStore {
        AttemptStore::under(&self.root)
    }

    pub fn locks(&self) -> PathBuf {
        self.root.join("locks")
    }

    pub fn latches(&self) -> PathBuf {
        self.root.join("faults.json")
    }

    pub fn job_socket(&self) -> PathBuf {
        self.root.join("jobs.sock")
    }

    pub fn logins(&self) -> PathBuf {
        logins_socket(&self.root)
    }

    /// Tests that a launch could write its files.
    pub fn check_writable(&self) -> Result<(), Error> {
        [self.attempts().0, self.scripts()].into_iter().try_for_each(|folder| {
            let trial = folder.join("trial");
            let written = fs::write(&trial, [0; 64 << 10]);
            let _ = fs::remove_file(&trial);
            written.map_err(Error::file("write in", &folder))
        })
    }

    pub fn scripts(&self) -> PathBuf {
        self.root.join("scripts")
    }
}

fn load_state(path: &Path) -> Result<AgentState, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Some(json) = files::if_present(fs::read(path)).map_err(Error::file("read", path))? else {
        let machine = uuid::Uuid::new_v4().to_string();
        let (incarnation, instance, orders_version, controllers) = Default::default();
        return Ok(AgentState { format: FORMAT, machine, incarnation, instance, orders_version, controllers });
    };
    match serde_json::from_slice(&json).map_err(Error::file("read", path))? {
        Versioned { format: FORMAT } => serde_json::from_slice(&json).map_err(Error::file("read", path)),
        Versioned { format: found } => Err(Error::Format { path: path.into(), found, known: FORMAT }),
    }
}

/// The group's members, as the agent of this data folder last learnt them.
pub fn known_controllers(data: &Path) -> Vec<Address> {
    load_state(&data.join(STATE)).map(|state| state.controllers).unwrap_or_default()
}

pub fn logins_socket(data: &Path) -> PathBuf {
    data.join("logins")
}

/// Whether an agent holds this data folder.
pub fn is_running(data: &Path) -> bool {
    File::open(data.join(LOCK)).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn lock(root: &Path) -> Result<File, Error> {
    let file = files::private_file().open(root.join(LOCK)).map_err(Error::file("write in the data folder", root))?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_TIMEOUT / 50),
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(root.into())),
            Err(TryLockError::Error(cause)) => return Err(Error::file("lock", root)(cause)),
        }
    }
}
