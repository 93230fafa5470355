//! Answers users' questions, and changes nothing: why does this wait, and what would that request get?

mod alternatives;
mod preview;
mod reason;
mod running;
mod waiting;

pub use alternatives::{Alternative, alternatives};
pub use preview::preview;
pub use reason::{explain, explain_without_search};
