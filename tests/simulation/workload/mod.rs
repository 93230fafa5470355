//! What users and operators ask for.

pub mod clients;
pub mod options;
pub mod policy;
pub mod pools;
