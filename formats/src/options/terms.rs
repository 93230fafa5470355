//! The flags for a request's terms: its account, what it waits for, and how it may be treated.

use berth_ledger::{
    AllocationId, Array, Dependencies, Dependency, DependencyTarget, IndexSet, JobOptions, Span, TimeLimit,
    WarningSignal,
};
use jiff::ZonedDateTime;

use super::{Fault, FlagError, read};
use crate::text::quoted;
use crate::time::{TimeSpec, parse_limit, parse_time};

const TERMS: &str = "Terms";

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TermsFlags {
    /// The account to charge
    #[arg(short = 'A', long, value_name = "NAME", help_heading = TERMS)]
    account: Option<String>,
    /// Run inside this reservation, on its devices
    #[arg(long = "in", alias = "reservation", value_name = "ID", help_heading = TERMS)]
    within: Option<String>,
    /// Let these users submit jobs into the reservation
    #[arg(long, value_name = "USER,...", help_heading = TERMS)]
    share_with: Option<String>,
    /// Many jobs in one, such as 0-99, 1,3,7 or 0-99:2; with %4, four at a time
    #[arg(short = 'a', long, value_name = "INDICES", help_heading = TERMS)]
    array: Option<String>,
    /// Wait for other jobs: after, afterok, afternotok, afterany or aftercorr, as in afterok:7:8; or singleton
    #[arg(short = 'd', long, value_name = "TYPE:ID,...", help_heading = TERMS)]
    dependency: Option<String>,
    /// End by this time, or do not run
    #[arg(long, value_name = "TIME", help_heading = TERMS)]
    deadline: Option<String>,
    /// Fill gaps, give way to any other job, and then run again
    #[arg(long, help_heading = TERMS)]
    preemptible: bool,
    /// The least time worth starting for, if preemptible or inside a reservation
    #[arg(long, value_name = "LIMIT", help_heading = TERMS)]
    time_min: Option<String>,
    /// Send a signal ahead of the end, such as USR1@120 (seconds); with B: in front, only to the script
    #[arg(long, value_name = "[B:]SIGNAL[@S]", help_heading = TERMS)]
    signal: Option<String>,
    /// Run again if a node fails
    #[arg(long, overrides_with = "no_requeue", help_heading = TERMS)]
    requeue: bool,
    /// Undo an earlier --requeue
    #[arg(long, help_heading = TERMS)]
    no_requeue: bool,
    /// Do not start until `berth release`
    #[arg(short = 'H', long, help_heading = TERMS)]
    hold: bool,
    /// Let others go first; a higher value waits longer
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    #[arg(help_heading = TERMS)]
    nice: Option<String>,
    /// A note to keep with it
    #[arg(long, value_name = "TEXT", help_heading = TERMS)]
    comment: Option<String>,
}

impl TermsFlags {
    pub(super) fn after(self, earlier: Self) -> Self {
        let says_requeue = self.requeue || self.no_requeue;
        Self {
            account: self.account.or(earlier.account),
            within: self.within.or(earlier.within),
            share_with: self.share_with.or(earlier.share_with),
            array: self.array.or(earlier.array),
            dependency: self.dependency.or(earlier.dependency),
            deadline: self.deadline.or(earlier.deadline),
            preemptible: self.preemptible || earlier.preemptible,
            time_min: self.time_min.or(earlier.time_min),
            signal: self.signal.or(earlier.signal),
            requeue: if says_requeue { self.requeue } else { earlier.requeue },
            no_requeue: if says_requeue { self.no_requeue } else { earlier.no_requeue },
            hold: self.hold || earlier.hold,
            nice: self.nice.or(earlier.nice),
            comment: self.comment.or(earlier.comment),
        }
    }

