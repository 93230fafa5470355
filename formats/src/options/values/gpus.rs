//! The values of the flags that ask for GPUs.

use std::collections::BTreeMap;

use berth_ledger::GpuType;

use super::amounts::count;
use super::error::{Unsupported, ValueError};
use crate::text::InvalidValue;

#[derive(Default)]
pub struct GpuCount {
    pub kind: Option<GpuType>,
    pub count: u32,
    /// How `count` divides among several types. It is empty unless there are several.
    pub mix: BTreeMap<GpuType, u32>,
}

/// `[TYPE:]N`
pub fn one_type(text: &str) -> Result<GpuCount, ValueError> {
    let asked = list_of_types(text)?;
    if asked.mix.is_empty() { Ok(asked) } else { Err(Unsupported::ListOfGpuTypes.into()) }
}

/// `[TYPE:]N,...`
pub fn list_of_types(text: &str) -> Result<GpuCount, ValueError> {
    sum(text.split(',').map(typed_count))
}

/// `none`, or `gpu[:TYPE][:N],...`
pub fn gres(text: &str) -> Result<GpuCount, ValueError> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(GpuCount::default());
    }
    sum(text.split(',').map(gres_item))
}

/// The value of `--gres-flags`.
pub fn enforces_binding(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "enforce-binding" => Ok(true),
        "disable-binding" => Ok(false),
        other if other.contains("sharing") => {
            Err(Unsupported::Because("this release shares no GPU between jobs").into())
        }
        _ => Err(InvalidValue::new(text, "enforce-binding or disable-binding").into()),
    }
}

fn typed_count(text: &str) -> Result<GpuCount, ValueError> {
    Ok(match text.split_once(':') {
        Some((kind, amount)) => GpuCount { kind: Some(kind.parse()?), count: count(amount)?, ..GpuCount::default() },
        None => GpuCount { count: count(text)?, ..GpuCount::default() },
    })
}

fn gres_item(text: &str) -> Result<GpuCount, ValueError> {
    let lower = text.to_ascii_lowercase();
    let item = lower.strip_prefix("gres/").or_else(|| lower.strip_prefix("gres:")).unwrap_or(&lower);
    let is_letter = |c: char| c.is_ascii_alphabetic();
    match item.split_once(':').unwrap_or((item, "1")) {
        ("gpu", rest) if rest.contains(':') || !rest.contains(is_letter) => typed_count(rest),
        ("gpu", kind) => Ok(GpuCount { kind: Some(kind.parse()?), count: 1, ..GpuCount::default() }),
        (name, _) if name.starts_with(is_letter) && !name.contains('=') => {
            Err(Unsupported::GenericResource(name.to_owned()).into())
        }
        _ => Err(InvalidValue::new(text, "of the form gpu[:TYPE][:N]").into()),
    }
}

/// Adds up the items of a list. Those with a count of 0 are left out.
fn sum(items: impl Iterator<Item = Result<GpuCount, ValueError>>) -> Result<GpuCount, ValueError> {
    let mut items: Vec<GpuCount> = items.collect::<Result<_, _>>()?;
    items.retain(|item| item.count > 0);
    if items.len() < 2 {
        return Ok(items.pop().unwrap_or_default());
    }
    let mix: BTreeMap<_, _> = items.iter().filter_map(|item| Some((item.kind.clone()?, item.count))).collect();
    if mix.len() < items.len() {
        return Err(ValueError::GpuTypesNotDistinct);
    }
    let count = mix.values().copied().fold(0, u32::saturating_add);
    Ok(GpuCount { kind: None, count, mix })
}
