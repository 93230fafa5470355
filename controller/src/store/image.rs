//! The tables as one checksummed stream of bytes: a snapshot on its way to a follower, or a backup file.
//!
//! Layout: the magic line, the format, the authority, each row's key and value, an empty key, and the SHA-256 of all
//! that. Numbers are big-endian u32, and each string of bytes follows its length.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

use super::FORMAT;
use crate::state::Row;

const MAGIC: &[u8; 13] = b"berth-ledger\n";

/// `authority` identifies the cluster's CA in a backup, and is empty in a snapshot.
pub fn write(mut out: impl Write, authority: &[u8], rows: impl Iterator<Item = io::Result<Row>>) -> io::Result<()> {
    let mut hash = Sha256::new();
    let mut put = |bytes: &[u8]| {
        hash.update(bytes);
        out.write_all(bytes)
    };
    put(MAGIC)?;
    put(&FORMAT.to_be_bytes())?;
    let mut put_sized = |bytes: &[u8]| {
        put(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes())?;
        put(bytes)
    };
    put_sized(authority)?;
    for row in rows {
        let (key, value) = row?;
        put_sized(&key)?;
        put_sized(&value)?;
    }
    put_sized(&[])?;
    out.write_all(&hash.finalize())?;
    out.flush()
}

/// Returns the authority. The rows given to `row` can be trusted only once this has succeeded.
pub fn read(input: impl Read, mut row: impl FnMut(Vec<u8>, Vec<u8>) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut input = Hashed { input, hash: Sha256::new() };
    if input.take(MAGIC.len()).ok().as_deref() != Some(MAGIC) {
        return Err(invalid("it is not a Berth backup"));
    }
    match input.number()? {
        FORMAT => {}
        format => return Err(invalid(format!("it has format {format}, and this release reads format {FORMAT}"))),
    }
    let authority = input.sized()?;
    while let Some(key) = Some(input.sized()?).filter(|key| !key.is_empty()) {
        row(key, input.sized()?)?;
    }
    let expected = input.hash.clone().finalize();
    if *input.take(expected.len())? != *expected || input.take(1).is_ok() {
        return Err(invalid("it is damaged: its checksum does not match"));
    }
    Ok(authority)
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

struct Hashed<R> {
    input: R,
    hash: Sha256,
}

impl<R: Read> Hashed<R> {
    /// Allocates only as bytes arrive, so a damaged length costs nothing.
    fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.input.by_ref().take(count as u64).read_to_end(&mut bytes)? < count {
            return Err(invalid("it is damaged or cut short"));
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn number(&mut self) -> io::Result<u32> {
        Ok(self.take(4)?.into_iter().fold(0, |number, byte| number << 8 | u32::from(byte)))
    }

    fn sized(&mut self) -> io::Result<Vec<u8>> {
        let count = self.number()?;
        self.take(count as usize)
    }
}

/// An image in pieces that suit a gRPC message. It ends early if reading fails, which the checksum then shows.
pub fn chunks(mut image: impl Read + Send + 'static) -> tokio_stream::wrappers::ReceiverStream<Vec<u8>> {
    const CHUNK_BYTES: u64 = 256 << 10;
    let (sender, receiver) = tokio::sync::mpsc::channel(4);
    std::thread::spawn(move || {
        let mut chunk = Vec::new();
        while image.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).is_ok_and(|count| count > 0)
            && sender.blocking_send(std::mem::take(&mut chunk)).is_ok()
        {}
    });
    receiver.into()
}
