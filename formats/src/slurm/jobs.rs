//! How Slurm's commands name jobs, states and times in the past.

use std::fmt;

use berth_ledger::{IndexSet, Time};
use jiff::ZonedDateTime;

use crate::options::values::scheduling;
use crate::text::{number, quoted, split_outside_brackets};
use crate::time::{TimeError, parse_time};

/// Each of Slurm's states with its code, including those that no job in Berth is ever in.
#[rustfmt::skip]
pub const STATES: [(&str, &str); 24] = [
    ("PENDING", "PD"), ("RUNNING", "R"), ("SUSPENDED", "S"), ("COMPLETED", "CD"), ("CANCELLED", "CA"), ("FAILED", "F"),
    ("TIMEOUT", "TO"), ("NODE_FAIL", "NF"), ("PREEMPTED", "PR"), ("BOOT_FAIL", "BF"), ("DEADLINE", "DL"),
    ("OUT_OF_MEMORY", "OOM"), ("COMPLETING", "CG"), ("CONFIGURING", "CF"), ("RESIZING", "RS"), ("RESV_DEL_HOLD", "RD"),
    ("REQUEUED", "RQ"), ("REQUEUE_FED", "RF"), ("REQUEUE_HOLD", "RH"), ("REVOKED", "RV"), ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"), ("STAGE_OUT", "SO"), ("STOPPED", "ST"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Invalid job state specified: {}", quoted(.text))]
pub struct InvalidJobState {
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Invalid job id {}", quoted(.text))]
pub struct InvalidJobId {
    pub text: String,
}

/// Takes a state's name or code, and gives its full name.
pub fn parse_state(text: &str) -> Result<&'static str, InvalidJobState> {
    let known = STATES.iter().find(|(name, code)| name.eq_ignore_ascii_case(text) || code.eq_ignore_ascii_case(text));
    known.map(|(name, _)| *name).ok_or_else(|| InvalidJobState { text: text.to_owned() })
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
    /// The items are separated by commas or spaces.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, InvalidJobId> {
        let parse = |item: &str| Self::parse(item).ok_or_else(|| InvalidJobId { text: item.to_owned() });
        split_outside_brackets(text).map(parse).collect()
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
            Some((id, tasks)) => (id, Some(scheduling::array(tasks.trim_end_matches(']')).ok()?.indices)),
        };
        Some(Self { id: number(id).filter(|&id| id > 0)?, tasks, step })
    }
}

/// Takes what [`parse_time`] takes, and also `now-2days`, `MMDD[YY]` and `MM/DD[/YY][-HH:MM]`. A time of day alone
/// is today's.
pub fn parse_past_time(text: &str, now: &ZonedDateTime) -> Result<Time, TimeError> {
    let lower = text.trim().to_ascii_lowercase();
    let not_a_time = |_| TimeError::NotATime(text.to_owned());
    if let Some(ago) = lower.strip_prefix("now-") {
        let present = parse_time("now", now)?;
        let as_far_ahead = parse_time(&format!("now+{ago}"), now).map_err(not_a_time)?;
        let distance_ms = as_far_ahead.millis() - present.millis();
        return Ok(Time::from_millis(present.millis().saturating_sub(distance_ms)));
    }
    let (date, clock) = lower.split_once('-').unwrap_or((&lower, ""));
    let digits = date.replace(['/', '.'], "");
    let is_month_first = number::<u32>(&digits).is_some() && !lower.contains(['t', ' ']) && !clock.contains('-');
    let full = match digits.len() {
        4 if is_month_first => format!("{}-{}-{} {clock}", now.year(), &digits[..2], &digits[2..]),
        6 if is_month_first => format!("20{}-{}-{} {clock}", &digits[4..], &digits[..2], &digits[2..4]),
        _ => return parse_time(&format!("today {lower}"), now).or_else(|_| parse_time(text, now)),
    };
    parse_time(&full, now).map_err(not_a_time)
}
