//! What all the gRPC services share: their state, the way to the leader, and reads of the replica.

mod actions;
mod leader_call;
mod lookup;
mod pending_relays;
mod reads;
mod routing;
mod shared;
mod subscriptions;

pub use leader_call::{LeaderCall, unexpected_outcome};
pub use pending_relays::ClientCall;
pub use routing::Route;
pub(crate) use routing::lead_or_forward;
pub use shared::{ReplyStream, RpcResult, Service, task_failure_status};
pub use subscriptions::{Next, Subscription, Subscriptions, Topics};
