//! One HTTP connection, kept open.

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// The error is the server's answer.
    pub async fn call(&mut self, method: &str, path: &str, body: String) -> Result<Value, String> {
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request = request.header("content-type", "application/json").body(body.into()).unwrap();
        self.0.ready().await.map_err(|error| error.to_string())?;
        let (head, body) = self.0.send_request(request).await.map_err(|error| error.to_string())?.into_parts();
        let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
        let answer = serde_json::from_slice(&body).ok().filter(|_| head.status.is_success());
        answer.ok_or_else(|| format!("{}: {}", head.status, String::from_utf8_lossy(&body)))
    }
}
