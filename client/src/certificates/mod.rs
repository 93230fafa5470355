//! X.509 certificates and their keys: reading them, and making them.

mod crypto;
mod error;
mod parse;
mod signer;

pub(crate) use crypto::crypto_provider;
pub use crypto::{install_crypto_provider, now};
pub use error::CertificateError;
pub(crate) use parse::certificates_from_pem;
pub use parse::{CaBundle, CaCertificate, LeafCertificate, Voucher, digest};
pub use signer::{CertificateSigner, CertificateSpec, PrivateKey, check_name};
