//! What RFC 25 adds for a jobspec of version 1. It is checked after the general rules.

use berth_ledger::kinds::{CORE, GPU, NODE, SLOT};

use crate::flux::error::Result;
use crate::flux::field::Field;

const ADVICE: &str = "for the general form, write version: 999";

/// Flux's own files say version 1 for requests that start above the node, or have several parts. Those get a warning.
pub(super) fn check(top: &Field) -> Result<Option<String>> {
    let resources = top.required("resources")?;
    let slot = match &resources.list()?[..] {
        [node] if has_type(node, NODE) => {
            check_count(node)?;
            let with = node.required("with")?;
            match &with.list()?[..] {
                [slot] if has_type(slot, SLOT) => slot.clone(),
                _ => return Err(with.error(format_args!("in version 1 a node holds one slot; {ADVICE}"))),
            }
        }
        [slot] if has_type(slot, SLOT) => slot.clone(),
        _ => return Ok(Some(resources.warning("has no shape of version 1, so it is read in the general form"))),
    };
    check_slot(&slot)?;
    check_tasks(&top.required("tasks")?)?;
    top.required("attributes")?.required("system")?.required("duration")?;
    Ok(None)
}

fn has_type(resource: &Field, kind: &str) -> bool {
    resource.value["type"] == kind
}

fn check_count(resource: &Field) -> Result<()> {
    let count = resource.required("count")?;
    match count.value.is_u64() {
        true => Ok(()),
        false => Err(count.error(format_args!("in version 1 a count is a whole number; {ADVICE}"))),
    }
}

fn check_slot(slot: &Field) -> Result<()> {
    let (with, members) = (slot.required("with")?, slot.required("with")?.list()?);
    let has = |kind| members.iter().any(|member| has_type(member, kind) && member.get("with").is_none());
    if !has(CORE) || members.len() != 1 + usize::from(has(GPU)) {
        return Err(with.error(format_args!("in version 1 a slot holds cores, and perhaps GPUs; {ADVICE}")));
    }
    for resource in members.iter().chain([slot]) {
        check_count(resource)?;
        if let Some(exclusive) = resource.get("exclusive") {
            return Err(exclusive.error(format_args!("in version 1 only a node has this; {ADVICE}")));
        }
    }
    Ok(())
}

fn check_tasks(tasks: &Field) -> Result<()> {
    let [task] = &tasks.list()?[..] else {
        return Err(tasks.error(format_args!("in version 1 there is one; {ADVICE}")));
    };
    let count = task.required("count")?;
    match count.value["per_slot"] == 1 || count.get("total").is_some() {
        true => Ok(()),
        false => Err(count.error(format_args!("in version 1 this is per_slot: 1, or a total; {ADVICE}"))),
    }
}
