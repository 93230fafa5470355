//! The ledger's values in their stored form.

pub mod entries;
pub mod records;
pub mod results;
