//! Bounds the work that one search may spend on tries that lead nowhere.

/// In the units of [`berth_ledger::work`]. Only a fleet of thousands of nodes, or a calendar of as many bookings, uses
/// it up.
pub(crate) const SEARCH_BUDGET: u64 = 1 << 21;
