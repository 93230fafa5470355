//! The key that a client chooses for a write, so that a retry takes effect once.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::names::{InvalidName, KeyText, Name};

/// Each live allocation keeps its key. Berth's own clients choose UUIDs, which are kept as their 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestKey(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Uuid(Uuid),
    Text(KeyText),
}

impl RequestKey {
    fn read(text: &str, as_text: fn(&str) -> Result<KeyText, InvalidName>) -> Result<Self, InvalidName> {
        // Any other spelling of a UUID is another key.
        let is_usual = text.len() == Hyphenated::LENGTH && !text.bytes().any(|byte| byte.is_ascii_uppercase());
        match is_usual.then(|| Uuid::try_parse(text)) {
            Some(Ok(uuid)) => Ok(Self(Form::Uuid(uuid))),
            _ => as_text(text).map(|text| Self(Form::Text(text))),
        }
    }

    pub(crate) fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        match &self.0 {
            Form::Uuid(uuid) => read(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())),
            Form::Text(text) => read(text.as_str()),
        }
    }
}

impl FromStr for RequestKey {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Self::read(text, KeyText::from_str)
    }
}

impl Name for RequestKey {
    fn from_stored(text: &str) -> Result<Self, InvalidName> {
        Self::read(text, KeyText::from_stored)
    }

    fn check_length(&self) -> Result<(), InvalidName> {
        if let Form::Text(text) = &self.0 { text.check_length() } else { Ok(()) }
    }
}

impl fmt::Display for RequestKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| text.fmt(f))
    }
}
