//! Small pieces that the parsers share.

use std::fmt::Display;
use std::str::FromStr;

use serde_json::Value;

/// The commonest mistake in any format: a piece of text is not of the form that belongs there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not {expected}", quoted(.text))]
pub struct InvalidValue {
    pub text: String,
    /// It completes the sentence "this is not ...", and may end with advice.
    pub expected: &'static str,
}

impl InvalidValue {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Takes digits only, where `str::parse` would also take a sign.
pub(crate) fn number<T: FromStr>(text: &str) -> Option<T> {
    is_digits(text).then(|| text.parse().ok()).flatten()
}

/// Parses the text without the white space around it.
pub(crate) fn parse_trimmed<T: FromStr>(text: &str, expected: &'static str) -> Result<T, InvalidValue> {
    text.trim().parse().map_err(|_| InvalidValue::new(text, expected))
}

pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits after the leading characters that pass a test.
pub(crate) fn split_while(text: &str, accepts: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !accepts(c)).unwrap_or(text.len()))
}

/// The text before the first `separator`, and the text after it if there is one.
pub(crate) fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// The items of a list such as `a[1,2],b c`. Commas and white space separate them, except inside brackets.
pub(crate) fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let is_separator = move |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    text.split(is_separator).filter(|item| !item.is_empty())
}

/// A user's text as a message shows it: quoted, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Makes one short, printable line of another library's message, which may hold a user's text unescaped.
pub(crate) fn one_line(message: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    message.trim_end().chars().take(600).map(escape).collect()
}

/// A JSON array of strings.
pub(crate) fn json_list(items: impl IntoIterator<Item = impl Display>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect()
}
