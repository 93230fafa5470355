//! The four flags that ask for GPUs.

use berth_ledger::{GpuType, Gpus};

use super::amounts::count;
use super::{Fault, FlagError, JobFlags, read};
use crate::text::quoted;

const ONE_TYPE: &str = "this release books GPUs of one type for a job";

#[derive(Default)]
struct Ask {
    kind: Option<GpuType>,
    count: u32,
}

impl JobFlags {
    pub(super) fn read_gpus(&self) -> Result<Option<Gpus>, FlagError> {
        let mut kind: Option<GpuType> = None;
        let mut asked = |flag, value, parse: fn(&str) -> Result<Ask, Fault>| {
            let Some(ask) = read(flag, value, parse)?.filter(|ask| ask.count > 0) else { return Ok(None) };
            match (&kind, ask.kind) {
                (Some(one), Some(other)) if *one != other => {
                    return Err(FlagError::Refused { flag, reason: format!("{ONE_TYPE}, not {one} and {other}") });
                }
                (None, other) => kind = other,
                _ => {}
            }
            Ok(Some(ask.count))
        };
        let total = asked("gpus", &self.gpus, typed_count)?;
        let per_task = asked("gpus-per-task", &self.gpus_per_task, typed_count)?;
        let per_node = asked("gpus-per-node", &self.gpus_per_node, typed_count)?;
        let per_node = match (asked("gres", &self.gres, gres)?, per_node) {
            (Some(one), Some(other)) if one != other => return Err(FlagError::Conflict("gres", "gpus-per-node")),
            (one, other) => one.or(other),
        };
        Ok(total.or(per_node).or(per_task).map(|_| Gpus { kind, total, per_node, per_task }))
    }
}

/// `[TYPE:]N`
fn typed_count(text: &str) -> Result<Ask, Fault> {
    only_one(text.split(',').map(ask))
}

fn ask(text: &str) -> Result<Ask, Fault> {
    Ok(match text.split_once(':') {
        Some((kind, amount)) => Ask { kind: Some(kind.parse()?), count: count(amount)? },
        None => Ask { kind: None, count: count(text)? },
    })
}

fn gres(text: &str) -> Result<Ask, Fault> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Ask::default());
    }
    only_one(text.split(',').map(gres_item))
}

/// `gpu[:TYPE][:N]`
fn gres_item(text: &str) -> Result<Ask, Fault> {
    let lower = text.to_ascii_lowercase();
    let item = lower.strip_prefix("gres/").or_else(|| lower.strip_prefix("gres:")).unwrap_or(&lower);
    let is_letter = |c: char| c.is_ascii_alphabetic();
    match item.split_once(':').unwrap_or((item, "1")) {
        ("gpu", rest) if rest.contains(':') || !rest.contains(is_letter) => ask(rest),
        ("gpu", kind) => Ok(Ask { kind: Some(kind.parse()?), count: 1 }),
        (name, _) if name.starts_with(is_letter) && !name.contains('=') => {
            Err(Fault::Refused(format!("this release books no generic resource but gpu, so not {}", quoted(name))))
        }
        _ => Err(format!("{} is not of the form gpu[:TYPE][:N]", quoted(text)).into()),
    }
}

fn only_one(asks: impl Iterator<Item = Result<Ask, Fault>>) -> Result<Ask, Fault> {
    let mut asks: Vec<Ask> = asks.collect::<Result<_, _>>()?;
    asks.retain(|ask| ask.count > 0);
    match asks.len() {
        0 | 1 => Ok(asks.pop().unwrap_or_default()),
        _ => Err(Fault::Refused(format!("{ONE_TYPE}; give one count, not a list"))),
    }
}
