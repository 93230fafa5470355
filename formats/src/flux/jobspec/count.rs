//! A resource's count: a number, a map, or a string as in RFC 45.

use berth_ledger::{Count, CountStep};
use serde_json::Value;

use crate::flux::error::Result;
use crate::flux::field::Field;
use crate::idset;
use crate::text::number;

pub(super) fn read(field: &Field) -> Result<Count> {
    let count = match field.value {
        Value::Object(_) => from_map(field)?,
        Value::String(text) => from_text(text)
            .ok_or_else(|| field.must_be("a number, a list such as 4,9,16, or a range such as 2-8, 2+ or 2-32:2:*"))?,
        _ => Count::exactly(field.positive()?),
    };
    count.validate().map_err(|cause| field.error(cause))?;
    Ok(count)
}

fn from_map(field: &Field) -> Result<Count> {
    field.check_keys(&["min", "max", "operator", "operand"])?;
    let (min, max) = (field.required("min")?.positive()?, field.optional("max", Field::positive)?);
    let step = match (field.get("operator"), field.optional("operand", Field::positive)?) {
        (None, None) => CountStep::Plus(1),
        (Some(operator), Some(operand)) => {
            growth(operator.text()?, operand).ok_or_else(|| operator.must_be("+, * or ^"))?
        }
        _ => return Err(field.error("give both operator and operand, or neither")),
    };
    Ok(Count::Series { min, max, step })
}

fn growth(operator: &str, operand: u64) -> Option<CountStep> {
    match operator {
        "+" => Some(CountStep::Plus(operand)),
        "*" => Some(CountStep::Times(operand)),
        "^" => Some(CountStep::Power(operand.try_into().unwrap_or(u32::MAX))),
        _ => None,
    }
}

fn from_text(text: &str) -> Option<Count> {
    if text.contains(',') {
        let runs = idset::runs(text).ok()?.into_iter().map(|(first, last)| (first.into(), last.into()));
        return Some(Count::OneOf(runs.collect()));
    }
    let whole = |digits: &str| number::<u64>(digits).filter(|_| digits == "0" || !digits.starts_with('0'));
    let mut parts = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text).splitn(3, ':');
    let (range, operand, operator) = (parts.next()?, parts.next(), parts.next());
    let (min, max) = match (range.strip_suffix('+'), range.split_once('-')) {
        (Some(min), _) => (whole(min)?, None),
        (_, Some((min, max))) => (whole(min)?, Some(whole(max)?)),
        _ => return whole(range).filter(|_| operand.is_none()).map(Count::exactly),
    };
    Some(Count::Series { min, max, step: growth(operator.unwrap_or("+"), operand.map_or(Some(1), whole)?)? })
}
