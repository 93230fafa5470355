//! Connections to the controllers: certificates, mutual TLS, and calls that are retried through elections.
//!
//! `certificates` reads and makes certificates. `credentials` holds this process's own. [`Client`] uses them to call
//! the controllers, `retry` finds one that answers, and [`trust`] obtains and renews the certificates.

mod address;
mod call_error;
mod certificates;
mod client;
mod connection;
mod controllers;
mod credentials;
mod identity;
mod metadata;
mod per_user_limit;
mod retry;
pub mod trust;

pub use address::{Address, InvalidAddress};
pub use call_error::{CallError, OLDER_CONTROLLER, describe_status, is_transient};
pub use client::Client;
pub use credentials::{Credentials, TrustError};
pub use identity::{CONTROLLER_DNS_NAME, Identity, InvalidRole, Role};
pub use metadata::{MEMBERS_HEADER, members_from_metadata};
pub use per_user_limit::PerUserLimit;
