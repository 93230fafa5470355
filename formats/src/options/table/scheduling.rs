//! The flags for a request's `JobOptions`: its account, what it waits for, and how the scheduler may treat it.

use berth_ledger::{Array, Dependencies, Dependency, Label, Time, TimeLimit, WarningSignal};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::idset;
use crate::options::commands::{SBATCH, SRUN};
use crate::options::job::JobBuilder;
use crate::options::row::OptionRow;
use crate::options::values::scheduling;
use crate::text::json_list;
use crate::time::{TimeSpec, parse_limit, seconds_json};

const DEPENDENCY_HELP: &str =
    "Wait for other jobs: after, afterok, afternotok, afterany or aftercorr, as in afterok:7:8; or singleton";
const SIGNAL_HELP: &str =
    "Send a signal ahead of the end, such as USR1@120 (seconds); with B: in front, only to the script";

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("account", "The account to charge")
            .short('A')
            .value("NAME")
            .reads(|name| name.trim().parse::<Label>(), |job, account| job.options().account = Some(account))
            .prefixed_variables("ACCOUNT")
            .json("account", |spec| json!(spec.options.account.as_ref().map(Label::as_str)))
            .shows("Account", |spec, _| or_empty(spec.options.account.as_ref())),
        OptionRow::new("in", "Run inside this reservation, on its devices")
            .alias("reservation")
            .value("ID")
            .reads(scheduling::reservation, |job, id| job.options().within = Some(id))
            .slurm_names("reservation", Some("in"))
            .prefixed_variables("RESERVATION")
            .json("parent", |spec| json!(spec.options.within.map(|id| id.0)))
            .shows("In reservation", |spec, _| or_empty(spec.options.within.map(|id| id.0))),
        OptionRow::new("share-with", "Let these users submit jobs into the reservation")
            .value("USER,...")
            .reads(scheduling::users, |job, users| job.options().shared_with = users)
            .clears("shared_with", |options| options.shared_with.is_empty())
            .not_in_slurm_commands()
            .json("shared_with", |spec| json_list(&spec.options.shared_with))
            .shows("Shared with", |spec, _| {
                Vec::from_iter(spec.options.shared_with.iter().map(|user| user.as_str())).join(", ")
            }),
        OptionRow::new("array", "Many jobs in one, such as 0-99, 1,3,7 or 0-99:2; with %4, four at a time")
            .short('a')
            .value("INDICES")
            .reads(scheduling::array, |job, array| job.options().array = Some(array))
            .only_in_slurm_commands(SBATCH)
            .variable(SBATCH, "SBATCH_ARRAY_INX")
            .json("array", |spec| json!(spec.options.array.as_ref().map(array_json)))
            .json("array_id", |spec| json!(spec.options.task.map(|task| task.array.0)))
            .json("array_index", |spec| json!(spec.options.task.map(|task| task.index)))
            .shows("Task", |spec, _| or_empty(spec.options.task.map(|task| format!("{}_{}", task.array.0, task.index))))
            .shows("Tasks", |spec, _| or_empty(spec.options.array.as_ref().map(array_text))),
        OptionRow::new("dependency", DEPENDENCY_HELP)
            .short('d')
            .value("TYPE:ID,...")
            .reads(scheduling::dependencies, |job, dependencies| job.options().dependencies = dependencies)
            .clears("dependencies", |options| options.dependencies.items.is_empty())
            .variable(SRUN, "SLURM_DEPENDENCY")
            .json("dependencies", |spec| spec.options.dependencies.items.iter().map(dependency_json).collect())
            .json("any_dependency", |spec| json!(spec.options.dependencies.any))
            .shows("Depends on", |spec, _| dependencies_text(&spec.options.dependencies)),
        OptionRow::new("deadline", "End by this time, or do not run")
            .value("TIME")
            .reads(str::parse::<TimeSpec>, |job, time| job.deadline = Some(time))
            .json("deadline", |spec| json!(spec.options.deadline.map(|time| time.to_string())))
            .shows("Deadline", |spec, zone| or_empty(spec.options.deadline.and_then(|time| local_time(time, zone)))),
        OptionRow::new("preemptible", "Fill gaps, give way to any other job, and then run again")
            .sets(|job| job.options().preemptible = true)
            .json("preemptible", |spec| json!(spec.options.preemptible))
            .shows("Preemptible", |spec, _| or_empty(spec.options.preemptible.then_some("yes"))),
        OptionRow::new("time-min", "The least time worth starting for, if preemptible or inside a reservation")
            .value("LIMIT")
            .reads(parse_limit, store_time_min)
            .json("time_min_s", |spec| json!(spec.options.least_time.map(seconds_json))),
        OptionRow::new("signal", SIGNAL_HELP)
            .value("[B:]SIGNAL[@S]")
            .reads(scheduling::warning_signal, |job, signal| job.options().warning = Some(signal))
            .prefixed_variables("SIGNAL")
            .json("warning", |spec| json!(spec.options.warning.map(signal_json)))
            .shows("Warning", |spec, _| or_empty(spec.options.warning.map(signal_text))),
        OptionRow::new("requeue", "Run again if a node fails")
            .sets(|job| job.options().requeue = true)
            .only_in_slurm_commands(SBATCH)
            .variable(SBATCH, "SBATCH_REQUEUE")
            .json("requeue", |spec| json!(spec.options.requeue)),
        OptionRow::new("no-requeue", "Undo an earlier --requeue")
            .undoes("requeue")
            .clears("requeue", |options| !options.requeue)
            .only_in_slurm_commands(SBATCH)
            .variable(SBATCH, "SBATCH_NO_REQUEUE"),
        // This has no key. An allocation's JSON has `held`, which says whether the job is held now.
        OptionRow::new("hold", "Do not start until `berth release`").short('H').sets(|job| job.options().hold = true),
        OptionRow::new("nice", "Let others go first; a higher value waits longer")
            .optional_value("N", "100")
            .reads(scheduling::nice, |job, nice| job.options().nice = nice)
            .clears("nice", |options| options.nice == 0)
            .json("nice", |spec| json!(spec.options.nice))
            .shows("Nice", |spec, _| or_empty(Some(spec.options.nice).filter(|&nice| nice != 0))),
        OptionRow::new("comment", "A note to keep with it")
            .value("TEXT")
            .reads(str::parse::<String>, |job, comment| job.options().comment = comment)
            .clears("comment", |options| options.comment.is_empty())
            .json("comment", |spec| json!(Some(&spec.options.comment).filter(|comment| !comment.is_empty())))
            .shows("Comment", |spec, _| spec.options.comment.clone()),
    ]
}

