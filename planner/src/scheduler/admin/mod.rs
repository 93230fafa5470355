//! What operators ask for.

pub mod nodes;
pub mod policy;
