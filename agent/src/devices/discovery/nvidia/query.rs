//! What all queries of one GPU share.

use berth_ledger::InvalidName;
use nvml_wrapper::error::NvmlError;

pub type Handle<'a> = nvml_wrapper::Device<'a>;

/// Why one GPU cannot be described.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error(transparent)]
    Nvml(#[from] NvmlError),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
}
