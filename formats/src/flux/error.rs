//! Why one of Flux's documents or queries cannot be read.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use crate::encoding::EncodingError;
use crate::text::one_line;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FluxError {
    /// `location` is a path such as `resources[0].count`, a word or a column of a query, or a part of the document.
    #[error("{}", one_line(&format!("{location}: {cause}")))]
    Invalid { location: String, cause: String },
    #[error("{}", one_line(&format!("line {line}, column {column}: {cause}")))]
    Syntax { line: u64, column: u64, cause: String },
    #[error(transparent)]
    Encoding(#[from] EncodingError),
}

pub(super) type Result<T, E = FluxError> = std::result::Result<T, E>;

pub(super) fn error_at(location: impl Display, cause: impl Display) -> FluxError {
    FluxError::Invalid { location: location.to_string(), cause: cause.to_string() }
}

pub(super) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        // The library ends its message with the position, which Berth's messages put first.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or("", |(cause, _)| cause).to_owned();
        FluxError::Syntax { line: error.line() as u64, column: error.column() as u64, cause }
    })
}
