//! A watch that resumes by revision, so that no change is missed or repeated.

use berth_client::{CallError, Client};
use berth_proto::v1;
use tonic::{Status, Streaming};

use super::retry::{receive, retry_until_answered};
use crate::call;

pub struct ResumingWatch {
    client: Client,
    request: v1::WatchRequest,
    stream: Option<Streaming<v1::WatchEvent>>,
}

impl ResumingWatch {
    pub fn new(client: &Client, filter: v1::Filter, after: Option<u64>) -> Self {
        Self { client: client.clone(), request: v1::WatchRequest { after, filter: Some(filter) }, stream: None }
    }

    /// Opens the watch, and gives up at the client's timeout. In contrast, [`next`](Self::next) keeps trying for ever.
    pub async fn connect(&mut self) -> Result<(), CallError> {
        self.stream = Some(open(&self.client, &self.request).await?);
        Ok(())
    }

    /// The next event: a change, or only a newer revision to resume from.
    pub async fn next(&mut self) -> Result<v1::WatchEvent, Status> {
        loop {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => retry_until_answered("the cluster", || open(&self.client, &self.request)).await?,
            };
            if let Some(event) = receive(&self.client, &mut stream).await? {
                (self.stream, self.request.after) = (Some(stream), Some(event.revision));
                return Ok(event);
            }
        }
    }
}

async fn open(client: &Client, request: &v1::WatchRequest) -> Result<Streaming<v1::WatchEvent>, CallError> {
    call!(client.allocations.watch(*request))
}
