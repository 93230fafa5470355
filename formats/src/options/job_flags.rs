//! The job flags that a user gave, as text: collected from clap, merged across sources, and resolved to a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use clap::{Arg, ArgAction, ArgMatches};
use jiff::ZonedDateTime;

use super::commands::BERTH;
use super::error::FlagError;
use super::job::{JobBuilder, ResolvedJob};
use super::other_flags::{self, Flag, Takes, Treatment};
use super::row::{FlagValue, OptionRow, Relation};
use super::table;
use super::values::Unsupported;

/// Slurm's flags that Berth's own commands recognise only in order to ignore or refuse them with a reason.
static UNSUPPORTED: LazyLock<Vec<Flag>> = LazyLock::new(|| other_flags::flags_of(BERTH).collect());

/// The flags as they were written. Nothing is checked before [`resolve`](Self::resolve).
#[derive(Clone, Debug, Default)]
pub struct JobFlags {
    /// By the row's long name. A flag has one value unless its row accumulates them. A flag without a value has `""`.
    values: BTreeMap<&'static str, Vec<String>>,
    unsupported: BTreeSet<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it names no node")]
pub struct EmptyNodeFileError;

/// Merging.
impl JobFlags {
    /// Lays these flags over those of a weaker source, such as a command line over a script. A flag also replaces those
    /// that say the same thing in another form.
    pub fn overriding(self, mut base: Self) -> Self {
        for row in self.given_rows() {
            base.remove_related(row, |_| true);
        }
        self.after(base)
    }

    /// Adds these flags to earlier ones from the same source, such as the lines above in a script.
    pub(crate) fn after(mut self, mut earlier: Self) -> Self {
        for row in table::rows() {
            for value in self.values.remove(row.long).unwrap_or_default() {
                earlier.set(row, Some(value));
            }
        }
        earlier.unsupported.extend(self.unsupported);
        earlier
    }

    /// Adds one flag after those that are here already.
    pub(crate) fn set(&mut self, row: &OptionRow, value: Option<String>) {
        let value = match row.value {
            FlagValue::Optional { default, .. } => value.unwrap_or_else(|| default.to_owned()),
            FlagValue::None | FlagValue::Required { .. } => value.unwrap_or_default(),
        };
        self.remove_related(row, |relation| relation == Relation::Undoes);
        let accumulates = |value: &String| row.accumulates.is_some_and(|is_kept| is_kept(value));
        let values = self.values.entry(row.long).or_default();
        if !accumulates(&value) {
            values.retain(accumulates);
        }
        values.push(value);
    }

    fn remove_related(&mut self, row: &OptionRow, matches: fn(Relation) -> bool) {
        for other in table::rows().iter().filter(|other| row.relation_to(other).is_some_and(matches)) {
            self.values.remove(other.long);
        }
    }

    fn given_rows(&self) -> impl Iterator<Item = &'static OptionRow> {
        table::rows().iter().filter(|row| self.values.contains_key(row.long))
    }

    fn value(&self, long: &str) -> Option<&str> {
        self.values.get(long)?.last().map(String::as_str)
    }
}

/// Resolving.
impl JobFlags {
    /// `now` gives relative times their start, and local times their zone.
    pub fn resolve(&self, now: &ZonedDateTime) -> Result<ResolvedJob, FlagError> {
        let job = self.resolve_changes(now)?;
        job.spec.validate()?;
        Ok(job)
    }

    /// Resolves the flags of an update. They may contradict themselves, since the request that they change can settle
    /// that: `--cpus-per-gpu` needs no `--gpus` if the job has GPUs already.
    pub fn resolve_changes(&self, now: &ZonedDateTime) -> Result<ResolvedJob, FlagError> {
        self.check_exclusions()?;
        let job = self.apply_rows()?.finish(now)?;
        self.check_unsupported()?;
        Ok(job)
    }

    /// The options that these flags set back to nothing in an update, by their names in the API.
    pub fn cleared_options(&self, job: &ResolvedJob) -> Vec<String> {
        let clearable = self.given_rows().filter_map(|row| row.clears);
        clearable.filter(|(_, is_empty)| is_empty(&job.spec.options)).map(|(field, _)| field.to_owned()).collect()
    }

    /// Finds what is wrong whatever the time is, and whatever flags are added later.
    pub(crate) fn check_values(&self) -> Result<(), FlagError> {
        self.apply_rows()?;
        self.check_unsupported()
    }

    pub(crate) fn check_exclusions(&self) -> Result<(), FlagError> {
        let given = Vec::from_iter(self.given_rows());
        for (index, row) in given.iter().enumerate() {
            let mut later = given[index + 1..].iter();
            if let Some(other) = later.find(|other| row.relation_to(other) == Some(Relation::Excludes)) {
                return Err(FlagError::Conflict(row.long, other.long));
            }
        }
        Ok(())
    }

