//! Asks a local socket for a short-lived certificate. `trust::socket` is the other end.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net;
use std::path::Path;
use std::time::{Duration, Instant};

use berth_proto::v1;
use prost::Message;

use crate::certificates::PrivateKey;

pub(crate) const GRANTED: u8 = 0;

pub(crate) const REFUSED: u8 = 1;

const RESTART_TIMEOUT: Duration = Duration::from_secs(10);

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

/// Whether nobody is serving the socket, as happens while its daemon restarts.
fn is_unserved(reply: &io::Result<Vec<u8>>) -> bool {
    let is_gone = |error: &io::Error| matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset);
    reply.as_ref().map_or_else(is_gone, Vec::is_empty)
}
