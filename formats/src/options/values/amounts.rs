//! Counts and sizes. The ledger checks their upper bounds.

use berth_ledger::NodeRange;

use super::error::ValueError;
use crate::text::{InvalidValue, is_digits, number, split_while};

pub fn count(text: &str) -> Result<u32, ValueError> {
    if !is_digits(text) {
        return Err(InvalidValue::new(text, "a count; give a whole number such as 4").into());
    }
    number(text).ok_or_else(|| ValueError::TooLarge(text.to_owned()))
}

pub fn node_range(text: &str) -> Result<NodeRange, ValueError> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    if !is_digits(min) || !is_digits(max) {
        return Err(InvalidValue::new(text, "a count or a range such as 2-4").into());
    }
    Ok(NodeRange { min: count(min)?, max: count(max)? })
}

/// Units are powers of 1024 however they are spelled, and the result is rounded up.
pub fn mebibytes(text: &str) -> Result<u64, ValueError> {
    let (digits, unit) = split_while(text, |c| c.is_ascii_digit());
    let kib_per_unit: u64 = match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" if !digits.is_empty() => 1,
        "" | "m" | "mb" | "mib" if !digits.is_empty() => 1 << 10,
        "g" | "gb" | "gib" if !digits.is_empty() => 1 << 20,
        "t" | "tb" | "tib" if !digits.is_empty() => 1 << 30,
        _ => return Err(InvalidValue::new(text, "a size; give a whole number of MiB, or of K, M, G or T").into()),
    };
    let kib = number(digits).and_then(|amount| kib_per_unit.checked_mul(amount));
    kib.map(|kib| kib.div_ceil(1024)).ok_or_else(|| ValueError::TooLarge(text.to_owned()))
}
