//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for "not known".

use super::{Cell, Row, Trace, TraceError, at};

const FIELDS: usize = 18;

pub(super) fn read(text: &str, trace: &mut Trace) -> Result<(), TraceError> {
    for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let data = text.split_once(';').map_or(text, |(data, _comment)| data);
        let fields: Vec<_> = data.split_whitespace().take(FIELDS + 1).collect();
        match fields.len() {
            0 => continue,
            FIELDS => {}
            _ => {
                let found = data.split_whitespace().count();
                let rule = "a CSV trace begins with its header, and the Standard Workload Format has";
                return Err(at(line, format_args!("{rule} {FIELDS} fields on a line, not {found}")));
            }
        }
        let field = |number: usize, name| {
            let text = fields[number - 1];
            Cell { name, text: if text.parse() == Ok(-1.0) { "" } else { text } }
        };
        let (asked, given) = (field(8, "field 8 (requested processors)"), field(5, "field 5 (allocated processors)"));
        let absent = Cell { name: "", text: "" };
        let row = Row {
            submit: field(2, "field 2 (submit time)"),
            user: field(12, "field 12 (user)"),
            nodes: absent,
            gpus: absent,
            cpus: if asked.count() == Ok(None) { given } else { asked },
            requested: field(9, "field 9 (requested time)"),
            actual: field(4, "field 4 (run time)"),
        };
        trace.add(line, row)?;
    }
    Ok(())
}
