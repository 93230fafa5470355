//! A local socket that hands each caller a short-lived certificate. The kernel says who is calling.
//!
//! The caller sends a `VouchRequest` and closes its side. The reply is one byte, then a `Grant` or a sentence.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::User;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::PrivateKey;
use crate::allowance::PerUserLimit;
use crate::{CallError, Client};
use berth_proto::v1;

/// In a job's environment, and wherever the socket is not at its usual place.
pub const SOCKET_VARIABLE: &str = "BERTH_SOCKET";

const GRANTED: u8 = 0;
const REFUSED: u8 = 1;
const MAX_REQUEST_BYTES: u64 = 4096;
const CALLERS_PER_USER: usize = 256;
/// The controllers set a daemon no limit, so its users' calls wait here.
const CALLS_PER_USER: usize = 4;
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a socket gave no certificate.
#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    /// The daemon refused, with this message.
    #[error("{message}")]
    Refused { message: String },
    #[error("it closed without an answer")]
    NoAnswer,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
}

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

pub(super) fn request_certificate(path: &Path, job: u64) -> Result<(v1::Grant, PrivateKey), SocketError> {
    let key = PrivateKey::generate();
    let exchange = || {
        let mut stream = net::UnixStream::connect(path)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        // A refusal may come, and the socket close, before the request is written. The reply then says why.
        let _ = stream
            .write_all(&v1::VouchRequest { public_key: key.public_key(), job, ..Default::default() }.encode_to_vec());
        let _ = stream.shutdown(std::net::Shutdown::Write);
        let mut reply = Vec::new();
        match stream.read_to_end(&mut reply) {
            Err(error) if reply.is_empty() => Err(error),
            _ => Ok(reply),
        }
    };
    let give_up = Instant::now() + RESTART_TIMEOUT;
    let mut reply: io::Result<Vec<u8>> = exchange();
    while is_unserved(&reply) && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(50));
        reply = exchange();
    }
    match reply?.split_first() {
        Some((&GRANTED, grant)) => Ok((v1::Grant::decode(grant)?, key)),
        Some((_, message)) => Err(SocketError::Refused { message: String::from_utf8_lossy(message).into_owned() }),
        None => Err(SocketError::NoAnswer),
    }
}

/// As while its daemon restarts.
fn is_unserved(reply: &io::Result<Vec<u8>>) -> bool {
    let is_gone = |error: &io::Error| matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset);
    reply.as_ref().map_or_else(is_gone, Vec::is_empty)
}

/// Open to every user. It replaces a socket that nobody serves any more, in one step, so no client finds it missing.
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
        let (place, calls, client) =
            (callers.for_user(&user).try_acquire_owned(), calls.for_user(&user), cluster.borrow().clone());
        tokio::spawn(async move {
            let answer = match &place {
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
    let _turn = calls.acquire().await;
    let found = tokio::task::spawn_blocking(move || User::from_uid(uid.into())).await?;
    let user = found.map_err(|cause| VouchError::UserLookup { uid, cause })?.ok_or(VouchError::UnknownUser { uid })?;
    let request = &v1::VouchRequest { user: user.name, ..asked };
    Ok(client.trust(|mut stub| async move { stub.vouch(request.clone()).await }).await?)
}
