//! The agent's connection to a controller: heartbeats go out, and orders come back.
//!
//! `protocol` makes every decision and does no I/O. `connector` runs it over gRPC.

mod connector;
mod protocol;

pub(crate) use connector::Connector;
pub use protocol::{Action, ControllerSearch, KnownCluster, NodeSnapshot, Recovery, Session, SessionError};
