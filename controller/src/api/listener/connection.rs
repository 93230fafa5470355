//! One caller's connection: whose it is, whether that still counts, and its end when it no longer does.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use berth_client::Role;
use berth_client::trust::{self, LeafCertificate};
use berth_ledger::{AllocationId, Phase};
use berth_proto::refusal::Reason;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_rustls::server::TlsStream;
use tonic::Status;
use tonic::transport::server::Connected;

use crate::api::Service;
use crate::api::auth::allowances::Allowance;
use crate::api::trust::check_revocations;

/// How long a connection stays open when it has no certificate that counts: enough to join, or to be told why not.
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(15);
const JOB_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// No user has this name.
const UNAUTHENTICATED: &str = "callers without a certificate";

pub struct Connection {
    pub from: SocketAddr,
    /// `None` without a certificate. An error is the answer to every call.
    pub certificate: Result<Option<LeafCertificate>, Status>,
    /// Daemons have none.
    pub allowance: Option<Arc<Allowance>>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connection {
    pub async fn admit(service: &Service, der: Option<Vec<u8>>, from: SocketAddr) -> Self {
        let admit = async {
            let unusable =
                |cause| Reason::BadCertificate.status(format!("the client certificate is unusable: {cause}"));
            let leaf = der.map(|der| LeafCertificate::from_der(&der)).transpose().map_err(unusable)?;
            if let Some(leaf) = &leaf {
                if leaf.holder.role == Role::Job {
                    // This replica may not have heard yet that the job has started, or ended.
                    let _ = service.controller.catch_up().await;
                }
                service.check_certificate_valid(leaf).await?;
            }
            let allowance = match leaf.as_ref().map(|leaf| &leaf.holder) {
                Some(holder) if holder.role.is_machine() => None,
                holder => Some(service.allowances.of(holder.map_or(UNAUTHENTICATED, |holder| &holder.name))),
            };
            let _permit = allowance.as_ref().map(|allowance| allowance.admit_connection()).transpose()?;
            Ok(Self { from, certificate: Ok(leaf), allowance, _permit })
        };
        admit.await.unwrap_or_else(|refusal| Self { from, certificate: Err(refusal), allowance: None, _permit: None })
    }

    pub fn leaf(&self) -> Option<&LeafCertificate> {
        self.certificate.as_ref().ok()?.as_ref()
    }

    pub fn is_daemon(&self) -> bool {
        self.leaf().is_some_and(|leaf| matches!(leaf.holder.role, Role::Controller | Role::Agent))
    }

    /// Returns when the connection must end. `trusted` is the digest of the CAs that its handshake checked.
    async fn watch(&self, service: &Service, mut trusted: String) {
        let Some(leaf) = self.leaf() else { return sleep(UNAUTHENTICATED_TIMEOUT).await };
        let credentials = service.controller.peers.credentials();
        let (mut registry, mut material) = (service.controller.replica.registry(), credentials.changes());
        let is_void = async {
            loop {
                let current = material.borrow_and_update().clone();
                if trusted != current.bundle.digest() && current.bundle.issuer_of(leaf).is_none() {
                    return "its CA is no longer trusted".to_owned();
                }
                current.bundle.digest().clone_into(&mut trusted);
                if let Err(refusal) = service.check_certificate_valid(leaf).await {
                    return refusal.message().to_owned();
                }
                tokio::select! {
                    Ok(()) = registry.changed() => {}
                    Ok(()) = material.changed() => {}
                    () = sleep(JOB_CHECK_INTERVAL), if leaf.holder.role == Role::Job => {}
                }
            }
        };
        tokio::select! {
            cause = is_void => tracing::debug!("closed a connection of {} from {}: {cause}", leaf.holder, self.from),
            () = sleep(Duration::from_millis(leaf.expires.since(trust::now()).millis())) => {}
        }
    }
}

impl Service {
    async fn check_certificate_valid(&self, leaf: &LeafCertificate) -> Result<(), Status> {
        check_revocations(&self.controller.replica.registry().borrow(), leaf)?;
        if leaf.holder.role != Role::Job {
            return Ok(());
        }
        let (id, attempt) = leaf.voucher.as_ref().and_then(|voucher| voucher.job).unwrap_or((AllocationId(0), 0));
        let live = self.controller.read(move |committed, _| Ok(committed.state.ledger.allocation(id).cloned())).await?;
        // A job that is being stopped may still tidy up.
        let runs = live.is_some_and(|job| {
            job.attempt == attempt
                && job.submission.user.as_str() == leaf.holder.name
                && matches!(job.phase, Phase::Running(..) | Phase::Releasing(..))
        });
        let ended = || Reason::BadCertificate.status(format!("this certificate ended with allocation {id}"));
        runs.then_some(()).ok_or_else(ended)
    }
}

/// Fails as soon as its certificate stops counting, which ends all its streams, even those that nobody reads.
pub struct WatchedStream {
    tls: TlsStream<TcpStream>,
    connection: Arc<Connection>,
    watcher: JoinSet<()>,
}

impl WatchedStream {
    pub fn new(tls: TlsStream<TcpStream>, connection: Arc<Connection>, service: Service, trusted: String) -> Self {
        let (watched, mut watcher) = (connection.clone(), JoinSet::new());
        watcher.spawn(async move { watched.watch(&service, trusted).await });
        Self { tls, connection, watcher }
    }

    fn open(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TlsStream<TcpStream>>> {
        match self.watcher.poll_join_next(context) {
            Poll::Pending => Ok(Pin::new(&mut self.tls)),
            Poll::Ready(_) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl Connected for WatchedStream {
    type ConnectInfo = Arc<Connection>;

    fn connect_info(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().open(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().open(context)?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().open(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().open(context)?.poll_shutdown(context)
    }
}
