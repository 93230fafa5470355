//! Retries calls and reopens streams until a controller answers.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use berth_client::{CallError, Client, is_transient};
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use crate::terminal;

/// How long to wait before telling the user. An election takes less, so it causes no message.
const NOTIFY_AFTER: Duration = Duration::from_secs(3);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Runs `call` until a controller answers, however long that takes, and tells the user if it is long.
pub async fn retry_until_answered<T, F>(waiting_for: impl Display, call: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, CallError>>,
{
    let mut answer = pin!(async {
        loop {
            match call().await {
                Ok(answer) => return Ok(answer),
                Err(CallError::Refused(status)) => return Err(status),
                Err(CallError::Unanswered(_)) => sleep(RETRY_PAUSE).await,
            }
        }
    });
    if let Ok(answer) = timeout(NOTIFY_AFTER, &mut answer).await {
        return answer;
    }
    terminal::note(format_args!("waiting for {waiting_for}; still trying"));
    answer.await.inspect(|_| terminal::note(format_args!("no longer waiting for {waiting_for}")))
}

/// Returns the next message, or `None` if the stream has broken and must be opened again.
pub async fn receive<T>(client: &Client, stream: &mut Streaming<T>) -> Result<Option<T>, Status> {
    match stream.message().await {
        Ok(Some(message)) => Ok(Some(message)),
        Err(status) if !is_transient(&status) => Err(status),
        Ok(None) | Err(_) => {
            client.try_next_controller();
            sleep(RETRY_PAUSE).await;
            Ok(None)
        }
    }
}
