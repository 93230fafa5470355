//! Places a flat request.

pub mod advice;
pub mod bind;
pub mod cores;
pub(crate) mod demand;
pub mod device_set;
pub(crate) mod distribute;
pub mod feasibility;
pub mod never_fits;
pub mod offer;
pub mod pick;
pub mod prefer;
pub mod select;
pub mod sweep;
