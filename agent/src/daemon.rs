//! Starts each part of the agent, and runs them until one fails or the agent is told to stop.

use std::time::Duration;

use berth_client::{Client, Role, trust};
use berth_daemon::boot_record::BootRecord;
use berth_ledger::NodeName;
use tokio::sync::watch;

use crate::exec::launcher::NodeConfig;
use crate::node::inventory::Hardware;
use crate::{Error, Settings, job_socket, metrics, node, session, storage};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an agent that is told to stop tries to tell the leader so.
const LAST_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves the node until `shutdown`, which leaves its jobs running.
///
/// It calls `pulse` once it has taken its jobs back, and then every few seconds for as long as the reconciler does not
/// hang.
pub async fn run(settings: Settings, pulse: fn(), shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let (stopping, stop_requested) = watch::channel(false);
    let stop = async {
        shutdown.await;
        stopping.send_replace(true);
        let _ = tokio::time::timeout(LAST_HEARTBEAT_TIMEOUT, stopping.closed()).await;
    };
    tokio::select! {
        failed = serve(settings, pulse, stop_requested) => failed,
        () = stop => Ok(()),
    }
}

async fn serve(settings: Settings, pulse: fn(), stopping: watch::Receiver<bool>) -> Result<(), Error> {
    let Settings { data, controllers, credentials, node, address, metrics_listen, allowed_users, scripts, supervisor } =
        settings;
    credentials.require(Role::Agent)?;
    let name: NodeName = credentials.identity().name.parse().map_err(Error::CertificateName)?;
    let (data_folder, state) = storage::DataFolder::open(&data)?;
    if controllers.is_empty() && state.controllers.is_empty() {
        return Err(Error::NoController);
    }
    let health = node::health_check::check_health(name.to_string(), &scripts).await?;
    let Hardware { spec, gate, inventory } = node::inventory::watch(name, node, address, &data_folder).await?;
    let (listener, socket) = job_socket::bind(&data_folder.job_socket()).unzip();
    let config = NodeConfig { spec, gate, allowed_users, scripts, supervisor, socket };
    let node = node::start(data_folder, state.clone(), config, health)?;
    let watchdog = node.feed_watchdog(pulse);
    // Certificates are renewed and issued through an ordinary client, apart from the session.
    let known = [state.controllers.clone(), controllers.clone()].concat();
    let cluster = watch::Sender::new(Client::new(&known, &credentials, CALL_TIMEOUT));
    let (status, gpu_loads) = (node.output.status.clone(), node.gpu_loads.clone());
    let connector = session::Connector::new(
        credentials.clone(),
        controllers,
        state,
        inventory.clone(),
        node,
        BootRecord::open(&data),
    );
    let sources =
        metrics::Sources { credentials, connected: connector.connected.subscribe(), inventory, status, gpu_loads };
    let serve_metrics = berth_daemon::metrics::serve(metrics_listen, move || std::future::ready(sources.scrape()));
    tokio::select! {
        error = connector.run(stopping) => Err(error),
        error = serve_metrics => Err(error.into()),
        never = watchdog => match never {},
        never = trust::keep_current(&cluster) => match never {},
        never = job_socket::serve(listener, cluster.subscribe()) => match never {},
    }
}
