//! The flags that say when a job starts, and how long it may run.
//!
//! The limit has no key here. An allocation's JSON has `time_limit_s`, which is the limit that the policy granted.

use berth_ledger::Start;
use serde_json::{Value, json};

use crate::options::row::OptionRow;
use crate::time::{TimeSpec, parse_limit};

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("time", "Time limit: minutes, 1:30:00, 2-00:00, 15m or 1.5h; 0 or inf is the longest allowed")
            .short('t')
            .number("LIMIT")
            .reads(parse_limit, |job, limit| job.resolved.spec.limit = limit)
            .prefixed_variables("TIMELIMIT"),
        OptionRow::new("begin", "Start no earlier than this: 16:00, \"tomorrow 09:00\", now+2h or RFC 3339")
            .short('b')
            .value("TIME")
            .reads(str::parse::<TimeSpec>, |job, time| job.begin = Some(time))
            .json("request.begin", |spec| match spec.start {
                Start::NotBefore(time) => json!(time.to_string()),
                _ => Value::Null,
            }),
        OptionRow::new("at", "Start exactly then, or be refused with the earliest time that works")
            .value("TIME")
            .reads(str::parse::<TimeSpec>, |job, time| job.at = Some(time))
            .excludes("begin")
            .json("request.at", |spec| match spec.start {
                Start::At(time) => json!(time.to_string()),
                _ => Value::Null,
            }),
        OptionRow::new("until", "End then, in place of a time limit; this fixes the start too")
            .value("TIME")
            .reads(str::parse::<TimeSpec>, |job, time| job.until = Some(time))
            .excludes("time"),
    ]
}
