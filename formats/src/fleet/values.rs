//! Converters for the kinds of value that fleet files and policies share.

use berth_ledger::Span;
use toml::Value;

use super::error::ValueError;

/// A count from 1 to `max`. It is read as TOML's own integer, so that a negative one gets the same message as a huge
/// one.
pub(super) fn up_to<T: Copy + Into<u64> + TryFrom<i64>>(max: T) -> impl Fn(&i64) -> Result<T, ValueError> {
    move |&found| {
        let count = T::try_from(found).ok().filter(|&count| (1..=max.into()).contains(&count.into()));
        count.ok_or(ValueError::OutOfRange { found, max: max.into() })
    }
}

pub(super) fn integer<T: TryFrom<i64>>(value: &Value) -> Result<T, ValueError> {
    let found = value.as_integer().ok_or(ValueError::NotAnInteger)?;
    let is_unsigned = T::try_from(-1).is_err();
    if found < 0 && is_unsigned {
        return Err(ValueError::Negative);
    }
    T::try_from(found).map_err(|_| ValueError::TooFarFromZero(found))
}

pub(super) fn seconds(value: &Value) -> Result<Span, ValueError> {
    let number = value.as_float().or(value.as_integer().map(|integer| integer as f64));
    match number.filter(|number| number.is_finite()) {
        Some(seconds) if seconds < 0.0 => Err(ValueError::Negative),
        Some(seconds) => Ok(Span::from_millis((seconds * 1000.0).round() as u64)),
        None => Err(ValueError::NotSeconds),
    }
}

/// One of a few words, in any letter case.
pub(super) fn one_of<T: Copy>(choices: &[(&'static str, T)]) -> impl Fn(&String) -> Result<T, ValueError> {
    move |text| match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some((_, choice)) => Ok(*choice),
        None => {
            Err(ValueError::NotAChoice { text: text.clone(), choices: choices.iter().map(|(word, _)| *word).collect() })
        }
    }
}
