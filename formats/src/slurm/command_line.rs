//! A command line, read as `getopt_long` would read it against the table.

use clap::{CommandFactory, FromArgMatches};

use super::{Command, Flag, Takes, Treatment, variables};
use crate::options::JobFlags;
use crate::text::{one_line, quoted};

/// Each of these chooses the columns, so one that is typed replaces a format from the environment.
const LAYOUTS: [&str; 9] =
    ["format", "Format", "long", "start", "steps", "brief", "summarize", "list-reasons", "only-job-state"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandLineError {
    #[error("unrecognized option {0}")]
    Unknown(String),
    #[error("option {0} is ambiguous; it could be any of --{1}")]
    Ambiguous(String, String),
    #[error("option --{0} requires an argument")]
    NeedsValue(&'static str),
    #[error("option --{0} takes no argument")]
    TakesNoValue(&'static str),
    #[error("--{0} is refused: {1}")]
    Refused(&'static str, &'static str),
    #[error("{0}")]
    Other(String),
}

/// A command takes out each flag that it acts on.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    given: Vec<(&'static str, Option<String>)>,
    pub job: JobFlags,
    pub operands: Vec<String>,
    pub warnings: Vec<String>,
}

fn is_blank(list: &str) -> bool {
    list.split(',').all(|item| item.trim().is_empty())
}

impl CommandLine {
    /// A command line over the environment, or either over a script.
    pub fn overriding(self, mut base: Self) -> Self {
        let has_layout = self.given.iter().any(|(name, _)| LAYOUTS.contains(name));
        base.given.retain(|(name, _)| !(self.has(name) || has_layout && LAYOUTS.contains(name)));
        base.given.extend(self.given);
        base.warnings.extend(self.warnings);
        Self { job: self.job.overriding(base.job), operands: self.operands, ..base }
    }

    /// One line of a script after the others.
    pub(crate) fn add(&mut self, later: Self) {
        self.given.extend(later.given);
        self.job = later.job.after(std::mem::take(&mut self.job));
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| *given == name)
    }

    /// The first flag whose value names nothing, as when a script's variable is unset.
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

    /// The last one given.
    pub fn take_value(&mut self, name: &str) -> Option<String> {
        self.take_optional_value(name).flatten()
    }

    pub fn take_optional_value(&mut self, name: &str) -> Option<Option<String>> {
        self.take(name).pop()
    }

    /// All that were given, joined by commas.
    pub fn take_joined(&mut self, name: &str) -> String {
        Vec::from_iter(self.take(name).into_iter().flatten()).join(",")
    }

    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take_joined(name).split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    /// Fails if a flag is left that the command has not acted on, apart from those that ask for what it does anyway.
    pub fn finish(&self, always_so: &[&str]) -> Result<(), CommandLineError> {
        let left = self.given.iter().find(|(name, _)| !always_so.contains(name));
        left.map_or(Ok(()), |(name, _)| Err(CommandLineError::Other(format!("--{name} has no meaning here"))))
    }
}

#[derive(clap::Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct SharedFlags {
    #[command(flatten)]
    flags: JobFlags,
}

pub struct CommandLineParser {
    command: Command,
    flags: Vec<Flag>,
    shared: Option<clap::Command>,
}

type Found = Vec<(Flag, Option<String>)>;

impl CommandLineParser {
    pub fn new(command: Command) -> Self {
        Self { command, flags: command.flags().collect(), shared: None }
    }

    /// The flags of a command that makes jobs stop at its first operand. Those of the others may come anywhere.
    pub fn parse(&mut self, words: impl IntoIterator<Item = String>) -> Result<CommandLine, CommandLineError> {
        let (mut words, mut found, mut operands) = (words.into_iter(), Found::new(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
                Some("-") => break,
                Some(rest) => match rest.strip_prefix('-') {
                    Some(long) => found.push(self.long(long, &mut words)?),
                    None => self.shorts(rest, &mut words, &mut found)?,
                },
                None => {
                    operands.push(word);
                    if self.command.submits_jobs() {
                        break;
                    }
                }
            }
        }
        operands.extend(words);
        Ok(CommandLine { operands, ..self.sort(found)? })
    }

