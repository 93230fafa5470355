//! Jobspecs, in YAML or JSON: the general form of RFC 14, and version 1 of RFC 25.

mod attributes;
mod count;
mod model;
mod resources;
mod tasks;
mod version1;
mod yaml;

pub use model::Jobspec;
pub use yaml::MAX_BYTES;

use super::error::{Result, error_at};
use super::field::Field;
use crate::encoding::decode;

/// Flux writes 999 or 9999 for the general form. No version between 1 and these has been defined.
const GENERAL_FORM: u64 = 999;

/// Whether a file is meant as a jobspec, well formed or not, and not as a batch script.
pub fn looks_like_jobspec(name: &str, bytes: &[u8]) -> bool {
    let (text, name) = (decode(bytes).unwrap_or_default(), name.to_ascii_lowercase());
    let text = text.trim_start();
    let starts_key = |line: &str| ["version:", "resources:"].iter().any(|key| line.starts_with(key));
    let by_name = [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
    let is_script = bytes.starts_with(b"#!") || text.starts_with("#!");
    !is_script && (by_name || text.starts_with('{') || text.lines().any(starts_key))
}

pub fn parse(bytes: &[u8]) -> Result<Jobspec> {
    let document = yaml::load(bytes)?;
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
