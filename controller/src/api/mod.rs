//! The gRPC API. `listener` takes each connection, `auth` says who is calling, and one module serves each service.
//!
//! A call that only the leader can answer is forwarded to it, by `service::routing`.

mod agents;
mod allocations;
mod auth;
mod cluster;
mod fleet;
mod health;
mod listener;
mod peer;
mod server;
mod service;
mod trust;

pub use auth::MAX_READING_THREADS;
pub use server::serve;