    /// What variables such as `SBATCH_ACCOUNT` say. Those that describe a job are left out for a step inside one.
    pub fn parse_environment(
        &mut self,
        in_job: bool,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<CommandLine, CommandLineError> {
        let mut all = CommandLine::default();
        for (variable, long) in variables::of(self.command, in_job) {
            let flag = self.flags.iter().find(|flag| flag.long() == long);
            let Some((value, &flag)) = get(&variable).zip(flag) else { continue };
            let value = match (flag.takes, value.to_ascii_lowercase().as_str()) {
                (Takes::Value, "") | (Takes::Nothing, "0" | "no" | "false") => continue,
                (Takes::Nothing, _) | (Takes::OptionalValue, "") => None,
                (Takes::OptionalValue, "1" | "exclusive") if long == "exclusive" => None,
                _ => Some(value),
            };
            let blame = |cause: &dyn std::fmt::Display| CommandLineError::Other(format!("{variable}: {cause}"));
            let one = self.sort(vec![(flag, value)]).map_err(|error| blame(&error))?;
            one.job.clone().without_interactive().check_values().map_err(|error| blame(&error))?;
            all.warnings.extend(one.warnings.iter().map(|warning| format!("{variable}: {warning}")));
            all.add(one);
        }
        Ok(all)
    }

    fn long(
        &self,
        text: &str,
        words: &mut impl Iterator<Item = String>,
    ) -> Result<(Flag, Option<String>), CommandLineError> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
        let exact = self.flags.iter().find(|flag| flag.names().any(|known| known == name));
        let begun = Vec::from_iter(self.flags.iter().filter(|flag| flag.names().any(|known| known.starts_with(name))));
        let flag = match (exact, begun.as_slice()) {
            (Some(flag), _) | (None, &[flag]) => *flag,
            (None, []) => return Err(CommandLineError::Unknown(quoted(&format!("--{name}")))),
            (None, several) => {
                let names = Vec::from_iter(several.iter().map(|flag| flag.long())).join(", --");
                return Err(CommandLineError::Ambiguous(quoted(&format!("--{name}")), names));
            }
        };
        match (flag.takes, value) {
            (Takes::Nothing, Some(_)) => Err(CommandLineError::TakesNoValue(flag.long())),
            (Takes::Value, None) => Ok((flag, Some(words.next().ok_or(CommandLineError::NeedsValue(flag.long()))?))),
            (_, value) => Ok((flag, value)),
        }
    }

    fn shorts(
        &self,
        text: &str,
        words: &mut impl Iterator<Item = String>,
        found: &mut Found,
    ) -> Result<(), CommandLineError> {
        for (at, letter) in text.char_indices() {
            let flag = self.flags.iter().find(|flag| flag.short == Some(letter));
            let flag = *flag.ok_or_else(|| CommandLineError::Unknown(quoted(&format!("-{letter}"))))?;
            if flag.takes == Takes::Nothing {
                found.push((flag, None));
                continue;
            }
            let mut value = Some(text[at + 1..].to_owned()).filter(|rest| !rest.is_empty());
            if flag.takes == Takes::Value && value.is_none() {
                value = Some(words.next().ok_or(CommandLineError::NeedsValue(flag.long()))?);
            }
            found.push((flag, value));
            break;
        }
        Ok(())
    }

    fn sort(&mut self, found: Found) -> Result<CommandLine, CommandLineError> {
        let (mut options, mut shared) = (CommandLine::default(), Vec::new());
        for (flag, value) in found {
            match (flag.treatment, flag.long(), value) {
                (Treatment::Refused(reason), long, _) => return Err(CommandLineError::Refused(long, reason)),
                (Treatment::Ignored(reason), long, _) => {
                    options.warnings.push(format!("--{long} is ignored: {reason}"))
                }
                (Treatment::Honoured, long, value) => options.given.push((long, value)),
                (Treatment::Shared, long, None) => shared.push(format!("--{long}")),
                (Treatment::Shared, long @ ("output" | "error"), Some(path)) => {
                    shared.push(format!("--{long}={}", file(&path)));
                }
                (Treatment::Shared, long, Some(value)) => shared.push(format!("--{long}={value}")),
            }
        }
        if !shared.is_empty() {
            let matches = self.shared.get_or_insert_with(SharedFlags::command).try_get_matches_from_mut(shared);
            let parsed = matches.and_then(|matches| SharedFlags::from_arg_matches(&matches));
            options.job = parsed.map_err(|error| CommandLineError::Other(one_line(&error.to_string())))?.flags;
        }
        Ok(options)
    }
}

/// To Slurm, `a=b` is a file and not an option of Flux's.
fn file(path: &str) -> String {
    if path.contains('=') && !path.starts_with('/') { format!("./{path}") } else { path.into() }
}
