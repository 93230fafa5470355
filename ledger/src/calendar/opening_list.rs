//! A sorted list of openings, kept in blocks so that a search can skip a block whose openings all end too early or are
//! too short.

use std::sync::Arc;

use super::opening::Opening;
use crate::base::{Span, Time};

const MAX_BLOCK_LEN: usize = 64;

/// No block is empty.
#[derive(Clone, Debug, Default)]
pub(super) struct OpeningList(Vec<Block>);

#[derive(Clone, Debug)]
struct Block {
    last_end: Time,
    longest: Span,
    /// Shared with copies of the list, until one of them changes it.
    openings: Arc<Vec<Opening>>,
}

impl Block {
    fn new(openings: Vec<Opening>) -> Self {
        let last_end = openings.iter().map(|opening| opening.until).max().unwrap_or(Time::MIN);
        let longest = openings.iter().map(length).max().unwrap_or(Span::ZERO);
        Self { last_end, longest, openings: Arc::new(openings) }
    }
}

fn length(opening: &Opening) -> Span {
    opening.until.since(opening.from)
}

impl OpeningList {
    pub fn from_sorted(mut openings: impl Iterator<Item = Opening>) -> Self {
        let blocks = std::iter::repeat_with(|| Vec::from_iter(openings.by_ref().take(MAX_BLOCK_LEN * 3 / 4)));
        Self(blocks.take_while(|block| !block.is_empty()).map(Block::new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn block_for(&self, opening: &Opening) -> usize {
        self.0.partition_point(|block| block.openings[0] <= *opening).saturating_sub(1)
    }

    pub fn insert(&mut self, opening: Opening) {
        let at = self.block_for(&opening);
        let Some(block) = self.0.get_mut(at) else { return self.0.push(Block::new(vec![opening])) };
        (block.last_end, block.longest) = (block.last_end.max(opening.until), block.longest.max(length(&opening)));
        let openings = Arc::make_mut(&mut block.openings);
        openings.insert(openings.partition_point(|other| *other < opening), opening);
        if openings.len() == MAX_BLOCK_LEN {
            let later = openings.split_off(MAX_BLOCK_LEN / 2);
            *block = Block::new(std::mem::take(openings));
            self.0.insert(at + 1, Block::new(later));
        }
    }

    /// # Panics
    /// If it is not in the list.
    pub fn remove(&mut self, opening: &Opening) {
        let at = self.block_for(opening);
        let mut rest = std::mem::take(Arc::make_mut(&mut self.0[at].openings));
        rest.remove(rest.binary_search(opening).expect("a listed opening is in its list"));
        if self.0.get(at + 1).is_some_and(|next| rest.len() + next.openings.len() <= MAX_BLOCK_LEN / 2) {
            rest.extend(Arc::unwrap_or_clone(self.0.remove(at + 1).openings));
        }
        if rest.is_empty() { drop(self.0.remove(at)) } else { self.0[at] = Block::new(rest) }
    }

    /// The openings that have `length` of time left at or after `from`.
    pub fn lasting(&self, from: Time, length: Span) -> impl Iterator<Item = &Opening> {
        let blocks = self.0.iter().filter(move |block| from + length <= block.last_end && length <= block.longest);
        blocks.flat_map(|block| block.openings.iter()).filter(move |it| it.from.max(from) + length <= it.until)
    }
}
