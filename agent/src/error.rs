//! The errors that stop an agent, a supervisor or a launch.

use std::io;
use std::path::{Path, PathBuf};

use berth_client::{Address, TrustError};
use berth_ledger::{InvalidName, InvalidNode, NodeName};
use nix::sys::wait::WaitStatus;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Metrics(#[from] berth_daemon::metrics::MetricsError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("the certificate does not name a node: {0}")]
    CertificateName(InvalidName),
    #[error("this host's name cannot name a node: {0}")]
    HostName(InvalidName),
    #[error("the certificate is for node {certified}, so it cannot speak for node {simulated}")]
    WrongNode { certified: NodeName, simulated: NodeName },
    #[error("node {name} cannot be used as it is: {cause}")]
    BadNode { name: NodeName, cause: InvalidNode },
    #[error("no controller is named: give the address of at least one")]
    NoController,
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("cannot give the job its cores: this node has no core {0}")]
    NoSuchCore(u32),
    #[error("cannot start a supervisor: no command is set")]
    NoSupervisorCommand,
    #[error("cannot enter a cgroup: {0:?}")]
    CgroupProbeDied(WaitStatus),
    #[error("cannot keep the login off the GPUs: that takes root, and cgroups that can be written")]
    CannotIsolateLogin,
    #[error("the data folder {} is locked: another agent is using it", .0.display())]
    Locked(PathBuf),
    #[error("{} has format {found}, and this release reads only format {known}: run a newer release", path.display())]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error("the controller at {controller} refused this node: {cause}")]
    Refused { controller: Address, cause: String },
    #[error("the thread that keeps this node's jobs has failed")]
    ReconcilerFailed,
    #[error("these processes outlived SIGKILL: {0:?}")]
    Unkillable(Vec<i32>),
}

impl Error {
    /// For `map_err`: the error reads "cannot ACTION PATH: CAUSE".
    pub(crate) fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: cause.into() }
    }

    /// For `map_err`: the error reads "cannot ACTION: CAUSE".
    pub(crate) fn system<E>(action: &'static str) -> impl FnOnce(E) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        move |cause| Self::System { action, cause: cause.into() }
    }
}
