//! Getting a certificate and keeping it: joining with a token, renewal, and the socket that serves local users.
//!
//! It also re-exports what a caller needs to read or make certificates and credentials.

mod join_token;
mod renewal;
pub mod socket;

pub use join_token::{InvalidJoinToken, JoinToken};
pub use renewal::keep_current;

pub use crate::address::controllers_of;
pub use crate::certificates::*;
pub use crate::client::RenewalError;
pub use crate::connection::ControllerConnection;
pub use crate::credentials::*;
pub use crate::metadata::{AUTHORITIES_HEADER, MAX_REASON_BYTES, REASON_HEADER, REMOVED_METADATA_KEY, is_removal};
