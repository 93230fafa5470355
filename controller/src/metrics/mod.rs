//! What a controller tells Prometheus. docs/monitoring.md lists it.

mod controller;
mod fleet;

pub use controller::scrape;
