//! The last entries of the log, in memory. Each is read again at once: for every follower, and to be applied.

use std::collections::VecDeque;

use openraft::EntryPayload;

use super::types::LogEntry;

const MAX_BYTES: usize = 4 << 20;

/// Its indices have no gap.
#[derive(Default)]
pub(super) struct LogCache {
    entries: VecDeque<LogEntry>,
    bytes: usize,
}

pub(super) fn entry_bytes(entry: &LogEntry) -> usize {
    size_of::<LogEntry>() + if let EntryPayload::Normal(proposal) = &entry.payload { proposal.0.len() } else { 0 }
}

impl LogCache {
    pub fn push(&mut self, entry: LogEntry) {
        if self.entries.back().is_some_and(|last| last.log_id.index + 1 != entry.log_id.index) {
            *self = Self::default();
        }
        self.bytes += entry_bytes(&entry);
        self.entries.push_back(entry);
        while self.bytes > MAX_BYTES {
            self.bytes -= self.entries.pop_front().as_ref().map_or(0, entry_bytes);
        }
    }

    /// All that the log has from `first` on, or `None` if this does not reach back so far.
    pub fn from(&self, first: u64) -> Option<impl Iterator<Item = &LogEntry>> {
        let skipped = first.checked_sub(self.entries.front()?.log_id.index)?;
        Some(self.entries.iter().skip(skipped as usize))
    }
}
