//! A persistent map from allocations' ids. Ids are given out in order, so it keeps pages of neighbours and no keys.

use std::sync::Arc;

use imbl::OrdMap;

use super::names::AllocationId;

/// With its counts of references, a page of pointers takes 256 bytes.
const IDS_PER_PAGE: u64 = 30;

#[derive(Clone, Debug)]
pub struct IdMap<V> {
    /// No page is empty.
    pages: OrdMap<u64, Arc<[Option<V>; IDS_PER_PAGE as usize]>>,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { pages: OrdMap::new() }
    }
}

fn page_and_slot(id: AllocationId) -> (u64, usize) {
    (id.0 / IDS_PER_PAGE, (id.0 % IDS_PER_PAGE) as usize)
}

impl<V: Clone> IdMap<V> {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn get(&self, id: AllocationId) -> Option<&V> {
        let (page, slot) = page_and_slot(id);
        self.pages.get(&page)?[slot].as_ref()
    }

    /// The values in order of id, starting at `first`.
    pub fn values_from(&self, first: AllocationId) -> impl Iterator<Item = &V> {
        let (first_page, first_slot) = page_and_slot(first);
        let pages = self.pages.range(first_page..);
        pages.flat_map(move |(&page, slots)| &slots[if page == first_page { first_slot } else { 0 }..]).flatten()
    }

    /// Returns the value that was there.
    pub fn insert(&mut self, id: AllocationId, value: V) -> Option<V> {
        let (page, slot) = page_and_slot(id);
        if let Some(slots) = self.pages.get_mut(&page) {
            return Arc::make_mut(slots)[slot].replace(value);
        }
        let mut slots = std::array::from_fn(|_| None);
        slots[slot] = Some(value);
        self.pages.insert(page, Arc::new(slots));
        None
    }

    pub fn remove(&mut self, id: AllocationId) -> Option<V> {
        self.get(id)?;
        let (page, slot) = page_and_slot(id);
        let slots = Arc::make_mut(self.pages.get_mut(&page)?);
        let old = slots[slot].take();
        if slots.iter().all(Option::is_none) {
            self.pages.remove(&page);
        }
        old
    }
}
