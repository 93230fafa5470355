//! Where credentials come from: three files, or a local socket.

use std::fs::{self};
use std::path::{Path, PathBuf};

use super::error::TrustError;
use super::socket_client::request_certificate;
use crate::address::{Address, controllers_of};

#[derive(Clone)]
pub enum CredentialSource {
    Files {
        ca: PathBuf,
        cert: PathBuf,
        key: PathBuf,
    },
    /// The socket of a login node or an agent. `job` is the allocation that this process runs in, or 0.
    Socket {
        path: PathBuf,
        job: u64,
    },
}

/// The PEM of the CAs, the certificate and the key.
pub(super) type Pems = [Vec<u8>; 3];

impl CredentialSource {
    pub(super) fn fetch(&self) -> Result<(Pems, Vec<Address>), TrustError> {
        let read = |path: &Path| match fs::read(path) {
            Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.as_bytes().to_vec()),
            Err(cause) => Err(TrustError::Unreadable { path: path.into(), cause }),
        };
        match self {
            Self::Files { ca, cert, key } => Ok(([read(ca)?, read(cert)?, read(key)?], Vec::new())),
            Self::Socket { path, job } => {
                let (grant, key) = request_certificate(path, *job)
                    .map_err(|cause| TrustError::Socket { path: path.clone(), cause })?;
                let controllers = controllers_of(&grant);
                Ok(([grant.authorities, grant.certificate, key.pem()].map(String::into_bytes), controllers))
            }
        }
    }
}