/// The rows of `--in` and `--preemptible` have been applied by now.
fn store_time_min(job: &mut JobBuilder, limit: TimeLimit) {
    if !job.options().may_be_cut_short() {
        job.warn("--time-min is ignored: without --preemptible or --in, a job is booked for its whole limit");
    } else if let TimeLimit::Exactly(span) = limit {
        job.options().least_time = Some(span);
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn local_time(time: Time, zone: &TimeZone) -> Option<String> {
    let instant = Timestamp::from_millisecond(time.millis()).ok()?;
    Some(instant.to_zoned_datetime(zone.clone()).strftime("%F %T %Z").to_string())
}

fn array_json(array: &Array) -> Value {
    json!({"indices": idset::format_runs(array.indices.runs()), "throttle": array.throttle})
}

fn array_text(array: &Array) -> String {
    let throttle = or_empty(array.throttle.map(|tasks| format!(", {tasks} at a time")));
    idset::format_runs(array.indices.runs()) + &throttle
}

fn dependency_json(dependency: &Dependency) -> Value {
    let target = dependency.target();
    json!({
        "type": dependency_type(dependency),
        "id": target.map(|target| target.id.0),
        "array_index": target.and_then(|target| target.index),
        "delay_s": delay_seconds(dependency),
    })
}

/// As `--dependency` would give them.
fn dependencies_text(dependencies: &Dependencies) -> String {
    let text = |dependency: &Dependency| {
        let kind = dependency_type(dependency);
        let Some(target) = dependency.target() else { return kind.to_owned() };
        let index = or_empty(target.index.map(|index| format!("_{index}")));
        let delay = delay_seconds(dependency).filter(|&seconds| seconds > 0);
        let delay = or_empty(delay.map(|seconds| format!("+{}", seconds / 60)));
        format!("{kind}:{}{index}{delay}", target.id.0)
    };
    Vec::from_iter(dependencies.items.iter().map(text)).join(if dependencies.any { "?" } else { "," })
}

fn dependency_type(dependency: &Dependency) -> &'static str {
    match dependency {
        Dependency::After(..) => "after",
        Dependency::AfterOk(_) => "afterok",
        Dependency::AfterNotOk(_) => "afternotok",
        Dependency::AfterAny(_) => "afterany",
        Dependency::AfterCorr(_) => "aftercorr",
        Dependency::Singleton => "singleton",
    }
}

fn delay_seconds(dependency: &Dependency) -> Option<u64> {
    match dependency {
        Dependency::After(_, delay) => Some(delay.millis() / 1000),
        _ => None,
    }
}

fn signal_json(warning: WarningSignal) -> Value {
    json!({"signal": warning.signal, "before_s": seconds_json(warning.lead), "script_only": warning.script_only})
}

fn signal_text(warning: WarningSignal) -> String {
    format!("signal {}, {} before its end", warning.signal, warning.lead)
}
