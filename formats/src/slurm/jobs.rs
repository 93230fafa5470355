//! How Slurm's commands name jobs, states and times past.

use std::fmt;

use berth_ledger::{IndexSet, Time};
use jiff::ZonedDateTime;

use crate::options::parse_array;
use crate::text::{number, quoted};
use crate::time::{TimeError, parse_time};

/// Each of Slurm's states with its code, also those that no job here is ever in.
#[rustfmt::skip]
pub const STATES: [(&str, &str); 24] = [
    ("PENDING", "PD"), ("RUNNING", "R"), ("SUSPENDED", "S"), ("COMPLETED", "CD"), ("CANCELLED", "CA"), ("FAILED", "F"),
    ("TIMEOUT", "TO"), ("NODE_FAIL", "NF"), ("PREEMPTED", "PR"), ("BOOT_FAIL", "BF"), ("DEADLINE", "DL"),
    ("OUT_OF_MEMORY", "OOM"), ("COMPLETING", "CG"), ("CONFIGURING", "CF"), ("RESIZING", "RS"), ("RESV_DEL_HOLD", "RD"),
    ("REQUEUED", "RQ"), ("REQUEUE_FED", "RF"), ("REQUEUE_HOLD", "RH"), ("REVOKED", "RV"), ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"), ("STAGE_OUT", "SO"), ("STOPPED", "ST"),
];

/// Gives the full name.
pub fn parse_state(text: &str) -> Result<&'static str, String> {
    let known = STATES.iter().find(|(name, code)| name.eq_ignore_ascii_case(text) || code.eq_ignore_ascii_case(text));
    known.map(|(name, _)| *name).ok_or_else(|| format!("Invalid job state specified: {}", quoted(text)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepRef {
    Batch,
    Extern,
    Number(u32),
}

impl fmt::Display for StepRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

/// `7`, `7_3`, `7_[1-3,8]`, `7_*` or `7.1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub id: u64,
    pub tasks: Option<IndexSet>,
    pub step: Option<StepRef>,
}

impl JobRef {
    /// Commas or spaces part them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut in_brackets = false;
        let parts = |c: char| {
            in_brackets = c == '[' || in_brackets && c != ']';
            !in_brackets && (c == ',' || c.is_whitespace())
        };
        let one = |item| Self::parse(item).ok_or_else(|| format!("Invalid job id {}", quoted(item)));
        text.split(parts).filter(|item| !item.is_empty()).map(one).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let (job, step) = match text.split_once('.') {
            None => (text, None),
            Some((job, "batch")) => (job, Some(StepRef::Batch)),
            Some((job, "extern")) => (job, Some(StepRef::Extern)),
            Some((job, step)) => (job, Some(StepRef::Number(number(step)?))),
        };
        let (id, tasks) = match job.split_once('_') {
            None => (job, None),
            Some((id, "*")) => (id, None),
            Some((id, tasks)) => (id, Some(parse_array(tasks.trim_end_matches(']')).ok()?.indices)),
        };
        Some(Self { id: number(id).filter(|&id| id > 0)?, tasks, step })
    }
}

/// As [`parse_time`], and also `now-2days`, `MMDD[YY]` and `MM/DD[/YY][-HH:MM]`. A time of day alone is today's.
pub fn parse_past_time(text: &str, now: &ZonedDateTime) -> Result<Time, TimeError> {
    let lower = text.trim().to_ascii_lowercase();
    let not_a_time = |_| TimeError::NotATime(quoted(text));
    if let Some(ago) = lower.strip_prefix("now-") {
        let (present, ahead) = (parse_time("now", now)?, parse_time(&format!("now+{ago}"), now).map_err(not_a_time)?);
        return Ok(Time::from_millis(present.millis().saturating_sub(ahead.millis() - present.millis())));
    }
    let (date, clock) = lower.split_once('-').unwrap_or((&lower, ""));
    let digits = date.replace(['/', '.'], "");
    let is_american = number::<u32>(&digits).is_some() && !lower.contains(['t', ' ']) && !clock.contains('-');
    let full = match digits.len() {
        4 if is_american => format!("{}-{}-{} {clock}", now.year(), &digits[..2], &digits[2..]),
        6 if is_american => format!("20{}-{}-{} {clock}", &digits[4..], &digits[..2], &digits[2..4]),
        _ => return parse_time(&format!("today {lower}"), now).or_else(|_| parse_time(text, now)),
    };
    parse_time(&full, now).map_err(not_a_time)
}
