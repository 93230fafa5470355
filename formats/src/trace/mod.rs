//! Job traces, for replay: CSV, the output of `sacct`, and the Standard Workload Format.
//!
//! `detect` finds the format. Each format's reader turns its lines into rows, and `row` makes jobs of them by rules
//! that are the same for all formats.

mod csv_trace;
mod detect;
mod error;
mod model;
mod records;
mod row;
mod sacct;
mod swf;

use berth_ledger::Span;
use detect::Format;
pub use error::{LineError, TraceError};
pub use model::{Trace, TracedJob};
pub use row::MAX_JOBS;

pub fn parse(text: &str) -> Result<Trace, TraceError> {
    let (format, body) = detect::find_body(text)?;
    let mut trace = Trace::default();
    match format {
        Format::Csv => csv_trace::read(body, &mut trace)?,
        Format::Sacct => sacct::read(body, &mut trace)?,
        Format::Swf => swf::read(body, &mut trace)?,
    }
    trace.jobs.sort_by_key(|job| job.submit);
    let first = trace.jobs.first().ok_or(TraceError::Empty)?.submit;
    for job in &mut trace.jobs {
        job.submit = Span::from_millis(job.submit.millis() - first.millis());
    }
    Ok(trace)
}
