//! A placement's shares, kept so that a job on many nodes is cheap to copy, to compare and to ask about one node.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::shares::Share;
use crate::base::NodeName;

#[derive(Clone, Default, Eq)]
pub struct Shares {
    list: Arc<[Share]>,
    /// Positions in order of node name. `None` if that is the list's own order, as it nearly always is.
    by_name: Option<Arc<[u32]>>,
    gpu_count: u64,
}

impl Shares {
    pub fn gpu_count(&self) -> u64 {
        self.gpu_count
    }

    pub fn position_of(&self, node: &NodeName) -> Option<usize> {
        let Some(by_name) = &self.by_name else { return self.list.binary_search_by(|share| share.node.cmp(node)).ok() };
        let found = by_name.binary_search_by(|&position| self.list[position as usize].node.cmp(node)).ok()?;
        Some(by_name[found] as usize)
    }

    pub fn on(&self, node: &NodeName) -> Option<&Share> {
        self.position_of(node).map(|position| &self.list[position])
    }
}

impl From<Vec<Share>> for Shares {
    fn from(list: Vec<Share>) -> Self {
        let by_name = (!list.is_sorted_by_key(|share| &share.node)).then(|| {
            let mut positions = Vec::from_iter(0..list.len() as u32);
            positions.sort_by_key(|&position| &list[position as usize].node);
            positions.into()
        });
        Self { by_name, gpu_count: list.iter().map(|share| share.gpus.len() as u64).sum(), list: list.into() }
    }
}

impl FromIterator<Share> for Shares {
    fn from_iter<I: IntoIterator<Item = Share>>(shares: I) -> Self {
        Vec::from_iter(shares).into()
    }
}

impl Deref for Shares {
    type Target = [Share];

    fn deref(&self) -> &[Share] {
        &self.list
    }
}

impl<'a> IntoIterator for &'a Shares {
    type Item = &'a Share;
    type IntoIter = std::slice::Iter<'a, Share>;

    fn into_iter(self) -> Self::IntoIter {
        self.list.iter()
    }
}

impl PartialEq for Shares {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) || self.list == other.list
    }
}

impl fmt::Debug for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.fmt(f)
    }
}
