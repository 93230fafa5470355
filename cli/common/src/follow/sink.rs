//! Writes a job's output to this process's streams, to files, or as JSON lines.

use std::fs::File;
use std::io::{stderr, stdout};
use std::sync::Arc;

use serde_json::json;

use crate::failure::{Context, Result};
use crate::{terminal, text};

#[derive(Clone)]
pub enum Sink {
    /// Output and errors each go to their file, or else to the same stream of this process. With `spare_stdout`, output
    /// goes to standard error, which leaves standard output for the command's own JSON.
    Plain { files: [Option<Arc<File>>; 2], spare_stdout: bool },
    /// Each piece becomes one line of JSON.
    Json,
}

impl Sink {
    pub const PLAIN: Self = Self::Plain { files: [None, None], spare_stdout: false };
}

/// Writes one node's output, or its errors, to the sink.
pub struct StreamWriter {
    sink: Sink,
    node: String,
    is_stderr: bool,
    /// The first bytes of a UTF-8 character that the next piece will complete.
    partial_character: Vec<u8>,
}

impl StreamWriter {
    pub fn new(sink: Sink, node: &str, is_stderr: bool) -> Self {
        Self { sink, node: node.to_owned(), is_stderr, partial_character: Vec::new() }
    }

    /// Writes on another thread, so that a slow reader delays neither signals nor the connection's pings.
    pub async fn write(&mut self, piece: Vec<u8>) -> Result<()> {
        let (bytes, file, to_stderr) = match &self.sink {
            Sink::Plain { files, spare_stdout } => {
                (piece, files[usize::from(self.is_stderr)].clone(), self.is_stderr || *spare_stdout)
            }
            Sink::Json => (self.json_line(piece).into_bytes(), None, false),
        };
        let write = move || match file {
            Some(file) => terminal::write(file, &bytes),
            None if to_stderr => terminal::write(stderr(), &bytes),
            None => terminal::write(stdout(), &bytes),
        };
        tokio::task::spawn_blocking(write).await.context("cannot write the output")?
    }

    fn json_line(&mut self, piece: Vec<u8>) -> String {
        let mut bytes = [std::mem::take(&mut self.partial_character), piece].concat();
        let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.partial_character = bytes.split_off(bytes.len() - unfinished);
        let stream = if self.is_stderr { "stderr" } else { "stdout" };
        text::json_line(&json!({"node": self.node, "stream": stream, "text": String::from_utf8_lossy(&bytes)}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_split_between_pieces_reaches_json_whole() {
        let mut outlet = StreamWriter::new(Sink::Json, "n1", false);
        let lines = [&b"caf\xc3"[..], b"\xa9\n"].map(|piece| outlet.json_line(piece.to_vec()));
        assert_eq!(lines[0], "{\"node\":\"n1\",\"stream\":\"stdout\",\"text\":\"caf\"}\n");
        assert!(lines[1].ends_with("\"text\":\"é\\n\"}\n"), "{}", lines[1]);
    }
}
