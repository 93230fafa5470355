//! Counts the memory that a call's messages take against its user's allowance, from the first byte to the last.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use berth_proto::convert::InvalidMessage;
use berth_proto::decoded_size::{DecodedSize, RequestSchemas};
use futures::task::AtomicWaker;
use http_body::Frame;
use prost::bytes::{Bytes, BytesMut};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request, Uri};

use crate::api::auth::{Allowance, UNCOUNTED_BYTES};

/// Each gRPC message begins with a flag and its length.
const PREFIX_BYTES: usize = 5;
/// A request that is no longer than this cannot take much memory, whatever is in it.
const MAX_UNEXAMINED_BYTES: usize = 512;
const BATCH_PATH: &str = "/berth.v1.Allocations/BatchCreate";
const MAX_BATCH_SIZE: usize = 1000;

/// A call of a user. It lasts until its last reply has left the controller.
pub(super) struct MeteredCall {
    allowance: Arc<Allowance>,
    _permit: OwnedSemaphorePermit,
    /// A relay's messages are small, and relays have a limit of their own.
    counts_replies: bool,
    /// A buffer keeps the size of the largest message that it has held, so that is what counts.
    largest_request: AtomicUsize,
    largest_reply: AtomicUsize,
    is_sending: AtomicBool,
    sent: AtomicWaker,
}

impl MeteredCall {
    pub fn new(allowance: Arc<Allowance>, permit: OwnedSemaphorePermit, counts_replies: bool) -> Arc<Self> {
        let (largest_request, largest_reply, is_sending, sent) = Default::default();
        Arc::new(Self { allowance, _permit: permit, counts_replies, largest_request, largest_reply, is_sending, sent })
    }

    pub fn meter_requests(self: &Arc<Self>, request: Request<Body>, schemas: Arc<RequestSchemas>) -> Request<Body> {
        let (call, uri) = (self.clone(), request.uri().clone());
        request.map(|body| Body::new(Requests { call, schemas, uri, body, read: BytesMut::new() }))
    }

    pub fn meter_replies(self: Arc<Self>, body: Body, is_stream: bool) -> Body {
        Body::new(Replies { call: self, body, is_stream })
    }

    fn make_room(&self, largest: &AtomicUsize, bytes: usize) -> Result<(), Status> {
        let counted = largest.load(Ordering::Relaxed);
        if bytes > counted.max(UNCOUNTED_BYTES) {
            self.allowance.take_buffer(bytes - counted)?;
            largest.store(bytes, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        self.allowance.return_buffer(*self.largest_request.get_mut() + *self.largest_reply.get_mut());
    }
}

/// Passes a message on only once it is whole, and there is room for it as it will be when decoded.
struct Requests {
    call: Arc<MeteredCall>,
    schemas: Arc<RequestSchemas>,
    uri: Uri,
    body: Body,
    read: BytesMut,
}

impl Requests {
    fn take_message(&mut self) -> Result<Option<BytesMut>, Status> {
        let Some(&[_, ref length @ ..]) = self.read.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let (call, length) = (&self.call, u32::from_be_bytes(*length) as usize);
        if length > call.allowance.max_request_bytes() {
            // tonic refuses it unread, and says what the limit is.
            return Ok(Some(std::mem::take(&mut self.read)));
        }
        call.make_room(&call.largest_request, length)?;
        let Some(message) = self.read.get(PREFIX_BYTES..PREFIX_BYTES + length) else { return Ok(None) };
        if length > MAX_UNEXAMINED_BYTES {
            let DecodedSize { bytes, messages } = self.schemas.decoded_size(self.uri.path(), message);
            if self.uri.path() == BATCH_PATH && messages > MAX_BATCH_SIZE {
                let cause = format!("there are {messages}; the limit is {MAX_BATCH_SIZE}");
                return Err(InvalidMessage::field("requests", cause).into());
            }
            call.make_room(&call.largest_request, bytes)?;
        }
        Ok(Some(match self.read.len() - PREFIX_BYTES - length {
            0 => std::mem::take(&mut self.read),
            _ => self.read.split_to(PREFIX_BYTES + length),
        }))
    }
}

impl http_body::Body for Requests {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(message) = self.take_message()? {
                return Poll::Ready(Some(Ok(Frame::data(message.freeze()))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => self.read.extend_from_slice(&data),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None if self.read.is_empty() => return Poll::Ready(None),
                // tonic says that it is cut short.
                None => return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read).freeze())))),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.body.is_end_stream()
    }
}

struct Replies {
    call: Arc<MeteredCall>,
    body: Body,
    is_stream: bool,
}

/// Bytes on their way out. HTTP/2 drops them once they are written.
struct Sending {
    data: Bytes,
    call: Arc<MeteredCall>,
}

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.call.is_sending.store(false, Ordering::Release);
        self.call.sent.wake();
    }
}

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        // A stream makes its next messages only once the last have gone, so a reader that stalls holds one frame.
        if self.is_stream {
            self.call.sent.register(context.waker());
            if self.call.is_sending.load(Ordering::Acquire) {
                return Poll::Pending;
            }
        }
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else { return Poll::Ready(None) };
        let call = self.call.clone();
        let bytes = frame.data_ref().filter(|_| call.counts_replies).map_or(0, Bytes::len);
        if let Err(refusal) = call.make_room(&call.largest_reply, bytes) {
            self.body = Body::empty();
            // A write may have taken effect, so the caller must take its outcome as unknown.
            let mut trailers = HeaderMap::new();
            Status::unavailable(refusal.message()).add_header(&mut trailers)?;
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        Poll::Ready(Some(Ok(frame.map_data(|data| {
            call.is_sending.store(true, Ordering::Release);
            Bytes::from_owner(Sending { data, call })
        }))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
