//! A jobspec's tasks: their commands, and how many of each.

use berth_ledger::{Branch, NestedRequest, Resources, TaskCount, TaskSpec};

use super::attributes;
use super::model::Jobspec;
use crate::flux::error::Result;
use crate::flux::field::Field;

/// The resources must have been read first, since each task names a slot among them.
pub(super) fn read(list: &Field, jobspec: &mut Jobspec) -> Result<()> {
    let tasks = list.one_or_more()?;
    if tasks.len() > NestedRequest::MAX_TASK_SPECS {
        return Err(list.error(format_args!("a jobspec may have up to {}", NestedRequest::MAX_TASK_SPECS)));
    }
    tasks.iter().try_for_each(|task| read_task(task, jobspec))
}

fn read_task(task: &Field, jobspec: &mut Jobspec) -> Result<()> {
    task.check_keys(&["command", "slot", "count", "distribution", "attributes"])?;
    let words = task.required("command")?.one_or_more()?;
    let mut command = words.iter().map(|word| word.text().map(String::from)).collect::<Result<Vec<_>>>()?;
    let slot = task.required("slot")?;
    let label = slot.text()?;
    let is_named = |(branch, ..): &(&Branch, _, _)| branch.is_slot() && branch.label == label;
    let names_a_slot = jobspec.nested.flattened().iter().any(is_named);
    if !names_a_slot {
        jobspec.warnings.push(slot.warning("names no slot, so the tasks go to the innermost ones"));
    }
    if let Some(distribution) = task.get("distribution") {
        distribution.text()?;
        jobspec.warnings.push(distribution.warning("is ignored; tasks are numbered node by node"));
    }
    for (key, field) in task.optional("attributes", Field::entries)?.unwrap_or_default() {
        match key {
            "environment" => command = under_env(&field, command)?,
            _ => jobspec.warnings.push(field.warning("is ignored; of a task's attributes, only environment counts")),
        }
    }
    let slot = if names_a_slot { label.to_owned() } else { String::new() };
    jobspec.nested.tasks.push(TaskSpec { slot, count: count(&task.required("count")?)? });
    jobspec.commands.push(command);
    Ok(())
}

/// A job has only one environment, so a task that changes it runs its command through `env`.
fn under_env(field: &Field, command: Vec<String>) -> Result<Vec<String>> {
    if command[0].contains('=') {
        return Err(field.error("cannot be given to a program with '=' in its name"));
    }
    let variables = attributes::environment(field)?;
    let unset = variables.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| format!("-u{name}"));
    let set = variables.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
    Ok(["/usr/bin/env".into()].into_iter().chain(unset).chain(["--".into()]).chain(set).chain(command).collect())
}

fn count(field: &Field) -> Result<TaskCount> {
    let number = |field: &Field| {
        let count = u32::try_from(field.positive()?).ok().filter(|&count| count <= Resources::MAX_TASKS);
        count.ok_or_else(|| field.must_be(&format!("at most {}", Resources::MAX_TASKS)))
    };
    match &field.entries()?[..] {
        [("per_slot", count)] => number(count).map(TaskCount::PerSlot),
        [("total", count)] => number(count).map(TaskCount::Total),
        [("per_resource", per)] => {
            per.check_keys(&["type", "count"])?;
            Ok(TaskCount::PerResource(per.required("type")?.parse()?, number(&per.required("count")?)?))
        }
        _ => Err(field.error("give exactly one of per_slot, total and per_resource")),
    }
}
