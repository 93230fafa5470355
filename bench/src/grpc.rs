//! The gRPC client that loads Berth and etcd alike. It reads of an answer only the fields that its caller declares.

use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

#[derive(Clone)]
pub struct Connection(Grpc<Channel>);

impl Connection {
    pub fn over(channel: Channel) -> Self {
        Self(Grpc::new(channel).max_decoding_message_size(berth_proto::MAX_REPLY_BYTES))
    }

    pub async fn call<A: Message + 'static, B: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        message: A,
    ) -> Result<B, Status> {
        self.0.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let path = PathAndQuery::from_static(path);
        Ok(self.0.unary(Request::new(message), path, ProstCodec::default()).await?.into_inner())
    }
}
