//! What other threads ask of the reconciler's thread.

use std::time::Duration;

use berth_client::Address;
use berth_proto::v1;
use tokio::sync::oneshot;

use crate::reconciler::AttemptKey;

pub enum Event {
    Orders {
        orders: v1::Orders,
        asked: Duration,
    },
    Controllers(Vec<Address>),
    /// The answer comes once the new identity is stored.
    NewIdentity(oneshot::Sender<()>),
    /// An operator has resumed the GPU of this UUID or index.
    GpuResumed(String),
    /// The answer is the attempt that this user's login should join.
    Login(String, oneshot::Sender<Option<AttemptKey>>),
    /// A supervisor or the gate has something to say.
    Wake,
    /// The answer proves that the keeper comes round.
    Ping(oneshot::Sender<()>),
    Quit,
}
