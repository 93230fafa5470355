//! An image on disk, read as tables, so that a backup of any size can be checked without holding it in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use super::format::{CHUNK_BYTES, Hashed, invalid, read_format, read_row, sized};
use crate::state::{Row, Tables};

pub struct ImageFile {
    file: File,
    pub authority: Vec<u8>,
    first_row: u64,
    /// Where some of the rows begin, by their keys: one in each stretch of `CHUNK_BYTES`.
    marks: BTreeMap<Box<[u8]>, u64>,
}

/// A reader with its own position, so that several can read one file at once.
struct Cursor<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&count| self.at += count as u64)
    }
}

impl ImageFile {
    pub fn open(file: File) -> io::Result<Self> {
        let mut head = Cursor { file: &file, at: 0 };
        read_format(&mut head)?;
        // The checksum is verified before any length in the file is trusted.
        check_sum(&file)?;
        let (authority, first_row) = (sized(&mut head)?, head.at);
        let mut image = Self { file, authority, first_row, marks: BTreeMap::new() };
        let (mut marks, mut next_mark, mut at, mut previous) = (BTreeMap::new(), 0, first_row, Box::default());
        for row in image.rows() {
            let (key, value) = row?;
            if key <= previous {
                return Err(invalid("its rows are out of order"));
            }
            if at >= next_mark {
                marks.insert(key.clone(), at);
                next_mark = at + CHUNK_BYTES as u64;
            }
            at += (2 * size_of::<u32>() + key.len() + value.len()) as u64;
            previous = key;
        }
        image.marks = marks;
        Ok(image)
    }

    pub fn rows(&self) -> impl Iterator<Item = io::Result<Row>> + use<'_> {
        self.rows_from(self.first_row)
    }

    fn rows_from(&self, at: u64) -> impl Iterator<Item = io::Result<Row>> + use<'_> {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, Cursor { file: &self.file, at });
        let rows = std::iter::from_fn(move || read_row(&mut input).transpose()).fuse();
        rows.map(|row| row.map(|(key, value)| (key.into(), value.into())))
    }
}

fn check_sum(file: &File) -> io::Result<()> {
    let summed = file.metadata()?.len().saturating_sub(Sha256::output_size() as u64);
    let input = BufReader::with_capacity(CHUNK_BYTES, Cursor { file, at: 0 });
    let mut hashed = Hashed { input, hash: Sha256::new() };
    io::copy(&mut hashed.by_ref().take(summed), &mut io::sink())?;
    hashed.finish()
}

impl Tables for ImageFile {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.scan(key).next().transpose()?.filter(|(found, _)| **found == *key).map(|(_, value)| value.into()))
    }

    fn scan(&self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'_> {
        let (table, first) = (first[0], Box::<[u8]>::from(first));
        let mark = self.marks.range(..=first.clone()).next_back().map_or(self.first_row, |(_, &at)| at);
        let rows = self.rows_from(mark).skip_while(move |row| row.as_ref().is_ok_and(|(key, _)| *key < first));
        rows.take_while(move |row| row.as_ref().map_or(true, |(key, _)| key[0] == table))
    }
}