    /// All but the deadline, which needs the present.
    pub(super) fn read(&self, warnings: &mut Vec<String>) -> Result<JobOptions, FlagError> {
        read("deadline", &self.deadline, str::parse::<TimeSpec>)?;
        let users = |list: &str| {
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::parse).collect::<Result<_, _>>()
        };
        let nice =
            |text: &str| text.trim().parse::<i32>().map_err(|_| format!("{} is not a whole number", quoted(text)));
        let mut terms = JobOptions {
            account: read("account", &self.account, |name| name.trim().parse())?,
            nice: read("nice", &self.nice, nice)?.unwrap_or(0),
            comment: self.comment.clone().unwrap_or_default(),
            within: read("in", &self.within, reservation)?,
            shared_with: read("share-with", &self.share_with, users)?.unwrap_or_default(),
            preemptible: self.preemptible,
            least_time: read("time-min", &self.time_min, parse_limit)?.and_then(|least| match least {
                TimeLimit::Exactly(least) => Some(least),
                _ => None,
            }),
            requeue: self.requeue,
            warning: read("signal", &self.signal, warning)?,
            dependencies: read("dependency", &self.dependency, dependencies)?.unwrap_or_default(),
            array: read("array", &self.array, parse_array)?,
            hold: self.hold,
            ..JobOptions::default()
        };
        if self.time_min.is_some() && !terms.may_be_cut_short() {
            terms.least_time = None;
            warnings.push(
                "--time-min is ignored: without --preemptible or --in, a job is booked for its whole limit".into(),
            );
        }
        terms.validate().map_err(berth_ledger::InvalidRequest::Contradiction)?;
        Ok(terms)
    }

    pub(super) fn resolve_deadline(&self, terms: &mut JobOptions, now: &ZonedDateTime) -> Result<(), FlagError> {
        terms.deadline = read("deadline", &self.deadline, |text| parse_time(text, now))?;
        Ok(())
    }

    /// The terms, by their names in the API, that were given just to set them back to nothing.
    pub(super) fn cleared(&self, terms: &JobOptions) -> Vec<String> {
        let cleared = [
            ("nice", self.nice.is_some() && terms.nice == 0),
            ("comment", self.comment.is_some() && terms.comment.is_empty()),
            ("shared_with", self.share_with.is_some() && terms.shared_with.is_empty()),
            ("requeue", self.no_requeue),
            ("dependencies", self.dependency.is_some() && terms.dependencies.items.is_empty()),
        ];
        cleared.into_iter().filter(|(_, is_cleared)| *is_cleared).map(|(name, _)| name.to_owned()).collect()
    }
}

fn reservation(text: &str) -> Result<AllocationId, String> {
    text.trim()
        .parse()
        .map(AllocationId)
        .map_err(|_| format!("{} is not a reservation's id; `berth list` shows them", quoted(text)))
}

/// `7`, or `7_3` for a task of an array.
pub fn parse_target(text: &str) -> Result<DependencyTarget, String> {
    let bad = |_| format!("{} is not an id such as 7, or 7_3 for a task of an array", quoted(text));
    let (id, index) = text.split_once('_').map_or((text, None), |(id, index)| (id, Some(index)));
    Ok(DependencyTarget {
        id: AllocationId(id.parse().map_err(bad)?),
        index: index.map(str::parse).transpose().map_err(bad)?,
    })
}

