//! One open call that carries a leader's appends to a follower, one at a time. A message on it costs far less than a
//! call of its own.

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::schema::peer::peer_client::PeerClient;
use crate::schema::peer::{AppendRequest, AppendResponse};

/// An exchange consumes it and gives it back, so one that is abandoned leaves no unread answer behind.
pub(super) struct AppendStream {
    requests: mpsc::UnboundedSender<AppendRequest>,
    answers: Streaming<AppendResponse>,
}

impl AppendStream {
    pub async fn open(mut peer: PeerClient<Channel>, first: AppendRequest) -> Result<(Self, AppendResponse), Status> {
        let (requests, later) = mpsc::unbounded_channel();
        let all = tokio_stream::StreamExt::chain(tokio_stream::once(first), UnboundedReceiverStream::new(later));
        Self { requests, answers: peer.append(all).await?.into_inner() }.next_answer().await
    }

    /// False if it has ended while it was idle, as when the follower has restarted.
    pub fn is_open(&mut self) -> bool {
        self.answers.message().now_or_never().is_none()
    }

    pub async fn exchange(self, request: AppendRequest) -> Result<(Self, AppendResponse), Status> {
        // If the call has ended, its answers tell why.
        let _ = self.requests.send(request);
        self.next_answer().await
    }

    async fn next_answer(mut self) -> Result<(Self, AppendResponse), Status> {
        let answer = self.answers.message().await?.ok_or_else(|| Status::unavailable("it closed the stream"))?;
        Ok((self, answer))
    }
}
