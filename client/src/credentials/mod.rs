//! The CAs that a process trusts, and the certificate and key that it presents. They can change while in use.

mod error;
mod loaded;
mod socket_client;
mod source;
mod store;

pub use error::TrustError;
pub use loaded::LoadedCredentials;
pub use socket_client::SocketError;
pub(crate) use socket_client::{GRANTED, REFUSED};
pub use source::CredentialSource;
pub use store::Credentials;
