//! Why credentials cannot be loaded or stored.

use std::io;
use std::path::PathBuf;

use super::socket_client::SocketError;
use crate::certificates::CertificateError;
use crate::identity::{Identity, Role};

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("{} is not a usable certificate: {cause}", path.display())]
    BadCertificate { path: PathBuf, cause: CertificateError },
    #[error("the key {} cannot be used with the certificate {}: {cause}", key.display(), cert.display())]
    BadKey { key: PathBuf, cert: PathBuf, cause: CertificateError },
    #[error("this needs a certificate with the role {needed}, but that of {:?} has the role {}", found.name, found.role)]
    WrongRole { needed: Role, found: Identity },
    #[error("{} gave no certificate: {cause}", path.display())]
    Socket { path: PathBuf, cause: SocketError },
}
