//! One HTTP connection to a peer's JSON API, kept open between calls.

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Transport(#[from] hyper::Error),
    #[error("{status}: {body}")]
    BadResponse { status: StatusCode, body: String },
    #[error("the answer has no {field}: {answer}")]
    MissingField { field: &'static str, answer: Value },
}

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn call(&mut self, method: &str, path: &str, body: String) -> Result<Value, CallError> {
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request = request.header("content-type", "application/json").body(body.into()).unwrap();
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let answer = serde_json::from_slice(&body).ok().filter(|_| head.status.is_success());
        answer
            .ok_or_else(|| CallError::BadResponse { status: head.status, body: String::from_utf8_lossy(&body).into() })
    }
}

/// Checks that a peer has accepted a job, which it shows with a number in `field` of its answer.
pub fn require_number(answer: Value, field: &'static str) -> Result<(), CallError> {
    if answer[field].is_u64() { Ok(()) } else { Err(CallError::MissingField { field, answer }) }
}
