//! Reads a policy's values, and remembers where each stood.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use berth_ledger::{InvalidName, InvalidPolicy, Span};
use toml::{Spanned, Value};

use crate::settings::{Document, TomlError};
use crate::text::quoted;

pub(super) type Field<T> = Option<Spanned<T>>;

pub(super) struct Reader<'a> {
    document: Document<'a>,
    /// The ledger checks values against each other, and names only the key.
    places: BTreeMap<String, usize>,
}

impl<'a> Reader<'a> {
    pub fn new(document: Document<'a>) -> Self {
        Self { document, places: BTreeMap::new() }
    }

    pub fn get<T, U, E: Display>(
        &mut self,
        key: impl Display,
        field: &Field<T>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Option<U>, TomlError> {
        self.places.extend(field.as_ref().map(|value| (key.to_string(), value.span().start)));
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
        self.places.extend(names.first().map(|first| (key.clone(), first.span().start)));
        names.iter().map(|name| self.name(&key, name)).collect()
    }

    pub fn has_read(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    pub fn locate_error(&self, InvalidPolicy { key, cause }: &InvalidPolicy) -> TomlError {
        self.document.error(self.places.get(key).copied().unwrap_or(0), &format!("policy.{key}"), cause)
    }
}

pub(super) fn seconds(value: &Value) -> Result<Span, String> {
    match value.as_float().or(value.as_integer().map(|count| count as f64)).filter(|count| count.is_finite()) {
        Some(count) if count < 0.0 => Err("cannot be negative".into()),
        Some(count) => Ok(Span::from_millis((count * 1000.0).round() as u64)),
        None => Err("give a number of seconds without quotes, such as 3600".into()),
    }
}

pub(super) fn whole<T: TryFrom<i64>>(value: &Value) -> Result<T, String> {
    let found = value.as_integer().ok_or("give a whole number without quotes")?;
    T::try_from(found).map_err(|_| match T::try_from(-1) {
        Err(_) if found < 0 => "cannot be negative".into(),
        _ => format!("{found} is too far from zero"),
    })
}

pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&String) -> Result<T, String> {
    move |text| {
        choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            format!("{} is not one of {}", quoted(text), words.join(", "))
        })
    }
}
