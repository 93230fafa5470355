//! The flags that ask for GPUs.

use std::collections::BTreeMap;

use berth_ledger::{GpuType, Gpus, InvalidRequest, Resources};

use super::amounts::count;
use super::{Fault, FlagError, JobFlags, read};
use crate::text::quoted;

const ONE_TYPE: &str = "only --gres and --gpus-per-node can ask for GPUs of several types";

#[derive(Default)]
struct Ask {
    kind: Option<GpuType>,
    count: u32,
    /// How `count` divides among several types.
    mix: BTreeMap<GpuType, u32>,
}

impl JobFlags {
    pub(super) fn read_gpus(&self) -> Result<Option<Gpus>, FlagError> {
        let mut gpus = Gpus { bind_cores: self.binds_cores()?, ..Gpus::default() };
        let mut asked = |flag, value, parse: fn(&str) -> Result<Ask, Fault>| {
            let Some(ask) = read(flag, value, parse)?.filter(|ask| ask.count > 0) else { return Ok(None) };
            match (&gpus.kind, ask.kind) {
                (Some(one), Some(other)) if *one != other => {
                    return Err(FlagError::Refused {
                        flag,
                        reason: format!("{ONE_TYPE}; this is both {one} and {other}"),
                    });
                }
                (None, other) => gpus.kind = other,
                _ => {}
            }
            Ok(Some((ask.count, ask.mix)))
        };
        let total = asked("gpus", &self.gpus, one_count)?;
        let per_task = asked("gpus-per-task", &self.gpus_per_task, one_count)?;
        let per_socket = asked("gpus-per-socket", &self.gpus_per_socket, one_count)?;
        let per_node = asked("gpus-per-node", &self.gpus_per_node, typed_counts)?;
        let per_node = match (asked("gres", &self.gres, gres)?, per_node) {
            (Some(one), Some(other)) if one != other => return Err(FlagError::Conflict("gres", "gpus-per-node")),
            (one, other) => one.or(other),
        };
        let [total, per_task, per_socket] = [total, per_task, per_socket].map(|ask| ask.map(|(count, _)| count));
        let (per_node, mix) = per_node.unzip();
        let gpus = Gpus { total, per_node, per_task, per_socket, mix: mix.unwrap_or_default(), ..gpus };
        Ok(total.or(per_node).or(per_task).or(per_socket).map(|_| gpus))
    }

    /// With no count of GPUs, tasks per GPU and a count of tasks give one.
    pub(super) fn imply_gpus(&self, resources: &mut Resources, warnings: &mut Vec<String>) -> Result<(), FlagError> {
        if let (None, Some(tasks), Some(each)) = (&resources.gpus, resources.tasks, resources.layout.tasks_per_gpu) {
            if !tasks.is_multiple_of(each) {
                return Err(InvalidRequest::Contradiction(format!(
                    "{tasks} tasks cannot be split into {each} per GPU"
                ))
                .into());
            }
            resources.gpus =
                Some(Gpus { total: Some(tasks / each), bind_cores: self.binds_cores()?, ..Gpus::default() });
        }
        if resources.gpus.is_none() && self.gres_flags.is_some() {
            warnings.push("--gres-flags is ignored: no GPU is asked for".to_owned());
        }
        Ok(())
    }

    fn binds_cores(&self) -> Result<bool, FlagError> {
        let binds = |text: &str| match text.to_ascii_lowercase().as_str() {
            "enforce-binding" => Ok(true),
            "disable-binding" => Ok(false),
            other if other.contains("sharing") => {
                Err(Fault::Refused("this release shares no GPU between jobs".to_owned()))
            }
            _ => Err(format!("{} is not enforce-binding or disable-binding", quoted(text)).into()),
        };
        Ok(read("gres-flags", &self.gres_flags, binds)?.unwrap_or(false))
    }
}

/// `[TYPE:]N`
fn one_count(text: &str) -> Result<Ask, Fault> {
    match typed_counts(text)? {
        ask if ask.mix.is_empty() => Ok(ask),
        _ => Err(Fault::Refused(ONE_TYPE.to_owned())),
    }
}

fn typed_counts(text: &str) -> Result<Ask, Fault> {
    together(text.split(',').map(ask))
}

fn ask(text: &str) -> Result<Ask, Fault> {
    Ok(match text.split_once(':') {
        Some((kind, amount)) => Ask { kind: Some(kind.parse()?), count: count(amount)?, ..Ask::default() },
        None => Ask { count: count(text)?, ..Ask::default() },
    })
}

fn gres(text: &str) -> Result<Ask, Fault> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Ask::default());
    }
    together(text.split(',').map(gres_item))
}

/// `gpu[:TYPE][:N]`
fn gres_item(text: &str) -> Result<Ask, Fault> {
    let lower = text.to_ascii_lowercase();
    let item = lower.strip_prefix("gres/").or_else(|| lower.strip_prefix("gres:")).unwrap_or(&lower);
    let is_letter = |c: char| c.is_ascii_alphabetic();
    match item.split_once(':').unwrap_or((item, "1")) {
        ("gpu", rest) if rest.contains(':') || !rest.contains(is_letter) => ask(rest),
        ("gpu", kind) => Ok(Ask { kind: Some(kind.parse()?), count: 1, ..Ask::default() }),
        (name, _) if name.starts_with(is_letter) && !name.contains('=') => {
            Err(Fault::Refused(format!("this release books no generic resource but gpu, so not {}", quoted(name))))
        }
        _ => Err(format!("{} is not of the form gpu[:TYPE][:N]", quoted(text)).into()),
    }
}

fn together(asks: impl Iterator<Item = Result<Ask, Fault>>) -> Result<Ask, Fault> {
    let mut asks: Vec<Ask> = asks.collect::<Result<_, _>>()?;
    asks.retain(|ask| ask.count > 0);
    if asks.len() < 2 {
        return Ok(asks.pop().unwrap_or_default());
    }
    let mix: BTreeMap<_, _> = asks.iter().filter_map(|ask| Some((ask.kind.clone()?, ask.count))).collect();
    if mix.len() < asks.len() {
        return Err("each count in a list of GPUs must name a type of its own".into());
    }
    Ok(Ask { kind: None, count: mix.values().fold(0, |sum, &count| count.saturating_add(sum)), mix })
}
