//! How much one page of a listing holds.

/// Leaves room under the 4 MiB that stock clients accept.
pub const PAGE_BYTES: usize = 2 << 20;

/// A page ends once this many of its jobs have needed a search to say why they wait.
pub const SEARCHES_PER_PAGE: usize = 250;

/// A request for 0 gets the default.
pub fn page_size(asked: u32) -> usize {
    if asked == 0 { 500 } else { asked.min(5000) as usize }
}
