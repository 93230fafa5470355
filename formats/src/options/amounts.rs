//! Counts and sizes. Their upper bounds are the ledger's to check.

use berth_ledger::NodeRange;

use crate::text::{is_digits, number, quoted, split_while};

pub(super) fn count(text: &str) -> Result<u32, String> {
    number(text).ok_or_else(|| match is_digits(text) {
        true => format!("{} is too large", quoted(text)),
        false => format!("{} is not a count; give a whole number such as 4", quoted(text)),
    })
}

pub(super) fn node_range(text: &str) -> Result<NodeRange, String> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    if !is_digits(min) || !is_digits(max) {
        return Err(format!("{} is not a count or a range such as 2-4", quoted(text)));
    }
    Ok(NodeRange { min: count(min)?, max: count(max)? })
}

/// Units are powers of 1024 however they are spelled, and the result is rounded up.
pub(super) fn mebibytes(text: &str) -> Result<u64, String> {
    let (digits, unit) = split_while(text, |c| c.is_ascii_digit());
    let kibibytes: u64 = match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" if !digits.is_empty() => 1,
        "" | "m" | "mb" | "mib" if !digits.is_empty() => 1 << 10,
        "g" | "gb" | "gib" if !digits.is_empty() => 1 << 20,
        "t" | "tb" | "tib" if !digits.is_empty() => 1 << 30,
        _ => return Err(format!("{} is not a size; give a whole number of MiB, or of K, M, G or T", quoted(text))),
    };
    let size = number(digits).and_then(|amount| kibibytes.checked_mul(amount));
    size.map(|size| size.div_ceil(1024)).ok_or_else(|| format!("{} is too large", quoted(text)))
}
