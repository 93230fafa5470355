//! The flags and operands that were given to one of Slurm's commands.

use crate::options::{FlagError, JobFlags};
use crate::text::quoted;

/// Each of these chooses the columns, so one that is typed replaces a format from the environment.
const COLUMN_FLAGS: [&str; 9] =
    ["format", "Format", "long", "start", "steps", "brief", "summarize", "list-reasons", "only-job-state"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandLineError {
    #[error("unrecognized option {}", quoted(.0))]
    Unknown(String),
    #[error("option {} is ambiguous; it could be any of --{}", quoted(.written), .candidates.join(", --"))]
    Ambiguous { written: String, candidates: Vec<&'static str> },
    #[error("option --{0} requires an argument")]
    NeedsValue(&'static str),
    #[error("option --{0} takes no argument")]
    TakesNoValue(&'static str),
    /// The flag, and the reason.
    #[error("--{0} is refused: {1}")]
    Refused(&'static str, &'static str),
    #[error("--{0} has no meaning here")]
    NotApplicable(&'static str),
    #[error(transparent)]
    JobFlag(#[from] FlagError),
    #[error("{variable}: {cause}")]
    InVariable { variable: String, cause: Box<Self> },
}

/// A command takes out each flag that it acts on, and then calls [`finish`](Self::finish), so that none is dropped
/// silently.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    /// The flags that the command acts on itself, by their long names and in the order given.
    pub(super) given: Vec<(&'static str, Option<String>)>,
    pub job: JobFlags,
    pub operands: Vec<String>,
    pub warnings: Vec<String>,
}

impl CommandLine {
    /// Lays a command line over the environment, or either of them over a script.
    pub fn overriding(self, mut base: Self) -> Self {
        let chooses_columns = self.given.iter().any(|(name, _)| COLUMN_FLAGS.contains(name));
        let is_replaced = |name| self.has(name) || (chooses_columns && COLUMN_FLAGS.contains(&name));
        base.given.retain(|(name, _)| !is_replaced(name));
        base.given.extend(self.given);
        base.warnings.extend(self.warnings);
        Self { job: self.job.overriding(base.job), operands: self.operands, ..base }
    }

    /// Adds later flags from the same source, such as the next line of a script.
    pub(crate) fn add(&mut self, later: Self) {
        self.given.extend(later.given);
        self.job = later.job.after(std::mem::take(&mut self.job));
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| *given == name)
    }

    /// The first flag whose value names nothing, as happens when a script's variable is unset.
    pub fn first_blank_flag(&self) -> Option<&'static str> {
        self.given.iter().find(|(_, value)| value.as_deref().is_some_and(is_blank)).map(|(name, _)| *name)
    }

    pub fn has_blank_operand(&self) -> bool {
        self.operands.iter().any(|operand| is_blank(operand))
    }

    fn take(&mut self, name: &str) -> Vec<Option<String>> {
        self.given.extract_if(.., |(given, _)| *given == name).map(|(_, value)| value).collect()
    }

    pub fn take_switch(&mut self, name: &str) -> bool {
        !self.take(name).is_empty()
    }

    /// If the flag was given more than once, this is its last value.
    pub fn take_value(&mut self, name: &str) -> Option<String> {
        self.take_optional_value(name).flatten()
    }

    /// `Some(None)` means that the flag was given without a value.
    pub fn take_optional_value(&mut self, name: &str) -> Option<Option<String>> {
        self.take(name).pop()
    }

    /// All of the flag's values, joined by commas.
    pub fn take_joined(&mut self, name: &str) -> String {
        Vec::from_iter(self.take(name).into_iter().flatten()).join(",")
    }

    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take_joined(name).split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    /// Fails if a flag is left that the command has not acted on. The `implied` ones ask for what it does anyway.
    pub fn finish(&self, implied: &[&str]) -> Result<(), CommandLineError> {
        match self.given.iter().find(|(name, _)| !implied.contains(name)) {
            Some((name, _)) => Err(CommandLineError::NotApplicable(name)),
            None => Ok(()),
        }
    }
}

fn is_blank(list: &str) -> bool {
    list.split(',').all(|item| item.trim().is_empty())
}
