//! Checks that a file is a script, and gives the text that will run.

use super::error::ScriptError;
use crate::encoding::decode;

pub const MAX_BYTES: usize = 1 << 20;

/// The script with LF line ends, and in UTF-8 if it had a byte-order mark.
pub(super) fn runnable(bytes: &[u8]) -> Result<Vec<u8>, ScriptError> {
    if bytes.len() > MAX_BYTES {
        return Err(ScriptError::TooLarge { max_bytes: MAX_BYTES });
    }
    // A script that could run as it stands keeps its bytes: only its interpreter knows what those in its body mean.
    let decoded = (!bytes.starts_with(b"#!")).then(|| decode(bytes)).transpose()?;
    let bytes = decoded.as_deref().map_or(bytes, str::as_bytes);
    if bytes.trim_ascii().is_empty() {
        return Err(ScriptError::Empty);
    }
    let mut text = Vec::with_capacity(bytes.len());
    for (line, content) in (1..).zip(bytes.split_inclusive(|byte| *byte == b'\n')) {
        if content.contains(&0) {
            return Err(ScriptError::Binary { line });
        }
        match content.strip_suffix(b"\r\n") {
            Some(content) => text.extend(content.iter().chain(b"\n")),
            None => text.extend(content),
        }
    }
    let interpreter = text.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    match interpreter {
        Some(interpreter) if interpreter.trim_ascii().contains(&b'\r') => Err(ScriptError::BareCarriageReturn),
        Some(interpreter) if !interpreter.trim_ascii().is_empty() => Ok(text),
        None if is_jobspec(&String::from_utf8_lossy(&text)) => Err(ScriptError::Jobspec),
        _ => Err(ScriptError::NoInterpreter),
    }
}

/// Looks for two keys that every jobspec has, in YAML or JSON.
fn is_jobspec(text: &str) -> bool {
    let has_key = |key| text.contains(&format!("{key}:")) || text.contains(&format!("\"{key}\""));
    has_key("version") && has_key("resources")
}
