//! Who is calling, whether their certificate still counts, and how much they may ask.

mod allowances;
pub mod caller;
mod connection;
mod validity;

pub use allowances::{Allowance, Allowances, MAX_READING_THREADS, UNCOUNTED_BYTES};
pub use connection::Connection;
pub use validity::{check_certificate_valid, check_revocations, stored_time};
