//! Cuts an image into pieces that suit gRPC messages.

use std::io::{self, BufReader, Read};

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::format::{CHUNK_BYTES, read};

/// Sends on all that is read through it, in pieces that suit a gRPC message.
struct Relay<R, T> {
    input: R,
    sender: mpsc::Sender<T>,
    wrap: fn(Vec<u8>) -> T,
}

impl<R: Read, T> Read for Relay<R, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut chunk = Vec::with_capacity(buffer.len());
        let count = self.input.by_ref().take(buffer.len() as u64).read_to_end(&mut chunk)?;
        buffer[..count].copy_from_slice(&chunk);
        if count > 0 && self.sender.blocking_send((self.wrap)(chunk)).is_err() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(count)
    }
}

/// An image in pieces. It ends early if reading fails, which the checksum then shows.
pub fn chunks(input: impl Read + Send + 'static) -> ReceiverStream<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(4);
    let mut relay = BufReader::with_capacity(CHUNK_BYTES, Relay { input, sender, wrap: |chunk| chunk });
    std::thread::spawn(move || io::copy(&mut relay, &mut io::sink()));
    receiver.into()
}

/// Like `chunks`, for a receiver that does not look at the checksum. An incomplete image ends with an error.
pub fn checked_chunks(input: impl Read + Send + 'static) -> ReceiverStream<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::channel(4);
    let relay = BufReader::with_capacity(CHUNK_BYTES, Relay { input, sender: sender.clone(), wrap: Ok });
    std::thread::spawn(move || read(relay, |_, _| Ok(())).or_else(|cause| sender.blocking_send(Err(cause))).is_ok());
    receiver.into()
}