fn dependencies(text: &str) -> Result<Dependencies, Fault> {
    let (text, any) = (text.trim().to_ascii_lowercase(), text.contains('?'));
    if any && text.contains(',') {
        return Err("join dependencies with ',' (all) or with '?' (any), not both".into());
    }
    let mut items = Vec::new();
    for term in text.split([',', '?']).map(str::trim).filter(|term| !term.is_empty() && *term != "0") {
        let (kind, targets) = match term.split_once(':') {
            Some(parts) => parts,
            None if term == "singleton" => {
                items.push(Dependency::Singleton);
                continue;
            }
            None if term.starts_with(|c: char| c.is_ascii_digit()) => ("afterany", term),
            None => (term, ""),
        };
        for target in targets.split(':').map(|target| target.trim_end_matches("_*")) {
            items.push(match (kind, target.split_once('+')) {
                ("after", Some((target, minutes))) => {
                    let minutes: u32 =
                        minutes.parse().map_err(|_| format!("{} is not a number of minutes", quoted(minutes)))?;
                    Dependency::After(parse_target(target)?, Span::from_secs(u64::from(minutes) * 60))
                }
                ("after", None) => Dependency::After(parse_target(target)?, Span::ZERO),
                ("afterok", _) => Dependency::AfterOk(parse_target(target)?),
                ("afternotok", _) => Dependency::AfterNotOk(parse_target(target)?),
                ("afterany", _) => Dependency::AfterAny(parse_target(target)?),
                ("aftercorr", _) => Dependency::AfterCorr(parse_target(target)?),
                ("afterburstbuffer" | "expand", _) => {
                    return Err(Fault::Refused(format!("Berth has no dependency of type {kind}")));
                }
                _ => {
                    let known = "after, afterok, afternotok, afterany, aftercorr or singleton";
                    return Err(format!("{} is not a type of dependency; use {known}", quoted(kind)).into());
                }
            });
        }
    }
    Ok(Dependencies { items, any })
}

pub(crate) fn parse_array(text: &str) -> Result<Array, String> {
    let number =
        |text: &str| text.trim().parse::<u32>().map_err(|_| format!("{} is not a number from 0 up", quoted(text)));
    let (list, throttle) = text.split_once('%').map_or((text, None), |(list, most)| (list, Some(most)));
    let mut runs = Vec::new();
    for part in list.trim().trim_start_matches('[').trim_end_matches(']').split(',') {
        let (range, step) =
            part.split_once(':').map_or(Ok((part, 1)), |(range, step)| number(step).map(|step| (range, step)))?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        match step {
            _ if last < first => return Err(format!("{} runs backwards", quoted(part))),
            0 => return Err("a step must be at least 1".into()),
            1 => runs.push((first, last)),
            _ => runs.extend(
                (first..=last).step_by(step as usize).take(JobOptions::MAX_ARRAY_RUNS + 1).map(|index| (index, index)),
            ),
        }
        if runs.len() > JobOptions::MAX_ARRAY_RUNS {
            return Err(format!("an array may have up to {} separate runs of indices", JobOptions::MAX_ARRAY_RUNS));
        }
    }
    Ok(Array {
        indices: IndexSet::from_runs(runs),
        throttle: throttle.map(number).transpose()?.filter(|&most| most > 0),
    })
}

/// As Linux numbers them on x86 and Arm.
pub fn parse_signal(text: &str) -> Result<u8, String> {
    #[rustfmt::skip]
    const NAMES: [&str; 31] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
        "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
        "PWR", "SYS",
    ];
    let name = text.trim().to_ascii_uppercase();
    let named = (1..).zip(NAMES).find(|(_, known)| *known == name.strip_prefix("SIG").unwrap_or(&name));
    let number = named.map(|(number, _)| number).or(name.parse().ok()).filter(|number| (1..=64).contains(number));
    number.ok_or_else(|| format!("{} is not a signal such as USR1, TERM or 10", quoted(text)))
}

fn warning(text: &str) -> Result<WarningSignal, String> {
    let (options, rest) = text.split_once(':').unwrap_or(("", text));
    // Slurm's R lets a job overlap a reservation, which nothing here ever does.
    if let Some(unknown) = options.chars().find(|letter| !"BbRr".contains(*letter)) {
        return Err(format!(
            "{} is not an option; B: sends the signal to the script alone",
            quoted(&unknown.to_string())
        ));
    }
    let (signal, lead) = rest.split_once('@').unwrap_or((rest, "60"));
    let lead: u16 =
        lead.trim().parse().map_err(|_| format!("{} is not a number of seconds up to 65535", quoted(lead)))?;
    Ok(WarningSignal {
        signal: parse_signal(signal)?,
        lead: Span::from_secs(lead.into()),
        script_only: options.contains(['B', 'b']),
    })
}
