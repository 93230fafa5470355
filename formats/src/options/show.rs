//! A request shown again, as the rows of the table say: in JSON, in `berth show`, and to the running job.

use berth_ledger::{RequestSpec, Resources};
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::table;

/// The lines that come first in `berth show`. Any other follows them, in the order of the table.
const FIRST_LABELS: &[&str] =
    &["Account", "Comment", "Task", "Tasks", "Depends on", "In reservation", "Shared with", "Preemptible"];

/// The keys that a request contributes to an allocation's JSON. Every key is always there, as null or `[]` if empty.
pub fn request_json(spec: &RequestSpec) -> Map<String, Value> {
    let mut root = Map::new();
    for (path, value) in table::rows().iter().flat_map(|row| &row.json) {
        let mut keys = path.split('.');
        let outermost = root.entry(keys.next().unwrap_or_default()).or_insert(Value::Null);
        *keys.fold(outermost, |object, key| &mut object[key]) = value(spec);
    }
    root
}

/// The lines that a request contributes to `berth show`, as labels and texts. Times are shown in `zone`. What the
/// request does not have has an empty text.
pub fn request_facts(spec: &RequestSpec, zone: &TimeZone) -> Vec<(&'static str, String)> {
    let all = table::rows().iter().flat_map(|row| &row.facts);
    let mut facts = Vec::from_iter(all.map(|(label, text)| (*label, text(spec, zone))));
    facts.sort_by_key(|(label, _)| FIRST_LABELS.iter().position(|first| first == label).unwrap_or(usize::MAX));
    facts
}

/// The variables, such as `SLURM_CPUS_PER_TASK`, that tell a running job which counts it asked for.
pub fn job_variables(resources: &Resources) -> impl Iterator<Item = (&'static str, u32)> {
    let exported = table::rows().iter().filter_map(|row| row.job_variable);
    exported.filter_map(|(name, value)| Some((name, value(resources)?)))
}
