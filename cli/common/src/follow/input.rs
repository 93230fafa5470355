//! Sends input to a step on one node. If the connection breaks, it resends whatever was not acknowledged.

use std::collections::VecDeque;

use berth_client::{CallError, Client};
use berth_proto::v1;
use berth_proto::v1::input::Content;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::retry::{RETRY_PAUSE, receive};

/// The most messages that may be waiting for a receipt. Together they must stay well within the connection's
/// flow-control window, which other calls share.
const MAX_IN_FLIGHT: usize = 8;

type Connection = (mpsc::UnboundedSender<v1::Input>, Streaming<v1::InputReceipt>);

pub struct InputSender<T> {
    client: Client,
    /// Gives the node to send to, or `None` while the job has no node. It is called for each connection, because a job
    /// whose launch failed may have moved.
    target: T,
    writer: u64,
    sent: u64,
    in_flight: VecDeque<v1::Input>,
    connection: Option<Connection>,
}

impl<T: Fn() -> Option<v1::input::Target>> InputSender<T> {
    pub fn new(client: &Client, target: T) -> Self {
        let writer = uuid::Uuid::new_v4().as_u64_pair().1;
        Self { client: client.clone(), target, writer, sent: 0, in_flight: VecDeque::new(), connection: None }
    }

    /// Sends all of `contents`, and connects only once there is something to send. Returns when the step has taken
    /// everything, or can take no more.
    pub async fn run(mut self, mut contents: mpsc::Receiver<Content>) -> Result<(), Status> {
        let mut has_more = true;
        while has_more || !self.in_flight.is_empty() {
            if self.connection.is_none() && !self.in_flight.is_empty() {
                self.connection = Some(self.connect().await?);
            }
            let has_room = self.in_flight.len() < MAX_IN_FLIGHT;
            let is_connected = self.connection.is_some();
            tokio::select! {
                content = contents.recv(), if has_more && has_room => match content {
                    Some(content) => self.send(content),
                    None => has_more = false,
                },
                receipt = self.next_receipt(), if is_connected => match receipt? {
                    Some(receipt) if receipt.ended => break,
                    Some(receipt) if !receipt.reads && self.in_flight.iter().any(is_data) => break,
                    Some(receipt) => self.in_flight.retain(|input| input.sequence > receipt.sequence),
                    None => self.connection = None,
                },
            }
        }
        Ok(())
    }

    /// Waits for the step to start, and returns its first receipt, which says what input it accepts.
    pub async fn first_receipt(mut self) -> Result<v1::InputReceipt, Status> {
        loop {
            self.connection = Some(self.connect().await?);
            if let Some(receipt) = self.next_receipt().await? {
                return Ok(receipt);
            }
        }
    }

    fn send(&mut self, content: Content) {
        self.sent += 1;
        let input = v1::Input { target: None, writer: self.writer, sequence: self.sent, content: Some(content) };
        // A failed send can be ignored, because the stream of receipts also shows that the call has broken.
        if let Some((inputs, _)) = &self.connection {
            let _ = inputs.send(input.clone());
        }
        self.in_flight.push_back(input);
    }

    async fn next_receipt(&mut self) -> Result<Option<v1::InputReceipt>, Status> {
        let Some((_, receipts)) = &mut self.connection else { return Ok(None) };
        receive(&self.client, receipts).await
    }

    /// Keeps trying until it connects. It does not report a long wait, because the code that reads the output already
    /// does.
    async fn connect(&self) -> Result<Connection, Status> {
        loop {
            if let Some(target) = (self.target)() {
                let call = self.client.allocations(|mut stub| {
                    let (inputs, queue) = mpsc::unbounded_channel();
                    let first = v1::Input { target: Some(target.clone()), ..Default::default() };
                    for input in [first].into_iter().chain(self.in_flight.clone()) {
                        let _ = inputs.send(input);
                    }
                    async move {
                        let response = stub.send_input(UnboundedReceiverStream::new(queue)).await?;
                        Ok(response.map(|receipts| (inputs, receipts)))
                    }
                });
                match call.await {
                    Ok(connection) => return Ok(connection),
                    Err(CallError::Refused(status)) => return Err(status),
                    Err(CallError::Unanswered(_)) => {}
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn is_data(input: &v1::Input) -> bool {
    matches!(input.content, Some(Content::Data(_)))
}
