//! Starts a controller's parts, and stops all of them when any fails.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_client::{Credentials, Role, TrustError};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use openraft::async_runtime::WatchReceiver;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::api::{self, MAX_READING_THREADS};
use crate::clocks::PeerClocks;
use crate::group::{Controller, leader_probe, renewal, upgrade};
use crate::leader::runtime::keep_leading;
use crate::metrics;
use crate::notifications::{self, NoticeHandler};
use crate::raft::integrity::Integrity;
use crate::raft::{CheckQuorum, ElectionPause, Network, Peers, Raft, purge};
use crate::settings::{InvalidSetting, Limits, Tuning};
use crate::storage::{CheckedFolder, FORMAT, OpenError};
use crate::upkeep::keep_proposing_upkeep;

pub struct Settings {
    pub data: PathBuf,
    /// One port serves clients, agents and the other controllers.
    pub listen: SocketAddr,
    /// Where Prometheus scrapes it, over plain HTTP.
    pub metrics_listen: Option<SocketAddr>,
    pub credentials: Credentials,
    pub tuning: Tuning,
    pub notify: Option<NoticeHandler>,
    pub limits: Limits,
}

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error(transparent)]
    BadTuning(#[from] InvalidSetting),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Metrics(berth_daemon::metrics::MetricsError),
    #[error("{part} stopped: {cause}")]
    Stopped { part: &'static str, cause: Box<dyn std::error::Error + Send + Sync> },
}

/// Why a controller has stopped without a fault.
#[derive(PartialEq, Eq)]
pub enum Exit {
    Shutdown,
    /// Its folder is to be rebuilt. That takes a new process, since this one keeps the database open.
    Restart,
}

fn stopped(part: &'static str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ControllerError {
    ControllerError::Stopped { part, cause: cause.into() }
}

/// Serves until `shutdown`, then hands the leadership over if it has it. The data folder stays locked until exit.
///
/// It calls `pulse` once it serves, and then every few seconds while none of its parts hangs.
pub async fn run(settings: Settings, pulse: fn(), shutdown: impl Future<Output = ()>) -> Result<Exit, ControllerError> {
    let Settings { data, listen, metrics_listen, credentials, tuning, notify, limits } = settings;
    credentials.require(Role::Controller)?;
    tuning.validate()?;
    limits.validate()?;
    let raft_config = tuning.raft_config().validate().map_err(InvalidSetting::from)?;
    let listener = bind(listen).map_err(|cause| ControllerError::Listen { address: listen, cause })?;
    let folder = CheckedFolder::new(&data)?;
    let peers = Arc::new(Peers::new(credentials));
    let (id, mut shutdown) = (folder.identity().member, std::pin::pin!(shutdown));
    if folder.identity().format < FORMAT {
        tokio::select! {
            biased;
            () = upgrade::await_majority(id, &folder.membership, &peers, &listener) => {}
            never = peers.credentials().keep_reloading() => match never {},
            never = berth_daemon::watchdog::ping_while_healthy(pulse, || async { true }) => match never {},
            () = &mut shutdown => return Ok(Exit::Shutdown),
        }
    }
    let check_quorum = CheckQuorum::default();

    let controller = Arc::new(start_raft(folder, raft_config, peers, check_quorum.clone(), &data, tuning).await?);
    match controller.address_of(id) {
        Some(address) => tracing::info!("controller {id} listens on {listen}, as the member at {address}"),
        None => tracing::info!("controller {id} listens on {listen}, and waits for `berth cluster init` or `add`"),
    }

    let client_runtime = client_runtime().map_err(|cause| stopped("the gRPC server", cause))?;
    let (current_leadership, leaderships) = watch::channel(None);
    let mut tasks = JoinSet::new();
    tasks.spawn(notifications::follow(controller.clone(), leaderships.clone(), notify));
    tasks.spawn(keep_proposing_upkeep(controller.clone(), leaderships.clone()));
    tasks.spawn(keep_leading(controller.clone(), current_leadership));
    spawn_group_tasks(&mut tasks, &controller, check_quorum);
    let serve_api =
        api::serve(controller.clone(), leaderships.clone(), listener, limits, client_runtime.handle().clone());
    let serve_until_told = async {
        shutdown.await;
        let has_peers = controller.membership().voter_ids().count() > 1;
        if has_peers && controller.leads_a_majority() && controller.hand_over(None).await.is_ok() {
            tracing::info!("handed the leadership over");
        }
    };
    let scraped = controller.clone();
    let serve_metrics =
        berth_daemon::metrics::serve(metrics_listen, move || metrics::scrape(scraped.clone(), leaderships.clone()));
    // A lost quorum is no reason for a restart, so the watchdog looks only at this controller's own Raft and scheduler.
    let is_sound = || async { controller.raft.is_initialized().await.is_ok() && !controller.is_stalled() };
    let result = tokio::select! {
        biased;
        cause = raft_failure(&controller.raft) => Err(stopped("Raft", cause)),
        error = serve_api => Err(stopped("the gRPC server", error)),
        error = serve_metrics => Err(ControllerError::Metrics(error)),
        Some(Err(panic)) = tasks.join_next() => Err(stopped("a background task", panic)),
        never = controller.peers.credentials().keep_reloading() => match never {},
        never = berth_daemon::watchdog::ping_while_healthy(pulse, is_sound) => match never {},
        () = serve_until_told => Ok(Exit::Shutdown),
        () = controller.restart.notified() => Ok(Exit::Restart),
    };
    client_runtime.shutdown_background();
    tasks.shutdown().await;
    let _ = controller.raft.shutdown().await;
    let _ = controller.integrity.save_peer_marks();
    controller.replica.store.clone().prepare_for_exit();
    result
}

async fn start_raft(
    folder: CheckedFolder,
    config: openraft::Config,
    peers: Arc<Peers>,
    check_quorum: CheckQuorum,
    data: &Path,
    tuning: Tuning,
) -> Result<Controller, ControllerError> {
    let (log, state_machine) = folder.open()?;
    let replica = state_machine.0.clone();
    let election_pause = ElectionPause::new(log.vote_syncs());
    let integrity = Arc::new(Integrity::new(replica.clone()).map_err(|cause| stopped("the store", cause))?);
    let network = Network { peers, integrity, check_quorum };
    let raft = Raft::new(replica.store.member(), Arc::new(config), network.clone(), log, state_machine).await;
    let raft = raft.map_err(|cause| stopped("Raft", cause))?;
    // Until Raft has answered once, its metrics are blank, and a member would pass for an empty controller.
    raft.is_initialized().await.map_err(|cause| stopped("Raft", cause))?;
    Ok(Controller::new(raft, election_pause, replica, network, PeerClocks::open(data), tuning))
}

/// The work that every member does, whether it leads or not.
fn spawn_group_tasks(tasks: &mut JoinSet<()>, controller: &Arc<Controller>, check_quorum: CheckQuorum) {
    let Controller { raft, tuning, .. } = &**controller;
    tasks.spawn(controller.clone().keep_fetching_read_indexes());
    tasks.spawn(controller.clone().keep_comparing());
    tasks.spawn(controller.clone().keep_polling_members());
    tasks.spawn(renewal::keep_renewing(controller.clone()));
    tasks.spawn(leader_probe::keep_probing_leader(controller.clone()));
    tasks.spawn(controller.election_pause.clone().keep_applying(raft.clone()));
    tasks.spawn(check_quorum.keep_checking(raft.clone(), tuning.quorum_timeout()));
    tasks.spawn(purge::keep_purging(raft.clone(), tuning.snapshot_entries));
}

/// Serves users' calls. Few of its threads read the store at once, or they would take the cores from Raft's.
fn client_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let readers = 2 * std::thread::available_parallelism()?.get() + MAX_READING_THREADS;
    tokio::runtime::Builder::new_multi_thread().thread_name("people").max_blocking_threads(readers).enable_all().build()
}

/// Makes room for all of a fleet's agents: each has a connection, and they dial a new leader at the same moment.
fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let (_, max_files) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, max_files, max_files)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn raft_failure(raft: &Raft) -> Box<dyn std::error::Error + Send + Sync> {
    // These close when Raft stops. The full metrics change with every entry, and would wake this thread each time.
    let mut rarely_changing = raft.server_metrics();
    while rarely_changing.changed().await.is_ok() {}
    raft.metrics().borrow_watched().running_state.clone().map_or_else(Into::into, |()| "it panicked".into())
}
