//! The socket from which a job's commands get a certificate that ends with the job.

use std::convert::Infallible;
use std::path::Path;

use berth_client::Client;
use berth_client::trust::socket;
use tokio::net::UnixListener;
use tokio::sync::watch;

/// Jobs can run without it, so a failure, such as a path too long for a socket, is only a warning.
pub fn bind(path: &Path) -> Option<(UnixListener, String)> {
    let name = path.display().to_string();
    let warn = |cause| tracing::warn!("cannot listen on {name}: {cause}; `berth` inside a job will need a client file");
    Some((socket::bind(path).map_err(warn).ok()?, name))
}

pub async fn serve(listener: Option<UnixListener>, cluster: watch::Receiver<Client>) -> Infallible {
    match listener {
        Some(listener) => socket::serve(listener, cluster).await,
        None => std::future::pending().await,
    }
}
