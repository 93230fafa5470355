//! A local socket that hands each caller a short-lived certificate. The kernel says who is calling.
//!
//! The caller sends a `VouchRequest` and closes its side. The reply is one byte, then a `Grant` or a sentence.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net;
use std::path::Path;
use std::time::Duration;

use berth_proto::v1;
use nix::unistd::User;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::call_error::CallError;
use crate::client::Client;
use crate::credentials::{GRANTED, REFUSED};
use crate::per_user_limit::PerUserLimit;

/// The environment variable that gives the socket's path. It is set in jobs, and wherever the socket is not at its
/// usual path.
pub const SOCKET_VARIABLE: &str = "BERTH_SOCKET";

const MAX_REQUEST_BYTES: u64 = 4096;
const CALLERS_PER_USER: usize = 256;
/// The controllers do not limit a daemon's calls, so its users' calls are limited here.
const CALLS_PER_USER: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Why the daemon refuses a caller. The caller receives the text.
#[derive(Debug, thiserror::Error)]
enum VouchError {
    #[error("a user may have {CALLERS_PER_USER} requests open at once")]
    TooManyRequests,
    #[error("a request has up to {MAX_REQUEST_BYTES} bytes, and comes within {REQUEST_TIMEOUT:?}")]
    RequestTooLargeOrSlow,
    #[error("cannot look up uid {uid}: {cause}")]
    UserLookup { uid: u32, cause: nix::Error },
    #[error("uid {uid} has no user name here")]
    UnknownUser { uid: u32 },
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
    #[error(transparent)]
    LookupThread(#[from] tokio::task::JoinError),
    #[error(transparent)]
    Call(#[from] CallError),
}

/// Binds a socket that every user may connect to. A socket that nobody serves any more is replaced atomically, so no
/// client finds it missing.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_stale = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && net::UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
    let fresh = if is_stale { path.with_extension(format!("{:x}", std::process::id() as u16)) } else { path.into() };
    let listener = UnixListener::bind(&fresh)?;
    fs::set_permissions(&fresh, Permissions::from_mode(0o666))?;
    fs::rename(&fresh, path)?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, cluster: watch::Receiver<Client>) -> Infallible {
    let (callers, calls) = (PerUserLimit::new(CALLERS_PER_USER), PerUserLimit::new(CALLS_PER_USER));
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        let user = uid.to_string();
        let (permit, calls, client) =
            (callers.for_user(&user).try_acquire_owned(), calls.for_user(&user), cluster.borrow().clone());
        tokio::spawn(async move {
            let answer = match &permit {
                Ok(_) => vouch(&mut stream, uid, &calls, &client).await,
                Err(_) => Err(VouchError::TooManyRequests),
            };
            let reply = match answer {
                Ok(grant) => [vec![GRANTED], grant.encode_to_vec()],
                Err(cause) => [vec![REFUSED], cause.to_string().into_bytes()],
            };
            let _ = timeout(REQUEST_TIMEOUT, stream.write_all(&reply.concat())).await;
        });
    }
}

async fn vouch(stream: &mut UnixStream, uid: u32, calls: &Semaphore, client: &Client) -> Result<v1::Grant, VouchError> {
    let mut bytes = Vec::new();
    let read = timeout(REQUEST_TIMEOUT, stream.take(MAX_REQUEST_BYTES + 1).read_to_end(&mut bytes)).await;
    if !matches!(read, Ok(Ok(count)) if count as u64 <= MAX_REQUEST_BYTES) {
        return Err(VouchError::RequestTooLargeOrSlow);
    }
    let asked = v1::VouchRequest::decode(&*bytes)?;
    let _permit = calls.acquire().await;
    let found = tokio::task::spawn_blocking(move || User::from_uid(uid.into())).await?;
    let user = found.map_err(|cause| VouchError::UserLookup { uid, cause })?.ok_or(VouchError::UnknownUser { uid })?;
    let request = &v1::VouchRequest { user: user.name, ..asked };
    Ok(client.trust(|mut stub| async move { stub.vouch(request.clone()).await }).await?)
}
