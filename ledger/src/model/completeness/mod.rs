//! Whether a placement has all that its request asked for (G2).
//!
//! The constructor of an allocation runs the checks that need no fleet. `apply::completeness` adds those that do.

mod error;
mod flat;
mod nested;
mod node_fit;
mod placement;

pub use error::InvalidPlacement;
pub(crate) use nested::check_on_fleet;
pub use node_fit::FitError;
pub(crate) use node_fit::layout_fits_node;
