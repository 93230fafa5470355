//! Jobspecs, told to the real scheduler.

mod fluxion;
mod properties;
mod stories;

use std::sync::Arc;

use berth_formats::flux::jobspec;
use berth_ledger::{AllocationId, Kind, MatchPolicy};

use crate::tests::scenario::{Scenario, draft};
use crate::{SchedulerError, SubmissionDraft};

/// One resource in YAML. `head` is its type, its count, and perhaps `x` or `s` for exclusive or shared.
pub(super) fn with(head: &str, inside: &[String]) -> String {
    let words = Vec::from_iter(head.split(' '));
    let (kind, label) = words[0].split_once(':').unwrap_or((words[0], "task"));
    let label = if kind == "slot" { format!(", label: {label}") } else { String::new() };
    let exclusive = words.get(2).map_or(String::new(), |&mark| format!(", exclusive: {}", mark == "x"));
    let inside = if inside.is_empty() { String::new() } else { format!(", with: [{}]", inside.join(", ")) };
    format!("{{type: {kind}, count: '{}'{label}{exclusive}{inside}}}", words[1])
}

pub(super) fn leaf(head: &str) -> String {
    with(head, &[])
}

/// With one task in each slot labelled `task`.
pub(super) fn nested(resources: &[String], flags: &str, policy: Option<MatchPolicy>) -> SubmissionDraft {
    let (resources, tasks) = (resources.join(", "), "[{command: [app], slot: task, count: {per_slot: 1}}]");
    let text = format!("{{version: 999, resources: [{resources}], tasks: {tasks}, attributes: {{}}}}");
    let (mut draft, mut tree) = (draft(Kind::Reservation, flags), jobspec::parse(text.as_bytes()).unwrap().nested);
    tree.match_policy = policy;
    draft.spec.resources.nested = Some(Arc::new(tree));
    draft
}

fn create(cluster: &mut Scenario, draft: SubmissionDraft) -> Result<AllocationId, SchedulerError> {
    let write = cluster.write();
    let written = cluster.scheduler.submit(&write, draft);
    cluster.settle();
    Ok(written?.allocation.unwrap())
}
