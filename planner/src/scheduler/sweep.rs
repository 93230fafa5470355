//! A walk through an ordered set that may stop after any item and go on in a later turn, while the set changes.

use std::ops::Bound::{self, Excluded, Unbounded};

/// The keys that a sweep has yet to visit.
pub(super) type Rest<'a, K> = (Bound<&'a K>, Bound<&'a K>);

pub(super) struct Sweep<K> {
    /// `None` between sweeps.
    from: Option<Bound<K>>,
    /// Another sweep follows this one.
    repeats: bool,
}

impl<K> Default for Sweep<K> {
    fn default() -> Self {
        Self { from: None, repeats: false }
    }
}

impl<K: Clone> Sweep<K> {
    /// Has every item visited from now on. A sweep that is under way finishes first, so that its last items are reached.
    pub fn request(&mut self) {
        self.repeats |= matches!(self.from, Some(Excluded(_)));
        self.from.get_or_insert(Unbounded);
    }

    pub fn is_active(&self) -> bool {
        self.from.is_some()
    }

    /// `first_in` gives the set's first key in a range.
    pub fn next(&mut self, first_in: impl Fn(Rest<K>) -> Option<K>) -> Option<K> {
        let next = first_in((self.from.as_ref()?.as_ref(), Unbounded));
        let next = next.or_else(|| std::mem::take(&mut self.repeats).then(|| first_in((Unbounded, Unbounded)))?);
        self.from = next.clone().map(Excluded);
        next
    }
}
