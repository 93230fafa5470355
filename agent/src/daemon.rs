//! Starts each part of the agent, and runs them until one fails or the agent is told to stop.

use std::time::Duration;

use berth_client::{Client, Role, trust};
use berth_daemon::boot_record::BootRecord;
use berth_ledger::NodeName;
use tokio::sync::watch;

use crate::exec::launcher::NodeConfig;
use crate::{Error, Settings, job_socket, metrics, node, session, storage};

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
    let health = node::health_check::check_health(name.to_string(), &scripts).await?;
    let (spec, gate, hardware) = node::inventory::watch(name, node, address, &store).await?;
    let (listener, socket) = job_socket::bind(&store.job_socket()).unzip();
    let site = NodeConfig { spec, gate, allowed_users, scripts, health, supervisor, socket };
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
