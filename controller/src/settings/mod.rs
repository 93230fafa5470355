//! What a site may set for a controller.

mod error;
mod limits;
mod tuning;

pub use error::InvalidSetting;
pub use limits::Limits;
pub use tuning::Tuning;
