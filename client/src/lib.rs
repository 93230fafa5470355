//! Connections to the controllers: certificates, mutual TLS, and calls that ride out elections.

pub mod allowance;
mod client;
mod controllers;
pub mod heartbeat;
pub mod trust;
pub use client::{CallError, Client, describe_status, is_transient};
pub use controllers::{MEMBERS_HEADER, members_from_metadata};
pub use trust::{Address, CONTROLLER_DNS_NAME, Credentials, Identity, InvalidAddress, InvalidRole, Role, TrustError};
