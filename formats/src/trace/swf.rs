//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for "not known".

use std::collections::BTreeSet;

use super::error::{LineError, TraceError};
use super::model::Trace;
use super::records::Body;
use super::row::{Cell, Row};

const FIELDS: usize = 18;
/// These statuses, in field 11, mark a line that is one part of a job. The whole job has a line of its own too.
const PARTIAL_RUNS: [&str; 3] = ["2", "3", "4"];

pub(super) fn is_job(line: &str) -> bool {
    let fields = without_comment(line).split_whitespace();
    fields.clone().count() == FIELDS && fields.clone().all(|field| field.parse::<f64>().is_ok())
}

fn without_comment(line: &str) -> &str {
    line.split_once([';', '#']).map_or(line, |(data, _comment)| data)
}

/// The time from which the submit times count, if this line gives it. Logs that were joined each have their own.
fn start_time(line: &str) -> Option<f64> {
    let (key, value) = line.split_once(';')?.1.split_once(':')?;
    value.trim().parse::<u32>().ok().filter(|_| key.trim().eq_ignore_ascii_case("UnixStartTime")).map(f64::from)
}

pub(super) fn read(body: Body, trace: &mut Trace) -> Result<(), TraceError> {
    let mut start = body.above.rsplit(['\r', '\n']).find_map(start_time).unwrap_or_default();
    let mut seen = BTreeSet::new();
    for (line, text) in (body.lines_above() + 1..).zip(body.text.lines().flat_map(|line| line.split('\r'))) {
        start = start_time(text).unwrap_or(start);
        let data = without_comment(text);
        let fields: Vec<_> = data.split_whitespace().take(FIELDS + 1).collect();
        match fields.len() {
            0 => continue,
            FIELDS => {}
            _ => {
                let found = data.split_whitespace().count();
                return Err(LineError::WrongSwfFieldCount { expected: FIELDS, found }.at(line));
            }
        }
        let field = |number: usize, name| {
            let text = fields[number - 1];
            Cell { name, text: if text.parse() == Ok(-1.0) { "" } else { text } }
        };
        let (number, submit) = (field(1, "").text, field(2, "field 2 (submit time)"));
        let submitted = submit.seconds().map_err(|cause| cause.at(line))?;
        let submitted = submitted.map(|since| (start + since.millis() as f64 / 1000.0).to_string()).unwrap_or_default();
        // A job that ran across the border between two logs is in both.
        let is_repeat = !number.is_empty() && !seen.insert((number, submitted.clone(), fields[2..].join(" ")));
        if is_repeat || PARTIAL_RUNS.contains(&fields[10]) {
            continue;
        }
        let (asked, given) = (field(8, "field 8 (requested processors)"), field(5, "field 5 (allocated processors)"));
        let absent = Cell { name: "", text: "" };
        let row = Row {
            submit: Cell { text: &submitted, ..submit },
            user: field(12, "field 12 (user)"),
            nodes: absent,
            gpus: absent,
            cpus: if asked.count() == Ok(None) { given } else { asked },
            requested: field(9, "field 9 (requested time)"),
            actual: field(4, "field 4 (run time)"),
        };
        row.add_to(trace, line)?;
    }
    Ok(())
}
