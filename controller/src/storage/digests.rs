//! The digest as it was after each recent log entry, so that replicas at different indices can be compared.

use std::collections::VecDeque;

use crate::schema::peer::Checksum;

/// This is far more entries than a follower can be behind while it still counts toward a majority.
const MAX_DIGESTS: usize = 1 << 16;

#[derive(Default)]
pub struct RecentDigests {
    /// The index that follows the last.
    end: u64,
    recent: VecDeque<u64>,
}

impl RecentDigests {
    pub(super) fn push(&mut self, index: u64, digest: u64) {
        if index != self.end {
            self.recent.clear();
        } else if self.recent.len() == MAX_DIGESTS {
            self.recent.pop_front();
        }
        self.recent.push_back(digest);
        self.end = index + 1;
    }

    pub fn has_reached(&self, index: u64) -> bool {
        index < self.end
    }

    /// `None` if that entry has not been applied, or is too old, or came in a snapshot.
    pub fn at(&self, index: u64) -> Option<Checksum> {
        let back = self.end.checked_sub(index)?;
        let digest = *self.recent.get(self.recent.len().checked_sub(usize::try_from(back).ok()?)?)?;
        Some(Checksum { index, digest })
    }

    pub fn latest(&self) -> Option<Checksum> {
        self.at(self.end.checked_sub(1)?)
    }
}
