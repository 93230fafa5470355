//! Writes and reads an image.
//!
//! Layout: the magic line, the format, the authority, each row's key and value, an empty key, and the SHA-256 of all
//! that. Numbers are big-endian u32, and each string of bytes follows its length.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use sha2::{Digest, Sha256};

use crate::state::Row;
use crate::storage::column_families::FORMAT;

const MAGIC: &[u8; 13] = b"berth-ledger\n";
pub(super) const CHUNK_BYTES: usize = 256 << 10;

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

/// The rows given to `row` can be trusted only once this has succeeded.
pub fn read(input: impl Read, mut row: impl FnMut(Vec<u8>, Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    let mut input = Hashed { input, hash: Sha256::new() };
    read_format(&mut input)?;
    let _authority = sized(&mut input)?;
    while let Some((key, value)) = read_row(&mut input)? {
        row(key, value)?;
    }
    input.finish()
}

pub(super) fn read_format(input: &mut impl Read) -> io::Result<()> {
    if take(input, MAGIC.len()).ok().as_deref() != Some(MAGIC) {
        return Err(invalid("it is not a Berth backup"));
    }
    match number(input)? {
        // Rows of an older format are migrated by the group's first leader.
        1..=FORMAT => Ok(()),
        format => Err(invalid(format!("it has format {format}, and this release reads up to {FORMAT}"))),
    }
}

pub(super) fn read_row(input: &mut impl Read) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
    let key = sized(input)?;
    if key.is_empty() { Ok(None) } else { Ok(Some((key, sized(input)?))) }
}

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// Allocates little until bytes arrive, so a damaged length costs nothing.
fn take(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(CHUNK_BYTES));
    if input.take(count as u64).read_to_end(&mut bytes)? < count {
        return Err(invalid("it is damaged or cut short"));
    }
    Ok(bytes)
}

fn number(input: &mut impl Read) -> io::Result<u32> {
    Ok(take(input, 4)?.into_iter().fold(0, |number, byte| number << 8 | u32::from(byte)))
}

pub(super) fn sized(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let count = number(input)?;
    take(input, count as usize)
}

pub(super) struct Hashed<R> {
    pub(super) input: R,
    pub(super) hash: Sha256,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| self.hash.update(&buffer[..count]))
    }
}

impl<R: Read> Hashed<R> {
    /// All that is left must be the checksum of what was read.
    pub(super) fn finish(mut self) -> io::Result<()> {
        let expected = self.hash.finalize();
        if *take(&mut self.input, expected.len())? != *expected || take(&mut self.input, 1).is_ok() {
            return Err(invalid("it is damaged or cut short: its checksum does not match"));
        }
        Ok(())
    }
}

/// Checks an image on disk, and rewinds it.
pub fn verify_file(mut file: File) -> io::Result<File> {
    file.rewind()?;
    read(BufReader::new(&file), |_, _| Ok(()))?;
    file.rewind()?;
    Ok(file)
}
