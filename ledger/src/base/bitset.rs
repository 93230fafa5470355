//! A set of small indices: the cores or GPUs of one node.

use std::fmt;

use smallvec::SmallVec;

/// The last word is never zero, so equal sets have equal words.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BitSet(SmallVec<[u64; 2]>);

impl BitSet {
    /// Decoding refuses an index of this size or more, since it would cost memory. A release may raise this, but never
    /// lower it.
    pub const CAPACITY: u32 = 4096;

    /// The set of all indices in `0..count`.
    pub fn first_n(count: u32) -> Self {
        let mut words: SmallVec<_> = std::iter::repeat_n(u64::MAX, count as usize / 64).collect();
        if !count.is_multiple_of(64) {
            words.push((1 << (count % 64)) - 1);
        }
        Self(words)
    }

    /// The set grows to reach `index`, so the caller must bound an index that comes from outside.
    pub fn insert(&mut self, index: u32) {
        let word = index as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (index % 64);
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lowest index in both sets.
    pub fn first_common(&self, other: &Self) -> Option<u32> {
        (0..).zip(self.0.iter().zip(&other.0)).find_map(|(word, (ours, theirs))| {
            (ours & theirs != 0).then(|| word * 64 + (ours & theirs).trailing_zeros())
        })
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(ours, theirs)| ours & !theirs == 0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.first_common(other).is_none()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut shared = Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & theirs).collect());
        shared.trim();
        shared
    }

    pub fn union_with(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            *ours |= theirs;
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            *ours &= !theirs;
        }
        self.trim();
    }

    fn trim(&mut self) {
        while self.0.last() == Some(&0) {
            self.0.pop();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..).zip(&self.0).flat_map(|(word, &bits)| {
            std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)))
                .take_while(|&bits| bits != 0)
                .map(move |bits| word * 64 + bits.trailing_zeros())
        })
    }
}

impl FromIterator<u32> for BitSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        let mut set = Self::default();
        indices.into_iter().for_each(|index| set.insert(index));
        set
    }
}

impl fmt::Debug for BitSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
