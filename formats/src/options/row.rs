//! What a row of the options table can say about its flag.

use berth_ledger::{JobOptions, RequestSpec, Resources};
use jiff::tz::TimeZone;
use serde_json::Value;

use super::commands::{CommandSet, JOB_COMMANDS, SALLOC, SBATCH, SRUN};
use super::job::JobBuilder;
use super::values::ValueError;

/// One flag that describes a job. Start with [`OptionRow::new`], and call only the methods that apply to it.
pub(crate) struct OptionRow {
    pub long: &'static str,
    pub short: Option<char>,
    pub(super) alias: Option<&'static str>,
    pub(super) help: &'static str,
    pub(super) heading: &'static str,
    pub value: FlagValue,
    pub(super) apply: Apply,
    pub(super) counts_gpus: bool,

    pub relations: Vec<(Relation, &'static str)>,
    pub(super) accumulates: Option<fn(&str) -> bool>,
    pub(super) clears: Option<Clears>,

    pub slurm_commands: CommandSet,
    pub slurm_long: &'static str,
    pub slurm_alias: Option<&'static str>,
    pub variables: Vec<Variable>,

    pub json: Vec<JsonField>,
    pub(super) facts: Vec<Fact>,
    pub(super) job_variable: Option<JobVariable>,
}

type Apply = Box<dyn Fn(&mut JobBuilder, &str) -> Result<(), ValueError> + Send + Sync>;
type Clears = (&'static str, fn(&JobOptions) -> bool);
type JsonField = (&'static str, fn(&RequestSpec) -> Value);
type Fact = (&'static str, fn(&RequestSpec, &TimeZone) -> String);
type JobVariable = (&'static str, fn(&Resources) -> Option<u32>);

/// What follows a flag. `name` stands for it in the help.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FlagValue {
    None,
    Required { name: &'static str, may_be_negative: bool },
    Optional { name: &'static str, default: &'static str },
}

/// How two flags that say the same thing in different forms get along.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relation {
    Excludes,
    Replaces,
    Undoes,
}

/// An environment variable that stands for a flag.
pub(crate) struct Variable {
    pub name: String,
    pub commands: CommandSet,
    /// Whether `srun` also reads it inside a job, where it starts a step.
    pub applies_to_steps: bool,
}

/// The flag's names, and what follows it.
impl OptionRow {
    /// A flag with no value, which Berth's own commands, `sbatch`, `srun` and `salloc` all take.
    pub(super) fn new(long: &'static str, help: &'static str) -> Self {
        Self {
            long,
            short: None,
            alias: None,
            help,
            heading: "",
            value: FlagValue::None,
            apply: Box::new(|_, _| Ok(())),
            counts_gpus: false,
            relations: Vec::new(),
            accumulates: None,
            clears: None,
            slurm_commands: JOB_COMMANDS,
            slurm_long: long,
            slurm_alias: None,
            variables: Vec::new(),
            json: Vec::new(),
            facts: Vec::new(),
            job_variable: None,
        }
    }

    pub(super) fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub(super) fn alias(self, name: &'static str) -> Self {
        Self { alias: Some(name), slurm_alias: Some(name), ..self }
    }

    pub(super) fn value(self, name: &'static str) -> Self {
        Self { value: FlagValue::Required { name, may_be_negative: false }, ..self }
    }

    /// Like [`value`](Self::value), but `-1` is taken as the value, so that the parser can say what is wrong with it.
    pub(super) fn number(self, name: &'static str) -> Self {
        Self { value: FlagValue::Required { name, may_be_negative: true }, ..self }
    }

    /// The value must be attached with `=`. Without one, the flag means `default`.
    pub(super) fn optional_value(self, name: &'static str, default: &'static str) -> Self {
        Self { value: FlagValue::Optional { name, default }, ..self }
    }
}

/// How its value is parsed, and where that goes. Rows are applied in the order of the table.
impl OptionRow {
    pub(super) fn reads<T: 'static, E: Into<ValueError> + 'static>(
        self,
        parse: fn(&str) -> Result<T, E>,
        store: fn(&mut JobBuilder, T),
    ) -> Self {
        self.applies(move |job, text| parse(text).map(|value| store(job, value)).map_err(Into::into))
    }

    /// For a flag with no value.
    pub(super) fn sets(self, store: fn(&mut JobBuilder)) -> Self {
        self.applies(move |job, _| {
            store(job);
            Ok(())
        })
    }

    /// For a flag whose value can clash with what earlier rows have stored.
    pub(super) fn applies(
        self,
        apply: impl Fn(&mut JobBuilder, &str) -> Result<(), ValueError> + Send + Sync + 'static,
    ) -> Self {
        Self { apply: Box::new(apply), ..self }
    }

    /// Its value ends in a count of GPUs. Berth's own commands refuse a count of 0 on the command line.
    pub(super) fn counts_gpus(self) -> Self {
        Self { counts_gpus: true, ..self }
    }

    /// In an update, giving this flag clears the API's `field` if the flag leaves it empty.
    pub(super) fn clears(self, field: &'static str, is_empty: fn(&JobOptions) -> bool) -> Self {
        Self { clears: Some((field, is_empty)), ..self }
    }
}

/// How it merges. A later value replaces an earlier one, the command line overrides the environment, and both override
/// a script. A relation between two flags holds both ways, so only one of their rows states it.
impl OptionRow {
    /// One source may not give both flags. Either one overrides the other from a weaker source.
    pub(super) fn excludes(self, other: &'static str) -> Self {
        self.related(Relation::Excludes, other)
    }

    /// One source may give both flags. Either one overrides the other from a weaker source.
    pub(super) fn replaces(self, other: &'static str) -> Self {
        self.related(Relation::Replaces, other)
    }

    /// Of the two flags only the later counts, even within one source.
    pub(super) fn undoes(self, other: &'static str) -> Self {
        self.related(Relation::Undoes, other)
    }

    /// Values that pass this test are all kept. They replace no other value, and none replaces them.
    pub(super) fn accumulates(self, is_kept: fn(&str) -> bool) -> Self {
        Self { accumulates: Some(is_kept), ..self }
    }

    fn related(mut self, relation: Relation, other: &'static str) -> Self {
        self.relations.push((relation, other));
        self
    }

    pub(super) fn relation_to(&self, other: &Self) -> Option<Relation> {
        let stated = |from: &Self, to: &Self| from.relations.iter().find(|(_, long)| *long == to.long).copied();
        stated(self, other).or_else(|| stated(other, self)).map(|(relation, _)| relation)
    }
}

/// How Slurm's commands take it. This also gives its place in their `--help` and in the manual's reference.
impl OptionRow {
    pub(super) fn only_in_slurm_commands(self, slurm_commands: CommandSet) -> Self {
        Self { slurm_commands, ..self }
    }

    pub(super) fn not_in_slurm_commands(self) -> Self {
        Self { slurm_commands: 0, ..self }
    }

    /// For a flag whose names there differ from Berth's own.
    pub(super) fn slurm_names(self, slurm_long: &'static str, slurm_alias: Option<&'static str>) -> Self {
        Self { slurm_long, slurm_alias, ..self }
    }

    /// `SBATCH_suffix`, `SALLOC_suffix` and, for `srun`, `SLURM_suffix` stand for the flag.
    pub(super) fn prefixed_variables(self, suffix: &str) -> Self {
        self.variable(SBATCH, &format!("SBATCH_{suffix}"))
            .variable(SALLOC, &format!("SALLOC_{suffix}"))
            .variable(SRUN, &format!("SLURM_{suffix}"))
    }

    /// This variable stands for the flag when these commands submit a job. Of two that are set, the later one wins.
    pub(super) fn variable(mut self, commands: CommandSet, name: &str) -> Self {
        self.variables.push(Variable { name: name.to_owned(), commands, applies_to_steps: false });
        self
    }

    /// This variable stands for the flag in `srun`, whether that submits a job or starts a step inside one.
    pub(super) fn step_variable(mut self, name: &str) -> Self {
        self.variables.push(Variable { name: name.to_owned(), commands: SRUN, applies_to_steps: true });
        self
    }
}

/// How a request that has it is shown again.
impl OptionRow {
    /// A key in an allocation's JSON. Dots lead into inner objects.
    pub(super) fn json(mut self, path: &'static str, value: fn(&RequestSpec) -> Value) -> Self {
        self.json.push((path, value));
        self
    }

    /// A line in `berth show`. It is left out when its text is empty.
    pub(super) fn shows(mut self, label: &'static str, text: fn(&RequestSpec, &TimeZone) -> String) -> Self {
        self.facts.push((label, text));
        self
    }

    /// A variable that tells the running job what it asked for.
    pub(super) fn exports(self, name: &'static str, value: fn(&Resources) -> Option<u32>) -> Self {
        Self { job_variable: Some((name, value)), ..self }
    }
}
