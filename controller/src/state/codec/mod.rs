//! Conversions between the ledger's values and their stored form, `proto/store.proto`.

mod entries;
mod records;
mod results;
