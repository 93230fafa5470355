//! A jobspec's attributes. Each one is honoured, is ignored with a warning, or keeps the jobspec from running.

use std::collections::BTreeMap;

use berth_ledger::{Span, TimeLimit};
use serde_json::Value;

use super::model::Jobspec;
use crate::flux::constraint;
use crate::flux::error::Result;
use crate::flux::field::Field;

pub(super) fn read(attributes: &Field, jobspec: &mut Jobspec) -> Result<()> {
    attributes.check_keys(&["system", "user"])?;
    // User attributes mean nothing to any scheduler, Flux included, so they only have to be a map.
    attributes.optional("user", Field::entries)?;
    for (key, field) in attributes.optional("system", Field::entries)?.unwrap_or_default() {
        match key {
            "duration" => jobspec.limit = limit(&field)?,
            "cwd" => jobspec.directory = Some(field.text()?.into()),
            "environment" => jobspec.environment = environment(&field)?,
            "queue" => jobspec.queue = Some(field.parse()?),
            "constraints" => jobspec.nested.constraint = Some(constraint::read(&field)?),
            "job" => read_job(&field, jobspec)?,
            "shell" => read_shell(&field, &[], jobspec)?,
            "dependencies" => read_dependencies(&field, jobspec)?,
            "files" if field.entries()?.is_empty() => {}
            "files" => jobspec
                .cannot_run_because
                .push(field.warning("Berth copies no files to nodes; use a shared file system")),
            "preemptible-after" => jobspec.warnings.push(field.warning("is ignored; a booking is never preempted")),
            _ => jobspec.warnings.push(field.warning("is ignored")),
        }
    }
    Ok(())
}

/// The duration is rounded up to a second, as Fluxion does.
fn limit(field: &Field) -> Result<TimeLimit> {
    const LONGER_THAN_ANY_POLICY: f64 = 1e12;
    let seconds = field.value.as_f64().filter(|&seconds| seconds >= 0.0);
    let seconds = seconds.ok_or_else(|| field.must_be("a number of seconds from 0 up"))?;
    match seconds.min(LONGER_THAN_ANY_POLICY).ceil() as u64 {
        0 => Ok(TimeLimit::Longest),
        seconds => Ok(TimeLimit::Exactly(Span::from_secs(seconds))),
    }
}

pub(super) fn environment(map: &Field) -> Result<BTreeMap<String, Option<String>>> {
    let variable = |(name, field): (&str, Field)| {
        let value = match field.value {
            _ if name.is_empty() || name.contains(['=', '\0']) => return Err(field.error("is not a variable's name")),
            Value::Null => None,
            Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            _ => Some(field.text()?.to_owned()),
        };
        Ok((name.to_owned(), value))
    };
    map.entries()?.into_iter().map(variable).collect()
}

fn read_job(job: &Field, jobspec: &mut Jobspec) -> Result<()> {
    for (key, field) in job.entries()? {
        match key {
            "name" => jobspec.name = Some(field.parse()?),
            _ => jobspec.warnings.push(field.warning("is ignored")),
        }
    }
    Ok(())
}

/// `keys` is the path from `shell` down to `field`.
fn read_shell(field: &Field, keys: &[&str], jobspec: &mut Jobspec) -> Result<()> {
    match keys {
        [] | ["options"] | ["options", "output"] | ["options", "output", "stdout" | "stderr"] => {
            for (key, inner) in field.entries()? {
                read_shell(&inner, &[keys, &[key]].concat(), jobspec)?;
            }
        }
        ["options", "output", _, "type"] if field.value == "file" => {}
        ["options", "output", "stdout", "path"] => jobspec.stdout = Some(pattern(field)?),
        ["options", "output", "stderr", "path"] => jobspec.stderr = Some(pattern(field)?),
        _ => jobspec.warnings.push(field.warning("is ignored; tasks do not run under Flux's shell")),
    }
    Ok(())
}

/// Translates Flux's templates to Slurm's `%` patterns.
fn pattern(field: &Field) -> Result<String> {
    let tags = [("%", "%%"), ("{{id}}", "%j"), ("{{jobid}}", "%j"), ("{{id.dec}}", "%j"), ("{{name}}", "%x")];
    Ok(tags.iter().fold(field.text()?.to_owned(), |path, (tag, pattern)| path.replace(tag, pattern)))
}

fn read_dependencies(list: &Field, jobspec: &mut Jobspec) -> Result<()> {
    for dependency in list.list()? {
        dependency.required("scheme")?.text().and(dependency.required("value")?.text())?;
        jobspec
            .cannot_run_because
            .push(dependency.warning("Berth cannot wait for this; take it out, and give --dependency"));
    }
    Ok(())
}
