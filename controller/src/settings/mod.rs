//! What a site may set for a controller.

pub mod tuning;
