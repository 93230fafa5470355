//! Who is calling, and how much they may ask.

pub mod allowances;
pub mod caller;
