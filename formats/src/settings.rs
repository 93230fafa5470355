//! Reads TOML, for settings, fleet files and policies alike. Every error gives a line, a column and a key.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny};
use toml::Spanned;

use crate::text::one_line;

pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TomlError {
    #[error("the file is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {line}, column {column}: {cause}")]
    At { line: usize, column: usize, cause: String },
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, TomlError> {
    Document::new(text).parse()
}

/// Parses a `T` that flattens a `Part`, and whose keys are `keys`. Left to itself, serde would not say on which line a
/// mistake in the flattened part is.
pub fn parse_flattened<T: DeserializeOwned, Part: DeserializeOwned>(text: &str, keys: &[&str]) -> Result<T, TomlError> {
    let document = Document::new(text);
    let written: BTreeMap<Spanned<String>, IgnoredAny> = document.parse()?;
    if let Some(key) = written.keys().find(|key| !keys.contains(&key.get_ref().as_str())) {
        let cause = format!("unknown field `{key}`, expected one of `{}`", keys.join("`, `"));
        return Err(document.error(key.span().start, key.get_ref(), cause));
    }
    document.parse::<Part>()?;
    document.parse()
}

/// The text that a `toml::Spanned` points into.
#[derive(Clone, Copy)]
pub(crate) struct Document<'a>(&'a str);

impl<'a> Document<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub(crate) fn is_json(self) -> bool {
        self.0.trim_start().starts_with('{')
    }

    pub(crate) fn parse<T: DeserializeOwned>(self) -> Result<T, TomlError> {
        if self.0.len() > MAX_BYTES {
            return Err(TomlError::TooLarge);
        }
        toml::from_str(self.0).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            match key_path(&error).or_else(|| self.key_on_line(offset)) {
                Some(key) => self.error(offset, &key, error.message()),
                None => self.error_at(offset, error.message()),
            }
        })
    }

    pub(crate) fn error(self, offset: usize, key: &str, cause: impl fmt::Display) -> TomlError {
        self.error_at(offset, &format!("{key}: {cause}"))
    }

    pub(crate) fn error_at_value<T>(self, key: &str, value: &Spanned<T>, cause: impl fmt::Display) -> TomlError {
        self.error(value.span().start, key, cause)
    }

    /// Converts a value. If that fails, the error points at the value in the file.
    pub(crate) fn read<T, U, E: fmt::Display>(
        self,
        key: &str,
        value: &Spanned<T>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<U, TomlError> {
        convert(value.get_ref()).map_err(|cause| self.error_at_value(key, value, cause))
    }

    pub(crate) fn read_optional<T, U, E: fmt::Display>(
        self,
        key: &str,
        value: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Option<U>, TomlError> {
        value.as_ref().map(|value| self.read(key, value, convert)).transpose()
    }

    fn error_at(self, offset: usize, cause: &str) -> TomlError {
        let (line, before) = self.line_up_to(offset);
        TomlError::At { line, column: before.chars().count() + 1, cause: one_line(cause) }
    }

    /// The number of the line that holds `offset`, and its text before that point.
    pub(crate) fn line_up_to(self, offset: usize) -> (usize, &'a str) {
        (1..).zip(self.0[..self.0.floor_char_boundary(offset)].split('\n')).last().unwrap_or((1, ""))
    }

    /// A syntax error comes with no key, but its line usually starts with one.
    fn key_on_line(self, offset: usize) -> Option<String> {
        let line = self.0.lines().nth(self.line_up_to(offset).0 - 1)?;
        let key = line.split_once('=')?.0.trim();
        let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        is_bare.then(|| key.to_owned())
    }
}

/// The dotted key at fault. The library gives it only in the text of an error that has no input to quote.
fn key_path(error: &toml::de::Error) -> Option<String> {
    let mut bare = error.clone();
    bare.set_input(None);
    let text = bare.to_string();
    let after_message = text.strip_prefix(error.message())?;
    Some(after_message.strip_prefix("\nin `")?.strip_suffix("`\n")?.to_owned())
}
