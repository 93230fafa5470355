//! Clients that wait at this controller for an agent to dial in with their output, or for their input.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use berth_ledger::NodeName;
use berth_proto::v1;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tonic::{Status, Streaming};

type Pipe<T> = mpsc::Sender<Result<T, Status>>;

pub enum ClientCall {
    Logs(Pipe<v1::Output>),
    Input(Box<Streaming<v1::Input>>, Pipe<v1::InputReceipt>),
}

impl ClientCall {
    pub fn fail(self, status: Status) {
        // The client may have left.
        match self {
            Self::Logs(pipe) => drop(pipe.try_send(Err(status))),
            Self::Input(_, pipe) => drop(pipe.try_send(Err(status))),
        }
    }
}

struct PendingRelay {
    node: NodeName,
    call: ClientCall,
    permit: OwnedSemaphorePermit,
    /// Dropped when the call is taken.
    _taken: oneshot::Sender<()>,
}

/// The waiting calls, by ticket.
#[derive(Default)]
pub struct PendingRelays(Mutex<HashMap<String, PendingRelay>>);

impl PendingRelays {
    fn pending(&self) -> MutexGuard<'_, HashMap<String, PendingRelay>> {
        self.0.lock().expect("no panic under this lock")
    }

    /// The receiver closes once the call has been taken.
    pub fn insert(
        &self,
        ticket: String,
        node: NodeName,
        call: ClientCall,
        permit: OwnedSemaphorePermit,
    ) -> oneshot::Receiver<()> {
        let (_taken, taken) = oneshot::channel();
        self.pending().insert(ticket, PendingRelay { node, call, permit, _taken });
        taken
    }

    /// A ticket counts only for the node that it was made for. Keep the permit for as long as the agent is connected.
    pub fn take(&self, ticket: &str, node: &NodeName) -> Option<(ClientCall, OwnedSemaphorePermit)> {
        let mut pending = self.pending();
        pending.get(ticket).filter(|relay| relay.node == *node)?;
        pending.remove(ticket).map(|relay| (relay.call, relay.permit))
    }
}
