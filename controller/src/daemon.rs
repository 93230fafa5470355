//! Starts a controller's parts, and stops all of them when any fails.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use berth_client::{Credentials, Role, TrustError};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use openraft::async_runtime::WatchReceiver;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::api::auth::allowances::MAX_COSTLY_CALLS;
use crate::group::controller::Controller;
use crate::group::{leader_probe, renewal, upgrade};
use crate::raft::integrity::Integrity;
use crate::raft::{CheckQuorum, Network, Peers, Raft, purge};
use crate::storage::{CheckedFolder, FORMAT, OpenError};
use crate::{Limits, NoticeHandler, Tuning, api, leader, metrics, notices};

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
    #[error("{0}")]
    BadTuning(String),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Metrics(berth_daemon::metrics::MetricsError),
    #[error("{part} stopped: {cause}")]
    Stopped { part: &'static str, cause: String },
}

/// Why a controller has stopped without a fault.
#[derive(PartialEq, Eq)]
pub enum Exit {
    Shutdown,
    /// Its folder is to be rebuilt. That takes a new process, since this one keeps the database open.
    Restart,
}

fn stopped(part: &'static str, cause: impl ToString) -> ControllerError {
    ControllerError::Stopped { part, cause: cause.to_string() }
}

/// Serves until `shutdown`, then hands the leadership over if it has it. The data folder stays locked until exit.
///
/// It calls `pulse` once it serves, and then every few seconds while none of its parts hangs.
pub async fn run(settings: Settings, pulse: fn(), shutdown: impl Future<Output = ()>) -> Result<Exit, ControllerError> {
    let Settings { data, listen, metrics_listen, credentials, tuning, notify, limits } = settings;
    credentials.require(Role::Controller)?;
    tuning.validate().and(limits.validate()).map_err(ControllerError::BadTuning)?;
    let config = tuning.raft_config().validate().map_err(|error| ControllerError::BadTuning(error.to_string()))?;
    // Every agent has a connection.
    let files = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
    files.map_err(|cause| ControllerError::Listen { address: listen, cause: cause.into() })?;
    let listener = bind(listen).map_err(|cause| ControllerError::Listen { address: listen, cause })?;
    let (folder, peers) = (CheckedFolder::new(&data)?, Arc::new(Peers::new(credentials)));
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
    let (log, machine) = folder.open()?;

    let (replica, hush, election_pause) = (machine.0.clone(), CheckQuorum::default(), log.election_pause.clone());
    let integrity = Arc::new(Integrity::new(replica.clone()).map_err(|cause| stopped("the store", cause))?);
    let network = Network { peers: peers.clone(), integrity: integrity.clone(), check_quorum: hush.clone() };
    let raft = Raft::new(id, Arc::new(config), network, log, machine).await;
    let raft = raft.map_err(|cause| stopped("Raft", cause))?;
    // Until Raft has answered once, its metrics are blank, and a member would pass for an empty controller.
    raft.is_initialized().await.map_err(|cause| stopped("Raft", cause))?;
    let (leadership, in_touch) = (watch::Sender::new(None), watch::Sender::new(true));
    let controller = Arc::new(Controller {
        id,
        raft,
        election_pause,
        replica,
        peers,
        integrity,
        clocks: crate::clocks::PeerClocks::open(&data),
        tuning,
        leadership,
        in_touch,
        removed: false.into(),
        registry_lock: Default::default(),
        read_batcher: Default::default(),
        restart: Default::default(),
    });
    match controller.address_of(id) {
        Some(address) => tracing::info!("controller {id} listens on {listen}, as the member at {address}"),
        None => tracing::info!("controller {id} listens on {listen}, and waits for `berth cluster init` or `add`"),
    }

    let people = client_runtime().map_err(|cause| stopped("the gRPC server", cause))?;
    let mut tasks = JoinSet::new();
    tasks.spawn(notices::follow(controller.clone(), notify));
    tasks.spawn(controller.clone().keep_fetching_read_indexes());
    tasks.spawn(controller.clone().keep_comparing());
    tasks.spawn(renewal::keep_renewing(controller.clone()));
    tasks.spawn(leader::keep_leading(controller.clone()));
    tasks.spawn(controller.clone().keep_polling_members());
    tasks.spawn(leader_probe::keep_probing_leader(controller.clone()));
    tasks.spawn(controller.election_pause.clone().keep_applying(controller.raft.clone()));
    tasks.spawn(hush.keep_checking(controller.raft.clone(), controller.tuning.quorum_timeout()));
    tasks.spawn(purge::keep_purging(controller.raft.clone(), controller.tuning.snapshot_entries));
    let serve_until_told = async {
        shutdown.await;
        let has_peers = controller.membership().voter_ids().count() > 1;
        if has_peers && controller.leads_a_majority() && leader::hand_over(&controller, None).await.is_ok() {
            tracing::info!("handed the leadership over");
        }
    };
    let scraped = controller.clone();
    let serve_metrics = berth_daemon::metrics::serve(metrics_listen, move || metrics::scrape(scraped.clone()));
    // A lost quorum is no reason for a restart, so this asks only its own Raft and scheduler.
    let is_sound = || async { controller.raft.is_initialized().await.is_ok() && !controller.is_stalled() };
    let result = tokio::select! {
        biased;
        cause = raft_failure(&controller.raft) => Err(stopped("Raft", cause)),
        error = api::serve(controller.clone(), listener, limits, people.handle().clone()) => Err(stopped("the gRPC server", error)),
        error = serve_metrics => Err(ControllerError::Metrics(error)),
        Some(Err(panic)) = tasks.join_next() => Err(stopped("a background task", panic)),
        never = controller.peers.credentials().keep_reloading() => match never {},
        never = berth_daemon::watchdog::ping_while_healthy(pulse, is_sound) => match never {},
        () = serve_until_told => Ok(Exit::Shutdown),
        () = controller.restart.notified() => Ok(Exit::Restart),
    };
    people.shutdown_background();
    tasks.shutdown().await;
    let _ = controller.raft.shutdown().await;
    let _ = controller.integrity.save_peer_marks();
    controller.replica.store.clone().prepare_for_exit();
    result
}

/// Few of them read the store at once, or they would take the cores from Raft's.
fn client_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let readers = 2 * std::thread::available_parallelism()?.get() + MAX_COSTLY_CALLS;
    tokio::runtime::Builder::new_multi_thread().thread_name("people").max_blocking_threads(readers).enable_all().build()
}

/// With a backlog for all of a fleet's agents, which dial a new leader at the same moment.
fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn raft_failure(raft: &Raft) -> String {
    let mut metrics = raft.metrics();
    loop {
        let closed = metrics.changed().await.is_err();
        match &metrics.borrow_watched().running_state {
            Err(fatal) => return fatal.to_string(),
            Ok(()) if closed => return "it panicked".to_owned(),
            Ok(()) => {}
        }
    }
}
