//! Parsers for the values of flags. None knows which flag it serves; the table's row adds that to an error.

pub(super) mod amounts;
pub(super) mod constraint;
mod error;
pub(super) mod export;
pub(super) mod gpus;
pub(super) mod layout;
pub(crate) mod scheduling;
pub(super) mod words;

pub use error::{Unsupported, ValueError};
