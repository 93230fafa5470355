//! `--gpu-bind`

use crate::text::{number, quoted};

/// For each task of a node in turn, a bit for each GPU that it is shown. None at all divides the GPUs among the tasks.
pub fn parse_gpu_bind(text: &str) -> Result<Vec<u64>, String> {
    let rule = text.strip_prefix("verbose,").unwrap_or(text);
    let (kind, value) = rule.split_once(':').unwrap_or((rule, ""));
    let count = |text: &str| number::<u32>(text).filter(|count| (1..=u64::BITS).contains(count));
    let list = |mask: fn(&str) -> Option<u64>| {
        let entry = |entry: &str| {
            let (item, times) = entry.split_once('*').unwrap_or((entry, "1"));
            Some(vec![mask(item)?; count(times)? as usize])
        };
        value.split(',').map(entry).collect::<Option<Vec<_>>>().map(|masks| masks.concat())
    };
    let masks = match (kind, value) {
        ("none", "") => Some(vec![u64::MAX]),
        ("closest", "") => Some(Vec::new()),
        ("single", _) => count(value).map(|tasks| (0..u64::BITS * tasks).map(|task| 1 << (task / tasks)).collect()),
        ("per_task", _) => count(value)
            .map(|each| (0..u64::BITS / each).map(|task| (u64::MAX >> (u64::BITS - each)) << (task * each)).collect()),
        ("map_gpu", _) => list(|index| 1u64.checked_shl(number(index)?)),
        ("mask_gpu", _) => list(|mask| u64::from_str_radix(mask.trim_start_matches("0x"), 16).ok()),
        _ => None,
    };
    masks.ok_or_else(|| {
        format!("{} is not none, closest, single:TASKS, per_task:GPUS, map_gpu:LIST or mask_gpu:LIST", quoted(text))
    })
}
