//! The node agent. It finds the hardware, heartbeats to the leader, and runs what it is ordered to.
//!
//! The [`keeper`] decides, on a thread of its own. Each attempt that has work gets a supervisor process, which
//! outlives the agent, and the two meet only in the attempt's folder.

mod devices;
mod error;
mod exec;
mod io;
mod isolation;
mod job_socket;
mod login;
mod metrics;
mod node;
mod os;
pub mod reconciler;
pub mod session;
mod settings;
mod storage;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::{Duration, Instant};

use berth_client::{Client, Role, trust};
use berth_daemon::boot_record::BootRecord;
use berth_ledger::NodeName;
use tokio::sync::watch;

pub use devices::discovery::{Device, Discovery, GpuFault, MemoryKind, Vendor, discover};
pub use error::Error;
pub use exec::supervisor::supervise;
pub use login::{Adoption, adopt};
pub use settings::{GpuRules, NodeSource, RealNode, Scripts, Settings};
pub use storage::{is_running, known_controllers};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an agent that is told to stop tries to tell the leader so.
const LAST_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves the node until `shutdown`, which leaves its jobs running.
///
/// It calls `pulse` once it has taken its jobs back, and then every few seconds while their keeper does not hang.
pub async fn run(settings: Settings, pulse: fn(), shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let (stopping, told) = watch::channel(false);
    let stop = async {
        shutdown.await;
        stopping.send_replace(true);
        let _ = tokio::time::timeout(LAST_HEARTBEAT_TIMEOUT, stopping.closed()).await;
    };
    tokio::select! {
        failed = serve(settings, pulse, told) => failed,
        () = stop => Ok(()),
    }
}

async fn serve(settings: Settings, pulse: fn(), stopping: watch::Receiver<bool>) -> Result<(), Error> {
    let Settings { data, controllers, credentials, node, address, metrics_listen, allowed_users, scripts, supervisor } =
        settings;
    credentials.require(Role::Agent)?;
    let name: NodeName = credentials.identity().name.parse().map_err(Error::CertificateName)?;
    let (store, state) = storage::DataFolder::open(&data)?;
    if controllers.is_empty() && state.controllers.is_empty() {
        return Err(Error::NoController);
    }
    let health = devices::monitor::check_health(name.to_string(), &scripts).await?;
    let (spec, gate, hardware) = node::inventory::watch(name, node, address, &store).await?;
    let (listener, socket) = job_socket::bind(&store.job_socket()).unzip();
    let site = node::NodeConfig { spec, gate, allowed_users, scripts, health, supervisor, socket };
    let node = node::start(store, state.clone(), site)?;
    let pulsing = node.feed_watchdog(pulse);
    let known = [state.controllers.clone(), controllers.clone()].concat();
    let cluster = watch::Sender::new(Client::new(&known, &credentials, CALL_TIMEOUT));
    let (inventory, status, gpu_loads) = (hardware.clone(), node.output.status.clone(), node.gpu_loads.clone());
    let dialler =
        session::Connector::new(credentials.clone(), controllers, state, hardware, node, BootRecord::open(&data));
    let sources =
        metrics::Sources { credentials, connected: dialler.connected.subscribe(), inventory, status, gpu_loads };
    let serve_metrics = berth_daemon::metrics::serve(metrics_listen, move || std::future::ready(sources.scrape()));
    tokio::select! {
        error = dialler.run(stopping) => Err(error),
        error = serve_metrics => Err(error.into()),
        never = pulsing => match never {},
        never = trust::keep_current(&cluster) => match never {},
        never = job_socket::serve(listener, cluster.subscribe()) => match never {},
    }
}

/// Kills every supervisor and job under an agent's data folder, and waits until they are gone.
///
/// Stop the agent first. When it next starts, it reports them as lost.
pub fn stop_jobs(data: &Path) -> Result<(), Error> {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let plans = storage::AttemptStore::under(data).plans()?;
    let marks: Vec<_> = plans.iter().map(|plan| plan.holder().mark).collect();
    let began = Instant::now();
    loop {
        let left = os::processes::marked(&marks).map_err(Error::at("read", Path::new("/proc")))?;
        // Supervisors go first, or they would take their tasks' deaths for the tasks' own.
        if left.is_empty() && plans.iter().filter(|plan| !plan.cgroup.destroy()).count() == 0 {
            return Ok(());
        }
        if began.elapsed() > TIMEOUT {
            let left = left.into_iter().chain(plans.iter().flat_map(|plan| plan.cgroup.processes()));
            return Err(Error::Unkillable(left.map(|pid| pid.as_raw()).collect()));
        }
        os::processes::signal(&left, nix::sys::signal::SIGKILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}
