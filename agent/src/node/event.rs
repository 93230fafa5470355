//! What other threads ask of the reconciler's thread.

use std::time::Duration;

use berth_client::Address;
use berth_proto::v1;
use tokio::sync::oneshot;

use crate::reconciler::AttemptKey;

pub enum Event {
    /// `asked` is when the heartbeat that they answer was sent.
    Orders {
        orders: v1::Orders,
        asked: Duration,
    },
    /// The group's members have changed, and are to be stored.
    Controllers(Vec<Address>),
    /// The answer comes once the new identity is stored.
    NewIdentity(oneshot::Sender<()>),
    /// An operator has resumed the GPU of this UUID or index.
    GpuResumed(String),
    /// The answer is the attempt that this user's login should join.
    Login(String, oneshot::Sender<Option<AttemptKey>>),
    /// A supervisor or the gate has a result.
    Wake,
    /// The answer proves that the thread is not stuck.
    Ping(oneshot::Sender<()>),
    Quit,
}
