//! Turning the bytes of a file that a person wrote into text.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: this is not {expected} text; save the file as UTF-8")]
pub struct EncodingError {
    pub line: usize,
    pub expected: &'static str,
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces. The mark is no part of the text.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    let (text, encoding, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a mark is valid UTF-8, with a NUL beside each letter.
    match text.find(|c| c == '\0' || has_bad_bytes && c == char::REPLACEMENT_CHARACTER) {
        Some(at) => Err(EncodingError { line: text[..at].split('\n').count(), expected: encoding.name() }),
        None => Ok(text),
    }
}
