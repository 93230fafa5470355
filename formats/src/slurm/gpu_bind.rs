//! The value of `--gpu-bind`.

use crate::text::{InvalidValue, number};

/// Gives a mask for each of a node's tasks in turn, with a bit for each GPU that the task is shown. An empty list
/// divides the GPUs among the tasks.
pub fn parse_gpu_bind(text: &str) -> Result<Vec<u64>, InvalidValue> {
    let rule = text.strip_prefix("verbose,").unwrap_or(text);
    let (kind, value) = rule.split_once(':').unwrap_or((rule, ""));
    let masks = match (kind, value) {
        ("none", "") => Some(vec![u64::MAX]),
        ("closest", "") => Some(Vec::new()),
        ("single", _) => count(value).map(one_gpu_for_several_tasks),
        ("per_task", _) => count(value).map(several_gpus_for_each_task),
        ("map_gpu", _) => list(value, |index| 1u64.checked_shl(number(index)?)),
        ("mask_gpu", _) => list(value, |mask| u64::from_str_radix(mask.trim_start_matches("0x"), 16).ok()),
        _ => None,
    };
    let expected = "none, closest, single:TASKS, per_task:GPUS, map_gpu:LIST or mask_gpu:LIST";
    masks.ok_or_else(|| InvalidValue::new(text, expected))
}

fn count(text: &str) -> Option<u32> {
    number(text).filter(|count| (1..=u64::BITS).contains(count))
}

fn one_gpu_for_several_tasks(tasks_per_gpu: u32) -> Vec<u64> {
    (0..u64::BITS * tasks_per_gpu).map(|task| 1 << (task / tasks_per_gpu)).collect()
}

fn several_gpus_for_each_task(gpus_per_task: u32) -> Vec<u64> {
    let first_mask = u64::MAX >> (u64::BITS - gpus_per_task);
    (0..u64::BITS / gpus_per_task).map(|task| first_mask << (task * gpus_per_task)).collect()
}

/// `ITEM[*REPEATS],...`
fn list(text: &str, parse_mask: fn(&str) -> Option<u64>) -> Option<Vec<u64>> {
    let mut masks = Vec::new();
    for entry in text.split(',') {
        let (item, repeats) = entry.split_once('*').unwrap_or((entry, "1"));
        masks.extend(std::iter::repeat_n(parse_mask(item)?, count(repeats)? as usize));
    }
    Some(masks)
}
