//! The values that go into a request's `JobOptions`: ids, dependencies, arrays and signals.

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationId, Array, Dependencies, Dependency, DependencyTarget, IndexSet, InvalidName, JobOptions, Span, UserName,
    WarningSignal,
};

use super::error::{Unsupported, ValueError};
use crate::text::{InvalidValue, parse_trimmed, split_optional};

/// The names of signals 1 to 31, as Linux numbers them on x86 and Arm.
#[rustfmt::skip]
const SIGNAL_NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

pub fn reservation(text: &str) -> Result<AllocationId, InvalidValue> {
    parse_trimmed(text, "a reservation's id; `berth list` shows them").map(AllocationId)
}

pub fn users(list: &str) -> Result<BTreeSet<UserName>, InvalidName> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::parse).collect()
}

pub fn nice(text: &str) -> Result<i32, InvalidValue> {
    parse_trimmed(text, "a whole number")
}

/// `7`, or `7_3` for a task of an array.
pub fn parse_target(text: &str) -> Result<DependencyTarget, InvalidValue> {
    let invalid = |_| InvalidValue::new(text, "an id such as 7, or 7_3 for a task of an array");
    let (id, index) = split_optional(text, '_');
    let id = AllocationId(id.parse().map_err(invalid)?);
    let index = index.map(str::parse).transpose().map_err(invalid)?;
    Ok(DependencyTarget { id, index })
}

/// `afterok:7:8,singleton` needs all of its parts, and `afterok:7?afterok:8` needs any one.
pub fn dependencies(text: &str) -> Result<Dependencies, ValueError> {
    let text = text.trim().to_ascii_lowercase();
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err(ValueError::MixedDependencySeparators);
    }
    let mut items = Vec::new();
    // Slurm takes `0` for no dependency.
    for part in text.split([',', '?']).map(str::trim).filter(|part| !part.is_empty() && *part != "0") {
        if part == "singleton" {
            items.push(Dependency::Singleton);
            continue;
        }
        let (kind, targets) = match part.split_once(':') {
            Some(halves) => halves,
            None if part.starts_with(|c: char| c.is_ascii_digit()) => ("afterany", part),
            None => (part, ""),
        };
        for target in targets.split(':') {
            items.push(dependency(kind, target.trim_end_matches("_*"))?);
        }
    }
    Ok(Dependencies { items, any })
}

fn dependency(kind: &str, target: &str) -> Result<Dependency, ValueError> {
    Ok(match kind {
        "after" => {
            let (target, minutes) = target.split_once('+').unwrap_or((target, "0"));
            let minutes: u32 = minutes.parse().map_err(|_| InvalidValue::new(minutes, "a number of minutes"))?;
            Dependency::After(parse_target(target)?, Span::from_secs(u64::from(minutes) * 60))
        }
        "afterok" => Dependency::AfterOk(parse_target(target)?),
        "afternotok" => Dependency::AfterNotOk(parse_target(target)?),
        "afterany" => Dependency::AfterAny(parse_target(target)?),
        "aftercorr" => Dependency::AfterCorr(parse_target(target)?),
        "afterburstbuffer" | "expand" => return Err(Unsupported::DependencyType(kind.to_owned()).into()),
        _ => {
            let expected = "a type of dependency; use after, afterok, afternotok, afterany, aftercorr or singleton";
            return Err(InvalidValue::new(kind, expected).into());
        }
    })
}

/// `FIRST[-LAST[:STEP]],...[%THROTTLE]`. A throttle of 0 is none.
pub fn array(text: &str) -> Result<Array, ValueError> {
    let number = |text: &str| parse_trimmed::<u32>(text, "a number from 0 up");
    let (list, throttle) = split_optional(text, '%');
    let mut runs = Vec::new();
    for part in list.trim().trim_start_matches('[').trim_end_matches(']').split(',') {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let step = number(step)?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        if last < first {
            return Err(ValueError::BackwardsRange(part.to_owned()));
        }
        match step {
            0 => return Err(ValueError::ZeroArrayStep),
            1 => runs.push((first, last)),
            _ => {
                // One past the limit is enough to refuse it, so a huge range is never expanded.
                let indices = (first..=last).step_by(step as usize).take(JobOptions::MAX_ARRAY_RUNS + 1);
                runs.extend(indices.map(|index| (index, index)));
            }
        }
        if runs.len() > JobOptions::MAX_ARRAY_RUNS {
            return Err(ValueError::TooManyArrayRuns);
        }
    }
    let throttle = throttle.map(number).transpose()?.filter(|&tasks| tasks > 0);
    Ok(Array { indices: IndexSet::from_runs(runs), throttle })
}

/// A signal's number, or its name with or without `SIG`.
pub fn parse_signal(text: &str) -> Result<u8, InvalidValue> {
    let upper = text.trim().to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let by_name = (1..).zip(SIGNAL_NAMES).find(|(_, known)| *known == name).map(|(number, _)| number);
    let number = by_name.or(upper.parse().ok()).filter(|number| (1..=64).contains(number));
    number.ok_or_else(|| InvalidValue::new(text, "a signal such as USR1, TERM or 10"))
}

/// `[B:]SIGNAL[@SECONDS]`
pub fn warning_signal(text: &str) -> Result<WarningSignal, InvalidValue> {
    let (letters, rest) = text.split_once(':').unwrap_or(("", text));
    // Slurm's R lets a job overlap a reservation. No job does that here, so the letter is accepted and has no effect.
    if let Some(unknown) = letters.chars().find(|letter| !"BbRr".contains(*letter)) {
        return Err(InvalidValue::new(&unknown.to_string(), "an option; B: sends the signal to the script alone"));
    }
    let (signal, lead) = rest.split_once('@').unwrap_or((rest, "60"));
    let lead: u16 = parse_trimmed(lead, "a number of seconds up to 65535")?;
    Ok(WarningSignal {
        signal: parse_signal(signal)?,
        lead: Span::from_secs(lead.into()),
        script_only: letters.contains(['B', 'b']),
    })
}
