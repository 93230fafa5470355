//! Merges the classes of a sieve, to give the requests that may fit in their order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::scheduler::sieve::Class;

pub(super) struct Candidates<K> {
    classes: Vec<Arc<Class>>,
    /// The last candidate that each class gave, or `None` if it has yet to be asked. Room only shrinks during a pass,
    /// so the class has no earlier one.
    next: BinaryHeap<Reverse<(Option<K>, usize)>>,
}

pub(super) enum Next<K> {
    Found(K),
    /// Ask again.
    NotYet,
    NoneLeft,
}

impl<K: Copy + Ord> Candidates<K> {
    pub fn new(classes: Vec<Arc<Class>>) -> Self {
        Self { next: (0..classes.len()).map(|at| Reverse((None, at))).collect(), classes }
    }

    /// Asks one class for its first candidate.
    pub fn step(&mut self, first_in: impl FnOnce(&Class) -> Option<K>) -> Next<K> {
        let Some(Reverse((_, at))) = self.next.pop() else { return Next::NoneLeft };
        let Some(key) = first_in(&self.classes[at]) else { return Next::NotYet };
        let is_first = self.next.peek().is_none_or(|&Reverse((other, _))| Some(key) <= other);
        self.next.push(Reverse((Some(key), at)));
        if is_first { Next::Found(key) } else { Next::NotYet }
    }
}
