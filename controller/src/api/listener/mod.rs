//! The way in: each connection, and each call on it, is checked here before any service reads a request.

mod accept;
mod connection;
mod guard;
mod metering;

pub use accept::{ServeError, serve};
