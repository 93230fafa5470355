//! Who is calling, whether their certificate still counts, and how much they may ask.

mod allowances;
pub mod caller;
mod connection;
mod validity;

pub use allowances::{Allowances, MAX_COSTLY_CALLS};
pub use connection::Connection;
pub use validity::{check_certificate_valid, check_revocations, stored_time};
