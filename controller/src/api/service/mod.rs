//! What all the gRPC services share.

pub mod actions;
pub mod routing;
pub mod subscriptions;
