//! For each class, an ordered set that can skip to the next request whose needs pass a test.
//!
//! Each set is a treap, in which a node also has the least needs of its subtree.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use berth_ledger::work::{self, Work};

use super::needs::{Class, Needs};

pub struct Sieves<K>(BTreeMap<Arc<Class>, Tree<K>>);

type Tree<K> = Option<Box<Node<K>>>;

struct Node<K> {
    key: K,
    /// A hash of the key, so that the tree is balanced and is the same on every leader.
    priority: u64,
    needs: Needs,
    least: Needs,
    left: Tree<K>,
    right: Tree<K>,
}

impl<K> Default for Sieves<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Hash> Sieves<K> {
    pub fn classes(&self) -> Vec<Arc<Class>> {
        work::count(Work::Hold, self.0.len());
        self.0.keys().cloned().collect()
    }

    /// The copy that is in use already, if there is one.
    pub fn shared(&self, class: Class) -> Arc<Class> {
        self.0.get_key_value(&class).map_or_else(|| Arc::new(class), |(known, _)| known.clone())
    }

    pub fn insert(&mut self, class: &Arc<Class>, key: K, needs: Needs) {
        work::count(Work::Node, 1);
        let priority = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key);
        let node = Box::new(Node { key, priority, least: needs.clone(), needs, left: None, right: None });
        insert(self.0.entry(class.clone()).or_default(), node);
    }

    pub fn remove(&mut self, class: &Class, key: &K) {
        work::count(Work::Node, 1);
        let Some(tree) = self.0.get_mut(class) else { return };
        remove(tree, key);
        if tree.is_none() {
            self.0.remove(class);
        }
    }

    /// The least needs of the whole class.
    pub fn least(&self, class: &Class) -> Option<&Needs> {
        Some(&self.0.get(class)?.as_ref()?.least)
    }

    /// The first key within the bounds whose needs pass. Needs that fail must also fail if they are made greater.
    pub fn first_passing(
        &self,
        class: &Class,
        bounds: (Bound<&K>, Bound<&K>),
        mut passes: impl FnMut(&Needs) -> bool,
    ) -> Option<&K> {
        // A test may be dear, and neighbours often need the same.
        let mut last_passed = None;
        first_passing(self.0.get(class)?, bounds, &mut |needs| {
            let has_passed = last_passed.as_ref() == Some(needs) || passes(needs);
            if has_passed {
                last_passed = Some(needs.clone());
            }
            has_passed
        })
    }
}

impl<K> Node<K> {
    fn refresh(&mut self) {
        let children = [&self.left, &self.right].into_iter().flatten();
        self.least = children.fold(self.needs.clone(), |least, child| least.least(&child.least));
    }
}

fn insert<K: Ord>(tree: &mut Tree<K>, mut new: Box<Node<K>>) {
    match tree {
        Some(node) if node.priority > new.priority => {
            node.least = node.least.least(&new.needs);
            insert(if new.key < node.key { &mut node.left } else { &mut node.right }, new);
        }
        _ => {
            (new.left, new.right) = split(tree.take(), &new.key);
            new.refresh();
            *tree = Some(new);
        }
    }
}

/// The keys before `at`, and the rest.
fn split<K: Ord>(tree: Tree<K>, at: &K) -> (Tree<K>, Tree<K>) {
    let Some(mut node) = tree else { return (None, None) };
    let is_before = node.key < *at;
    let other;
    if is_before {
        (node.right, other) = split(node.right.take(), at);
    } else {
        (other, node.left) = split(node.left.take(), at);
    }
    node.refresh();
    if is_before { (Some(node), other) } else { (other, Some(node)) }
}

fn remove<K: Ord>(tree: &mut Tree<K>, key: &K) {
    let Some(node) = tree else { return };
    match key.cmp(&node.key) {
        Ordering::Less => remove(&mut node.left, key),
        Ordering::Greater => remove(&mut node.right, key),
        Ordering::Equal => return *tree = join(node.left.take(), node.right.take()),
    }
    node.refresh();
}

fn join<K>(before: Tree<K>, after: Tree<K>) -> Tree<K> {
    let mut root = match (before, after) {
        (Some(mut before), Some(after)) if before.priority > after.priority => {
            before.right = join(before.right.take(), Some(after));
            before
        }
        (before @ Some(_), Some(mut after)) => {
            after.left = join(before, after.left.take());
            after
        }
        (before, after) => return before.or(after),
    };
    root.refresh();
    Some(root)
}

fn first_passing<'a, K: Ord>(
    tree: &'a Tree<K>,
    bounds: (Bound<&K>, Bound<&K>),
    passes: &mut impl FnMut(&Needs) -> bool,
) -> Option<&'a K> {
    let node = tree.as_ref()?;
    work::count(Work::Hold, 1);
    let is_outside = |bound: Bound<&K>, side| match bound {
        Included(key) => node.key.cmp(key) == side,
        Excluded(key) => node.key.cmp(key) != Ordering::reverse(side),
        Unbounded => false,
    };
    if is_outside(bounds.0, Ordering::Less) {
        first_passing(&node.right, bounds, passes)
    } else if is_outside(bounds.1, Ordering::Greater) {
        first_passing(&node.left, bounds, passes)
    } else if passes(&node.least) {
        first_passing(&node.left, bounds, passes)
            .or_else(|| passes(&node.needs).then_some(&node.key))
            .or_else(|| first_passing(&node.right, bounds, passes))
    } else {
        None
    }
}
