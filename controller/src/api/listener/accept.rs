//! Accepts connections, and ends TLS with the credentials as they are now.
//!
//! Users are served on threads of their own, so that no number of their calls delays Raft or an agent's heartbeat.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use berth_client::Role;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;

use super::connection::{WatchedStream, authenticate};
use super::guard::Guard;
use crate::api::service::Service;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// An agent may send this far ahead on a stream, so it is what a reader of output that stalls makes a controller hold.
const AGENT_WINDOW_BYTES: u32 = 128 << 10;

pub type ServeError = Box<dyn std::error::Error + Send + Sync>;

/// The server for one kind of caller: controllers, agents, or everyone else.
#[derive(Clone)]
struct ServerHandle {
    runtime: Handle,
    connections: mpsc::UnboundedSender<WatchedStream>,
}

pub async fn serve(
    service: Service,
    routes: Routes,
    listener: TcpListener,
    client_runtime: Handle,
) -> Result<Infallible, ServeError> {
    let (guard, mut servers) = (Guard::new(service.clone(), routes, client_runtime.clone())?, JoinSet::new());
    let kinds = [(Handle::current(), None), (Handle::current(), Some(AGENT_WINDOW_BYTES)), (client_runtime, None)];
    let handles = kinds.map(|(runtime, window)| {
        let (connections, queue) = mpsc::unbounded_channel();
        let server = Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(20)))
            .initial_stream_window_size(window);
        let incoming = UnboundedReceiverStream::new(queue).map(Ok::<_, io::Error>);
        servers.spawn_on(server.serve_with_incoming(guard.clone(), incoming), &runtime);
        ServerHandle { runtime, connections }
    });
    let [.., clients] = &handles;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(ended) = servers.join_next() => {
                ended??;
                return Err("it no longer accepts connections".into());
            }
        };
        match accepted.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => drop(clients.runtime.spawn(accept_connection(service.clone(), stream, handles.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn accept_connection(
    service: Service,
    stream: std::net::TcpStream,
    [controllers, agents, clients]: [ServerHandle; 3],
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (from, credentials) = (stream.peer_addr()?, service.controller.peers.credentials().current());
    let mut tls = timeout(HANDSHAKE_TIMEOUT, credentials.acceptor.accept(TcpStream::from_std(stream)?)).await??;
    let certificate = tls.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
    let connection = Arc::new(authenticate(&service, certificate, from).await);
    let server = match connection.leaf().map(|leaf| leaf.holder.role) {
        Some(Role::Controller) => controllers,
        Some(Role::Agent) => agents,
        _ => clients,
    };
    let _entered = server.runtime.enter();
    if connection.is_daemon() {
        // A socket is woken by the runtime that it was registered with, so register a copy of it with the daemons'
        // runtime.
        let socket = std::os::fd::AsFd::as_fd(tls.get_ref().0).try_clone_to_owned()?;
        *tls.get_mut().0 = TcpStream::from_std(socket.into())?;
    }
    let _ =
        server.connections.send(WatchedStream::new(tls, connection, service, credentials.bundle.digest().to_owned()));
    Ok(())
}
