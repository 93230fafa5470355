//! Admits a connection by its certificate, and ends it when that no longer counts.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use berth_client::Role;
use berth_client::trust::{self, LeafCertificate};
use berth_proto::refusal::Reason;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::Connected;

use crate::api::auth::{Connection, check_certificate_valid};
use crate::api::service::Service;

/// How long a connection stays open when it has no certificate that counts: enough to join, or to be told why not.
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(15);
const JOB_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The name of the allowance that all callers without a certificate share. No user can have it.
const UNAUTHENTICATED: &str = "callers without a certificate";

/// A connection that is refused stays open for a while, so that its calls can be told why.
pub(super) async fn authenticate(service: &Service, der: Option<Vec<u8>>, from: SocketAddr) -> Connection {
    let check = async {
        let unusable = |cause| Reason::BadCertificate.status(format!("the client certificate is unusable: {cause}"));
        let leaf = der.map(|der| LeafCertificate::from_der(&der)).transpose().map_err(unusable)?;
        if let Some(leaf) = &leaf {
            if leaf.holder.role == Role::Job {
                // This replica may not have heard yet that the job has started, or ended.
                let _ = service.controller.catch_up().await;
            }
            check_certificate_valid(&service.controller, leaf).await?;
        }
        let allowance = match leaf.as_ref().map(|leaf| &leaf.holder) {
            Some(holder) if holder.role.is_machine() => None,
            holder => Some(service.allowances.of(holder.map_or(UNAUTHENTICATED, |holder| &holder.name))),
        };
        let _permit = allowance.as_ref().map(|allowance| allowance.connection_permit()).transpose()?;
        Ok(Connection { from, certificate: Ok(leaf), allowance, _permit })
    };
    check.await.unwrap_or_else(|refusal| Connection { from, certificate: Err(refusal), allowance: None, _permit: None })
}

/// Returns when the connection must end. `trusted` is the digest of the CAs that its handshake checked.
async fn watch_certificate(connection: &Connection, service: &Service, mut trusted: String) {
    let Some(leaf) = connection.leaf() else { return sleep(UNAUTHENTICATED_TIMEOUT).await };
    let credentials = service.controller.peers.credentials();
    let (mut registry, mut changes) = (service.controller.replica.registry(), credentials.changes());
    let is_void = async {
        loop {
            let current = changes.borrow_and_update().clone();
            if trusted != current.bundle.digest() && current.bundle.issuer_of(leaf).is_none() {
                return "its CA is no longer trusted".to_owned();
            }
            current.bundle.digest().clone_into(&mut trusted);
            if let Err(refusal) = check_certificate_valid(&service.controller, leaf).await {
                return refusal.message().to_owned();
            }
            tokio::select! {
                Ok(()) = registry.changed() => {}
                Ok(()) = changes.changed() => {}
                () = sleep(JOB_CHECK_INTERVAL), if leaf.holder.role == Role::Job => {}
            }
        }
    };
    tokio::select! {
        cause = is_void => tracing::debug!("closed a connection of {} from {}: {cause}", leaf.holder, connection.from),
        () = sleep(Duration::from_millis(leaf.expires.since(trust::now()).millis())) => {}
    }
}

/// A TLS stream that fails as soon as its certificate stops counting. That ends all its calls, even those that nobody
/// reads.
pub struct WatchedStream {
    tls: TlsStream<TcpStream>,
    connection: Arc<Connection>,
    watcher: JoinSet<()>,
}

impl WatchedStream {
    pub fn new(tls: TlsStream<TcpStream>, connection: Arc<Connection>, service: Service, trusted: String) -> Self {
        let (watched, mut watcher) = (connection.clone(), JoinSet::new());
        watcher.spawn(async move { watch_certificate(&watched, &service, trusted).await });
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