    fn apply_rows(&self) -> Result<JobBuilder, FlagError> {
        let mut job = JobBuilder::default();
        for flag in self.given_unsupported() {
            if let Treatment::Ignored(reason) = flag.treatment {
                job.warn(format!("--{} is ignored: {reason}", flag.long()));
            }
        }
        for row in self.given_rows() {
            for value in &self.values[row.long] {
                (row.apply)(&mut job, value).map_err(|cause| FlagError::for_flag(row.long, cause))?;
            }
        }
        job.check()?;
        Ok(job)
    }

    fn check_unsupported(&self) -> Result<(), FlagError> {
        self.given_unsupported().try_for_each(|flag| match flag.treatment {
            Treatment::Refused(reason) => Err(FlagError::for_flag(flag.long(), Unsupported::Because(reason))),
            _ => Ok(()),
        })
    }

    fn given_unsupported(&self) -> impl Iterator<Item = &'static Flag> {
        UNSUPPORTED.iter().filter(|flag| self.unsupported.contains(flag.long()))
    }
}

/// Single flags that a command acts on before it resolves the rest.
impl JobFlags {
    /// Takes out `--pty` and `--input`. They are refused if the command leaves them in.
    pub fn take_interactive(&mut self) -> (bool, Option<String>) {
        let pty = self.values.remove("pty").is_some();
        let input = self.values.remove("input").and_then(|mut values| values.pop());
        (pty, input)
    }

    pub(crate) fn without_interactive(mut self) -> Self {
        self.take_interactive();
        self
    }

    /// Replaces `--nodelist` with the text of a file, which may have comments.
    pub fn set_nodelist_from_file(&mut self, file: &str) -> Result<(), EmptyNodeFileError> {
        let without_comments = file.split(['\r', '\n']).filter_map(|line| line.split('#').next());
        let list = Vec::from_iter(without_comments).join("\n");
        if list.trim().is_empty() {
            return Err(EmptyNodeFileError);
        }
        self.values.insert("nodelist", vec![list]);
        Ok(())
    }

    /// The first flag that gives a GPU count of 0, which [`resolve`](Self::resolve) takes to mean no GPU.
    pub fn zero_gpu_flag(&self) -> Option<String> {
        let is_zero = |value: &str| value.rsplit(':').next().is_some_and(|count| count.trim().parse() == Ok(0u64));
        let row = self.given_rows().find(|row| row.counts_gpus && self.value(row.long).is_some_and(is_zero))?;
        Some(format!("--{}", row.long))
    }

    /// Whether the flags say outright that no GPU is wanted. Otherwise a step gets its job's GPUs.
    pub fn asks_for_no_gpus(&self) -> bool {
        self.zero_gpu_flag().is_some() || self.value("gres").is_some_and(|gres| gres.eq_ignore_ascii_case("none"))
    }
}

impl clap::Args for JobFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(table::rows().iter().map(argument)).args(UNSUPPORTED.iter().map(hidden_argument))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for JobFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for row in table::rows() {
            if row.value != FlagValue::None {
                for value in matches.get_many::<String>(row.long).into_iter().flatten() {
                    self.set(row, Some(value.clone()));
                }
            } else if matches.get_flag(row.long) {
                self.set(row, None);
            }
        }
        let is_given = |long: &&str| matches.ids().any(|id| id == long);
        self.unsupported.extend(UNSUPPORTED.iter().map(Flag::long).filter(is_given));
        Ok(())
    }
}

fn argument(row: &OptionRow) -> Arg {
    let undone = table::rows().iter().filter(|other| row.relation_to(other) == Some(Relation::Undoes));
    let arg = Arg::new(row.long)
        .long(row.long)
        .short(row.short)
        .aliases(row.alias)
        .help(row.help)
        .help_heading(row.heading)
        .action(if row.accumulates.is_some() { ArgAction::Append } else { ArgAction::Set })
        .overrides_with_all(undone.map(|other| other.long));
    match row.value {
        FlagValue::None => arg.action(ArgAction::SetTrue),
        FlagValue::Required { name, may_be_negative } => arg.value_name(name).allow_negative_numbers(may_be_negative),
        FlagValue::Optional { name, default } => {
            arg.value_name(name).num_args(0..=1).require_equals(true).default_missing_value(default)
        }
    }
}

fn hidden_argument(flag: &Flag) -> Arg {
    let arg = Arg::new(flag.long())
        .long(flag.long())
        .short(flag.short)
        .aliases(flag.names().skip(1))
        .hide(true)
        .action(ArgAction::Append);
    match flag.takes {
        Takes::Nothing => arg.num_args(0).default_missing_value(""),
        Takes::Value => arg.value_name("VALUE").allow_negative_numbers(true),
        Takes::OptionalValue => arg.num_args(0..=1).require_equals(true),
    }
}
