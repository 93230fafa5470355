//! When each share of a run was released.

use std::sync::Arc;

use crate::base::Time;

const SHARES_PER_BLOCK: usize = 64;

/// For each share, when its node confirmed that the devices were free, or was abandoned.
///
/// Versions of a run share the blocks that they have in common, so releasing one node of many copies little.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Releases {
    blocks: Vec<Arc<[Option<Time>]>>,
    unreleased: usize,
}

impl Releases {
    pub fn get(&self, share: usize) -> Option<Time> {
        *self.blocks.get(share / SHARES_PER_BLOCK)?.get(share % SHARES_PER_BLOCK)?
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<Time>> {
        self.blocks.iter().flat_map(|block| block.iter().copied())
    }

    pub fn share_count(&self) -> usize {
        self.blocks.last().map_or(0, |last| (self.blocks.len() - 1) * SHARES_PER_BLOCK + last.len())
    }

    pub fn any(&self) -> bool {
        self.unreleased < self.share_count()
    }

    pub fn all(&self) -> bool {
        self.unreleased == 0
    }

    pub(crate) fn set(&mut self, share: usize, at: Time) {
        let block = Arc::make_mut(&mut self.blocks[share / SHARES_PER_BLOCK]);
        self.unreleased -= usize::from(block[share % SHARES_PER_BLOCK].replace(at).is_none());
    }

    /// The positions at which it differs from another version of the same run.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> {
        let blocks = (0..).step_by(SHARES_PER_BLOCK).zip(self.blocks.iter().zip(&other.blocks));
        blocks.filter(|(_, (ours, theirs))| !Arc::ptr_eq(ours, theirs)).flat_map(|(first, (ours, theirs))| {
            (first..).zip(ours.iter().zip(theirs.iter())).filter(|(_, (ours, theirs))| ours != theirs).map(|(at, _)| at)
        })
    }
}

impl FromIterator<Option<Time>> for Releases {
    fn from_iter<I: IntoIterator<Item = Option<Time>>>(times: I) -> Self {
        let times = smallvec::SmallVec::<[_; 4]>::from_iter(times);
        let unreleased = times.iter().filter(|time| time.is_none()).count();
        Self { blocks: times.chunks(SHARES_PER_BLOCK).map(Arc::from).collect(), unreleased }
    }
}
