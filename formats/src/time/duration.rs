//! Lengths of time. All of these take lower-case text, and give `None` on overflow.

use berth_ledger::Span;

use crate::text::{number, split_while};

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Takes what [`parse_elapsed`] takes, and rounds it up to a minute, as Slurm does.
pub(super) fn parse_slurm_limit(text: &str) -> Option<Span> {
    parse_elapsed(text)?.millis().checked_next_multiple_of(MINUTE).map(Span::from_millis)
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub(crate) fn parse_elapsed(text: &str) -> Option<Span> {
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(days), clock),
        None => (None, text),
    };
    let units: &[u64] = match (days, clock.split(':').count()) {
        (Some(_), 1..=3) => &[DAY, HOUR, MINUTE, SECOND],
        (None, 1..=2) => &[MINUTE, SECOND],
        (None, 3) => &[HOUR, MINUTE, SECOND],
        _ => return None,
    };
    let mut millis = 0u64;
    for (field, unit) in days.into_iter().chain(clock.split(':')).zip(units) {
        millis = millis.checked_add(unit.checked_mul(number(field)?)?)?;
    }
    Some(Span::from_millis(millis))
}

/// `1.5h` or `1h30m`, largest unit first. `unit` gives a unit's length in milliseconds.
pub(super) fn parse_with_units(text: &str, unit: fn(&str) -> Option<u64>) -> Option<Span> {
    let (mut millis, mut last_unit, mut rest) = (0u64, u64::MAX, text);
    loop {
        let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (name, after) = split_while(after.trim_start(), |c| c.is_ascii_lowercase());
        last_unit = unit(name).filter(|unit| *unit < last_unit)?;
        millis = millis.checked_add(scale(amount, last_unit)?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(Span::from_millis(millis));
        }
    }
}

/// Multiplies a decimal by its unit. It rounds up, so that no positive limit becomes zero, which would mean the
/// longest.
fn scale(decimal: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let without_point: u128 = number(&[whole, fraction].concat())?;
    without_point.checked_mul(unit.into())?.div_ceil(divisor).try_into().ok()
}

pub(super) fn unit_symbol(name: &str) -> Option<u64> {
    [("ms", 1), ("s", SECOND), ("m", MINUTE), ("h", HOUR), ("d", DAY)]
        .into_iter()
        .find_map(|(symbol, unit)| (symbol == name).then_some(unit))
}

/// The units that may follow `now+`.
pub(super) fn unit_symbol_or_word(name: &str) -> Option<u64> {
    unit_symbol(name).or(match name.strip_suffix('s').unwrap_or(name) {
        "sec" | "second" => Some(SECOND),
        "min" | "minute" => Some(MINUTE),
        "hr" | "hour" => Some(HOUR),
        "day" => Some(DAY),
        "w" | "week" => Some(7 * DAY),
        _ => None,
    })
}
