//! Moving a step's input and output between this node and a controller, each transfer on a connection of its own.

mod access;
mod input;
pub mod log_reader;
pub mod output;
mod transfers;

pub use access::OutputAccess;
pub use transfers::Transfers;
