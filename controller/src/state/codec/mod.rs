//! Conversions between the ledger's values and their stored form, `proto/store.proto`.
//!
//! Decoding checks only what is true for ever, and none of the adjustable limits.

mod allocation;
mod entries;
mod header;
mod idempotency;
mod indices;
mod nested;
mod node;
mod repeats;
mod results;

pub(super) use allocation::checked;
