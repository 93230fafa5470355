//! Why a certificate or a key cannot be read or made.

use berth_ledger::{InvalidName, Time};
use tokio_rustls::rustls::pki_types::pem;
use tokio_rustls::rustls::server::VerifierBuilderError;
use x509_parser::error::X509Error;

use crate::identity::Identity;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("it has no PEM certificate")]
    NoCertificate,
    #[error("its subject needs a name (CN) and a role (OU), such as user or agent")]
    NoIdentity,
    #[error("it is for {found}, and this process is {expected}")]
    WrongHolder { found: Identity, expected: Identity },
    #[error("it is not an unencrypted PKCS#8 key; `openssl pkcs8 -topk8 -nocrypt` converts one")]
    NotPkcs8,
    #[error("the key: {0}")]
    PublicKey(rcgen::Error),
    #[error("the key is not the key of this certificate")]
    WrongKey,
    #[error("it is not a CA's certificate: it lacks the basic constraint CA:TRUE")]
    NotCa,
    #[error("its subject cannot be copied exactly; use a CA whose subject repeats no attribute")]
    UnusableCaSubject,
    #[error("the CA expired at {at}; `berth cert init` makes another")]
    CaExpired { at: Time },
    #[error("--host: {0:?} is not a host name or an IP address, without a port")]
    InvalidHost(String),
    #[error("--host: the limit is {max} names")]
    TooManyHosts { max: usize },
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    Der(#[from] x509_parser::nom::Err<X509Error>),
    #[error(transparent)]
    Signing(#[from] rcgen::Error),
    #[error(transparent)]
    Date(#[from] time::error::ComponentRange),
    #[error(transparent)]
    Verifier(#[from] VerifierBuilderError),
    #[error(transparent)]
    Tls(#[from] tokio_rustls::rustls::Error),
}
