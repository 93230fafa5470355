//! The way in: TLS with the credentials as they are now, and a check of each connection for as long as it lasts.
//!
//! People are served on threads of their own, so that no number of their calls delays Raft or an agent's heartbeat.

mod connection;
mod guard;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use connection::Connection;
use connection::WatchedStream;
use guard::Guard;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;

use super::Service;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type ServeError = Box<dyn std::error::Error + Send + Sync>;

/// Where one kind of caller is served.
#[derive(Clone)]
struct ServerHandle {
    runtime: Handle,
    connections: mpsc::UnboundedSender<WatchedStream>,
}

pub async fn serve(
    service: Service,
    routes: Routes,
    listener: TcpListener,
    people_threads: Handle,
) -> Result<Infallible, ServeError> {
    let (guard, mut servers) = (Guard::new(service.clone(), routes, people_threads.clone())?, JoinSet::new());
    let [daemons, people] = [Handle::current(), people_threads].map(|threads| {
        let (arrivals, queue) = mpsc::unbounded_channel();
        let server = Server::builder().http2_keepalive_interval(Some(Duration::from_secs(20)));
        let incoming = UnboundedReceiverStream::new(queue).map(Ok::<_, io::Error>);
        servers.spawn_on(server.serve_with_incoming(guard.clone(), incoming), &threads);
        ServerHandle { runtime: threads, connections: arrivals }
    });
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(ended) = servers.join_next() => {
                ended??;
                return Err("it no longer accepts connections".into());
            }
        };
        match accepted.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => {
                drop(people.runtime.spawn(accept_connection(service.clone(), stream, daemons.clone(), people.clone())))
            }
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
    daemons: ServerHandle,
    people: ServerHandle,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (from, material) = (stream.peer_addr()?, service.controller.peers.credentials().current());
    let mut tls = timeout(HANDSHAKE_TIMEOUT, material.acceptor.accept(TcpStream::from_std(stream)?)).await??;
    let certificate = tls.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
    let connection = Arc::new(Connection::admit(&service, certificate, from).await);
    let hall = if connection.is_daemon() { daemons } else { people };
    let _threads = hall.runtime.enter();
    if connection.is_daemon() {
        // A socket is woken by the threads on which it was registered.
        let socket = std::os::fd::AsFd::as_fd(tls.get_ref().0).try_clone_to_owned()?;
        *tls.get_mut().0 = TcpStream::from_std(socket.into())?;
    }
    let _ = hall.connections.send(WatchedStream::new(tls, connection, service, material.bundle.digest().to_owned()));
    Ok(())
}
