//! The node agent. It finds the hardware, heartbeats to the leader, and runs what it is ordered to.
//!
//! The [`keeper`] decides, on a thread of its own. Each attempt that has work gets a supervisor process, which
//! outlives the agent, and the two meet only in the attempt's folder.

mod account;
mod clock;
mod discovery;
mod error;
mod files;
mod gate;
mod host;
mod inventory;
pub mod keeper;
mod output;
mod processes;
mod session;
mod spool;
mod store;
mod supervisor;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_ledger::{BitSet, Label, NodeSpec};
use berth_proto::{Address, Credentials, Role};

pub use discovery::{Discovery, GpuFault, discover};
pub use error::Error;
pub use supervisor::supervise;

pub struct Settings {
    /// Made if it is missing. Jobs' users must be able to pass through the folders above it, to reach their scripts.
    pub data: PathBuf,
    pub controllers: Vec<Address>,
    /// The certificate gives the node's name.
    pub credentials: Credentials,
    pub node: NodeSource,
    /// System accounts whose jobs may run all the same.
    pub allowed_users: Vec<String>,
    /// A command that passes the arguments added to it to [`supervise`].
    pub supervisor: Vec<OsString>,
}

pub enum NodeSource {
    Simulated(NodeSpec),
    Real(RealNode),
}

/// What cannot be discovered.
#[derive(Default)]
pub struct RealNode {
    /// By default `libnvidia-ml.so.1`, wherever the loader finds it.
    pub nvml_library: Option<PathBuf>,
    /// By default `/run/lock/berth`. All agents on a host must agree on it.
    pub lock_directory: Option<PathBuf>,
    pub reserved_cores: BitSet,
    pub partitions: BTreeSet<Label>,
    pub features: BTreeSet<Label>,
    pub rack: Option<Label>,
}

/// Serves the node until `shutdown`, which leaves its jobs running.
pub async fn run(settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    tokio::select! {
        failed = serve(settings) => failed,
        () = shutdown => Ok(()),
    }
}

async fn serve(settings: Settings) -> Result<(), Error> {
    let Settings { data, controllers, credentials, node, allowed_users, supervisor } = settings;
    credentials.require(Role::Agent)?;
    let name = credentials.identity().name.parse().map_err(Error::CertificateName)?;
    let (store, state) = store::Store::open(&data)?;
    if controllers.is_empty() && state.controllers.is_empty() {
        return Err(Error::NoController);
    }
    let (spec, gate, hardware) = inventory::watch(name, node, &store).await?;
    let node = host::start(store, state.clone(), host::Site { spec, gate, allowed_users, supervisor })?;
    Err(session::Dialler::new(credentials, controllers, state, hardware, node).run().await)
}

/// Kills every supervisor and job under an agent's data folder, and waits until they are gone.
///
/// Stop the agent first. When it next starts, it reports them as lost.
pub fn stop_jobs(data: &Path) -> Result<(), Error> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let marks = store::Attempts::under(data).marks()?;
    let began = Instant::now();
    loop {
        let left = processes::marked(&marks).map_err(Error::at("read", Path::new("/proc")))?;
        if left.is_empty() {
            return Ok(());
        }
        if began.elapsed() > PATIENCE {
            return Err(Error::Unkillable(left.iter().map(|pid| pid.as_raw()).collect()));
        }
        processes::signal(&left, nix::sys::signal::SIGKILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}
