//! What users and operators ask for, chosen at random.

mod clients;
mod options;
mod policy;
pub mod pools;
