//! Flux's formats: jobspecs, constraint queries, R and JGF, and the two views of a fleet that Flux's users know.

mod constraint;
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

use std::fmt::Display;

pub use find::FindCriteria;
pub(crate) use fleet::read_fleet;
pub use resource_list::{ResourceList, ResourceListRow, ResourceState};
pub use selection::{SelectedVertex, Selection};
use serde::de::DeserializeOwned;

use crate::text::one_line;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FluxError(String);

type Result<T, E = FluxError> = std::result::Result<T, E>;

fn error_at(place: impl Display, cause: impl Display) -> FluxError {
    FluxError(one_line(&format!("{place}: {cause}")))
}

/// The library's message has the line and the column.
fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let (message, (line, column)) = (error.to_string(), (error.line(), error.column()));
        error_at(
            format_args!("line {line}, column {column}"),
            message.rsplit_once(" at line ").map_or("", |split| split.0),
        )
    })
}
