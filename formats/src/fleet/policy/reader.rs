//! Reads a policy's values, and remembers where each one is in the file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use berth_ledger::{InvalidName, InvalidPolicy};
use toml::Spanned;

use super::tables::Field;
use crate::settings::{Document, TomlError};

pub(super) struct Reader<'a> {
    document: Document<'a>,
    /// The offset of each key's value. The ledger checks values against each other, and its errors name only a key.
    offsets: BTreeMap<String, usize>,
}

impl<'a> Reader<'a> {
    pub fn new(document: Document<'a>) -> Self {
        Self { document, offsets: BTreeMap::new() }
    }

    pub fn get<T, U, E: Display>(
        &mut self,
        key: impl Display,
        field: &Field<T>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Option<U>, TomlError> {
        self.offsets.extend(field.as_ref().map(|value| (key.to_string(), value.span().start)));
        self.document.read_optional(&format!("policy.{key}"), field, convert)
    }

    pub fn name<N: FromStr<Err = InvalidName>>(&self, key: &str, name: &Spanned<String>) -> Result<N, TomlError> {
        self.document.read(&format!("policy.{key}"), name, |name| name.parse())
    }

    pub fn names<N: FromStr<Err = InvalidName> + Ord>(
        &mut self,
        key: String,
        names: &[Spanned<String>],
    ) -> Result<BTreeSet<N>, TomlError> {
        self.offsets.extend(names.first().map(|first| (key.clone(), first.span().start)));
        names.iter().map(|name| self.name(&key, name)).collect()
    }

    pub fn has_read(&self, key: &str) -> bool {
        self.offsets.contains_key(key)
    }

    pub fn locate_error(&self, InvalidPolicy { key, cause }: &InvalidPolicy) -> TomlError {
        self.document.error(self.offsets.get(key).copied().unwrap_or(0), &format!("policy.{key}"), cause)
    }
}
