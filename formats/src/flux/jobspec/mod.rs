//! Jobspecs, in YAML or JSON: the general form of RFC 14, and version 1 of RFC 25.

mod attributes;
mod count;
mod resources;
mod tasks;
mod version1;

use std::collections::BTreeMap;

use berth_ledger::{JobName, Label, NestedRequest, TimeLimit};
use serde_json::Value;

use super::field::Field;
use super::{FluxError, Result, error_at};
use crate::encoding::decode;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 20_000;
/// Flux writes 999 or 9999 for the general form. No version between 1 and these has been defined.
const GENERAL_FORM: u64 = 999;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jobspec {
    pub nested: NestedRequest,
    /// One for each of the request's tasks.
    pub commands: Vec<Vec<String>>,
    pub limit: TimeLimit,
    pub directory: Option<String>,
    /// `None` unsets.
    pub environment: BTreeMap<String, Option<String>>,
    pub queue: Option<Label>,
    pub name: Option<JobName>,
    /// This and `stderr` have Slurm's `%` patterns.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub warnings: Vec<String>,
    /// Why its tasks cannot be run as it says. It can still be planned, and its resources reserved.
    pub cannot_run_because: Vec<String>,
}

/// Whether a file is meant as a jobspec, well formed or not, and not as a batch script.
pub fn looks_like_jobspec(name: &str, bytes: &[u8]) -> bool {
    let (text, name) = (decode(bytes).unwrap_or_default(), name.to_ascii_lowercase());
    let text = text.trim_start();
    let starts_key = |line: &str| ["version:", "resources:"].iter().any(|key| line.starts_with(key));
    let by_name = [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
    !bytes.starts_with(b"#!")
        && !text.starts_with("#!")
        && (by_name || text.starts_with('{') || text.lines().any(starts_key))
}

pub fn parse(bytes: &[u8]) -> Result<Jobspec> {
    let document = load(bytes)?;
    let top = Field::new("", &document);
    top.check_keys(&["version", "resources", "tasks", "attributes"])?;
    let (version, mut jobspec) = (top.required("version")?, Jobspec::default());
    if (2..GENERAL_FORM).contains(&version.positive()?) {
        return Err(version.must_be("1, or 999 and up for the general form"));
    }
    jobspec.nested.branches = resources::read(&top.required("resources")?, &mut jobspec.warnings)?;
    tasks::read(&top.required("tasks")?, &mut jobspec)?;
    attributes::read(&top.required("attributes")?, &mut jobspec)?;
    if version.positive()? == 1 {
        jobspec.warnings.extend(version1::check(&top)?);
    }
    jobspec.nested.validate().map_err(|cause| error_at("resources", cause))?;
    Ok(jobspec)
}

/// JSON is YAML too. The limits count what aliases expand to.
fn load(bytes: &[u8]) -> Result<Value> {
    if bytes.len() > MAX_BYTES {
        return Err(error_at("the jobspec", format_args!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = decode(bytes).map_err(|cause| FluxError(cause.to_string()))?;
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: 2 * MAX_BYTES,
            max_recorded_anchor_events: 50_000,
            max_recorded_anchor_bytes: 4 * MAX_BYTES,
        },
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| match error.location() {
        Some(at) if is_past_a_limit(&error) => error_at(
            format_args!("line {}, column {}", at.line(), at.column()),
            format_args!(
                "the jobspec is too large; with its aliases expanded it may have {MAX_VALUES} values, nested \
                 {MAX_DEPTH} deep, and {} MiB of text",
                (2 * MAX_BYTES) >> 20
            ),
        ),
        _ => error_at("not valid YAML or JSON", error),
    })
}

fn is_past_a_limit(error: &serde_saphyr::Error) -> bool {
    match error {
        serde_saphyr::Error::AliasError { error, .. } => is_past_a_limit(error),
        other => matches!(other, serde_saphyr::Error::Budget { .. }),
    }
}
