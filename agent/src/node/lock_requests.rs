//! Asks the gate for GPU locks, and keeps the locks that it grants. Each request runs on a thread of its own, because the
//! driver may block.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Poll;

use super::event::Event;
use crate::devices::gate::Gate;
use crate::devices::locks::GpuLock;
use crate::os::threads;
use crate::reconciler::{GpuFaults, LockOwner, LockRequester};

pub struct LockRequests {
    gate: Gate,
    /// Wakes the reconciler when a request has its answer.
    events: Sender<Event>,
    pending: BTreeMap<LockRequester, Receiver<Result<Vec<GpuLock>, GpuFaults>>>,
    locks: BTreeMap<LockRequester, Vec<GpuLock>>,
}

impl LockRequests {
    pub fn new(gate: Gate, events: Sender<Event>) -> Self {
        Self { gate, events, pending: BTreeMap::new(), locks: BTreeMap::new() }
    }

    /// Starts a request unless one is under way, and returns its answer once there is one.
    pub fn poll(&mut self, requester: &LockRequester, owner: LockOwner, gpus: &[String]) -> Poll<GpuFaults> {
        let answer = self.pending.entry(requester.clone()).or_insert_with(|| {
            let (reply, answer) = mpsc::channel();
            let (gate, gpus, events) = (self.gate.clone(), gpus.to_vec(), self.events.clone());
            // If the thread cannot start, `reply` is dropped, which is handled below.
            let _ = threads::spawn("gate", move || {
                let _ = reply.send(gate.lock(&gpus, owner));
                let _ = events.send(Event::Wake);
            });
            answer
        });
        let faults = match answer.try_recv() {
            Err(TryRecvError::Empty) => return Poll::Pending,
            Err(TryRecvError::Disconnected) => {
                gpus.iter().map(|gpu| (gpu.clone(), "the agent could not run its check".into())).collect()
            }
            Ok(Err(faults)) => faults,
            Ok(Ok(locks)) => {
                self.locks.insert(requester.clone(), locks);
                GpuFaults::new()
            }
        };
        self.pending.remove(requester);
        Poll::Ready(faults)
    }

    pub fn release(&mut self, requester: &LockRequester) {
        self.pending.remove(requester);
        self.locks.remove(requester);
    }

    /// A requester that needs no GPU has no locks.
    pub fn take_locks(&mut self, requester: &LockRequester) -> Vec<GpuLock> {
        self.locks.remove(requester).unwrap_or_default()
    }
}
