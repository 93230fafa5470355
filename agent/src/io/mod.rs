//! Moving a step's input and output between this node and a controller.

pub mod input;
pub mod log_reader;
pub mod output;
