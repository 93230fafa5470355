//! A value in a document, with its path there, so that an error can say where it is.

use std::fmt::Display;
use std::str::FromStr;

use serde_json::{Map, Value};

use super::error::{FluxError, Result, error_at};
use crate::text::quoted;

#[derive(Clone)]
pub(super) struct Field<'a> {
    /// Such as `resources[0].with[1].count`. Empty for the document itself.
    path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn new(path: &str, value: &'a Value) -> Self {
        Self { path: path.into(), value }
    }

    pub fn error(&self, cause: impl Display) -> FluxError {
        error_at(if self.path.is_empty() { "the top level" } else { &self.path }, cause)
    }

    pub fn warning(&self, text: impl Display) -> String {
        self.error(text).to_string()
    }

    pub fn must_be(&self, expected: &str) -> FluxError {
        let found = match self.value {
            Value::Null => "empty".to_owned(),
            Value::String(text) => quoted(text),
            Value::Array(items) if items.is_empty() => "an empty list".to_owned(),
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a map".to_owned(),
            scalar => scalar.to_string(),
        };
        self.error(format_args!("must be {expected}, not {found}"))
    }

    fn map(&self) -> Result<&'a Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.must_be("a map"))
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        let (dot, key) = (if self.path.is_empty() { "" } else { "." }, &key[..key.floor_char_boundary(64)]);
        Self { path: format!("{}{dot}{key}", self.path), value }
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        Ok(self.map()?.iter().map(|(key, value)| (key.as_str(), self.child(key, value))).collect())
    }

    /// Fails unless this is a map with no other keys.
    pub fn check_keys(&self, keys: &[&str]) -> Result<()> {
        match self.map()?.keys().find(|key| !keys.contains(&key.as_str())) {
            Some(key) => Err(self.error(format_args!("unknown key {}; it may have {}", quoted(key), keys.join(", ")))),
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.value.get(key).map(|value| self.child(key, value))
    }

    pub fn required(&self, key: &str) -> Result<Self> {
        self.map()?;
        self.get(key).ok_or_else(|| self.error(format_args!("the key \"{key}\" is missing")))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn list(&self) -> Result<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.must_be("a list"))?;
        Ok(items
            .iter()
            .enumerate()
            .map(|(index, value)| Self { path: format!("{}[{index}]", self.path), value })
            .collect())
    }

    pub fn one_or_more(&self) -> Result<Vec<Self>> {
        self.list().ok().filter(|items| !items.is_empty()).ok_or_else(|| self.must_be("a list of one or more"))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.must_be("a string"))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.text()?.parse().map_err(|cause| self.error(cause))
    }

    pub fn positive(&self) -> Result<u64> {
        self.value.as_u64().filter(|&number| number > 0).ok_or_else(|| self.must_be("a whole number from 1 up"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.must_be("true or false"))
    }
}
