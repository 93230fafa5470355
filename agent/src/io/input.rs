//! Passing a client's input to a running step, and the step's receipts back.

use std::time::Duration;

use berth_client::{Address, Credentials};
use berth_proto::v1;
use berth_proto::v1::agents_client::AgentsClient;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use super::access::OutputAccess;
use crate::os::{files, frames};

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Ends with the step, or when the client leaves. Nothing is kept here, because the client sends again what has no
/// receipt.
pub async fn receive(request: v1::OutputRequest, credentials: Credentials, access: OutputAccess) {
    let Ok(controller) = request.controller.parse::<Address>() else {
        return tracing::warn!("input was offered at {:?}, which is not an address", request.controller);
    };
    let (receipts, outgoing) = mpsc::channel(16);
    let first = v1::InputPiece { ticket: request.ticket.clone(), receipt: None };
    let rest =
        ReceiverStream::new(outgoing).map(|receipt| v1::InputPiece { ticket: String::new(), receipt: Some(receipt) });
    let mut client = AgentsClient::new(credentials.channel(&controller));
    let mut inputs = match client.receive_input(tokio_stream::once(first).chain(rest)).await {
        Ok(response) => response.into_inner(),
        Err(status) => {
            return tracing::debug!("input did not come from {controller}: {}", berth_client::describe_status(&status));
        }
    };
    let step = tokio::select! {
        step = connect(&request, &access) => step,
        () = receipts.closed() => return,
    };
    if let Some(step) = step {
        let (mut from_step, mut to_step) = step.into_split();
        let forward = async {
            while let Ok(Some(input)) = inputs.message().await {
                // If the step has gone, the reading of receipts below notices it.
                let _ = to_step.write_all(&frames::encode(&input)).await;
            }
        };
        let back = async {
            while let Ok(receipt) = frames::read(&mut from_step).await
                && receipts.send(receipt).await.is_ok()
            {}
        };
        tokio::select! {
            () = forward => return,
            () = back => {}
        }
    }
    let _ = receipts.send(v1::InputReceipt { ended: true, ..Default::default() }).await;
    // The connection must last until that has arrived.
    while let Ok(Some(_)) = inputs.message().await {}
}

/// Waits for the step to start. `None` if it has ended, or never ran.
async fn connect(request: &v1::OutputRequest, access: &OutputAccess) -> Option<UnixStream> {
    let folder = access.attempts.folder(request.attempt.unwrap_or_default().into());
    while !folder.ending_file(request.step).exists() && !folder.finished().exists() {
        let socket =
            files::with_short_path(&folder.input(request.step), |path| std::os::unix::net::UnixStream::connect(path));
        if let Ok(socket) = socket.and_then(|socket| socket.set_nonblocking(true).and(UnixStream::from_std(socket))) {
            return Some(socket);
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    None
}
