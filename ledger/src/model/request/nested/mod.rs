//! Requests in the form of a tree, as in Flux's jobspecs.

mod constraint;
mod count;
mod tree;

pub use constraint::{Constraint, InvalidConstraint};
pub use count::{Count, CountStep, InvalidCount};
pub use tree::{Branch, InvalidNestedRequest, NestedRequest, TaskCount, TaskSpec, UseMode};
