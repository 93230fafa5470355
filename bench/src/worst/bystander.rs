//! Another user, who books a GPU again and again, and notes the longest wait for an answer.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use berth_client::{Address, Client};
use berth_harness::{Cluster, WAIT_TIMEOUT};
use berth_proto::v1;
use futures::future::join_all;

use crate::load::{self, new_key, timed};
use crate::requests::booking;

pub const USER: &str = "bystander";
/// A stall can seem shorter by this much.
const PAUSE: Duration = Duration::from_millis(25);

pub struct Bystander {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Duration>,
}

impl Bystander {
    /// Returns once it has been answered for the first time, which is not counted.
    pub fn start(cluster: &Cluster) -> Self {
        let controllers: Vec<Address> = cluster.addresses().iter().map(|address| address.parse().unwrap()).collect();
        let client = Client::new(&controllers, &cluster.credentials("user", USER), WAIT_TIMEOUT);
        let ((stop, stopped), (connected, first_answer)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            let (runtime, mut slowest) = (load::runtime(), Duration::ZERO);
            let mut ids = vec![runtime.block_on(book(&client))];
            connected.send(()).unwrap();
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                slowest = slowest.max(timed(|| ids.push(runtime.block_on(book(&client)))));
            }
            // It cancels only now, since the work that freed devices cause would be counted as the step's.
            runtime.block_on(join_all(ids.into_iter().rev().map(|id| cancel(&client, id))));
            slowest
        });
        first_answer.recv().unwrap();
        Self { stop, thread }
    }

    /// Returns its longest wait.
    pub fn stop(self) -> Duration {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}

async fn book(client: &Client) -> u64 {
    let create = &booking();
    client.allocations(|mut stub| async move { stub.create(create.clone()).await }).await.unwrap().id
}

async fn cancel(client: &Client, id: u64) {
    let cancel = &v1::CancelRequest { key: new_key(), id, ..Default::default() };
    client.allocations(|mut stub| async move { stub.cancel(cancel.clone()).await }).await.unwrap();
}
