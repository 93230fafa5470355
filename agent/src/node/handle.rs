//! How the async thread talks to the reconciler's thread.

use std::convert::Infallible;
use std::sync::mpsc::Sender;
use std::time::Duration;

use berth_client::Address;
use berth_daemon::watchdog;
use berth_proto::v1;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::event::Event;
use crate::io::OutputAccess;

/// The running reconciler. Dropping it ends the reconciler's thread, but no job.
pub struct ReconcilerHandle {
    pub output: OutputAccess,
    pub gpu_loads: watch::Receiver<Vec<v1::GpuLoad>>,
    pub(super) events: Sender<Event>,
    pub(super) _background_tasks: JoinSet<()>,
}

impl ReconcilerHandle {
    /// `asked` is when the heartbeat that the orders answer was sent.
    pub fn apply_orders(&self, orders: v1::Orders, asked: Duration) {
        let _ = self.events.send(Event::Orders { orders, asked });
    }

    pub fn save_controllers(&self, controllers: Vec<Address>) {
        let _ = self.events.send(Event::Controllers(controllers));
    }

    pub async fn new_identity(&self) {
        let (stored, answer) = oneshot::channel();
        let _ = self.events.send(Event::NewIdentity(stored));
        let _ = answer.await;
    }

    /// Calls `pulse` at intervals, for as long as the reconciler's thread answers.
    pub fn feed_watchdog(&self, pulse: fn()) -> impl Future<Output = Infallible> + use<> {
        let events = self.events.clone();
        watchdog::ping_while_healthy(pulse, move || {
            let (ping, answer) = oneshot::channel();
            let _ = events.send(Event::Ping(ping));
            async { answer.await.is_ok() }
        })
    }

    pub fn clear_gpu_fault(&self, gpu: String) {
        let _ = self.events.send(Event::GpuResumed(gpu));
    }
}

impl Drop for ReconcilerHandle {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Quit);
    }
}
