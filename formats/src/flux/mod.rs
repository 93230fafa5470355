//! Flux's formats: jobspecs, constraint queries, R and JGF, and the views of a fleet that `flux resource list` and
//! Fluxion's `find` give.

mod constraint;
mod criteria;
mod error;
mod field;
mod find;
mod fleet;
mod full_graph;
mod jgf;
pub mod jobspec;
pub mod query;
mod r;
mod resource_list;
mod selection;

pub use criteria::FindCriteria;
pub use error::FluxError;
pub(crate) use fleet::read_fleet;
pub use resource_list::{ResourceList, ResourceListRow, ResourceState};
pub use selection::{SelectedVertex, Selection};
