//! The job flags: parsed, merged and shown again.

mod flags;
mod layout;
mod scheduling;
mod table;
