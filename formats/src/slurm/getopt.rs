//! Reads a Slurm command's words as `getopt_long` would, and its environment variables as Slurm does.

use super::command_line::{CommandLine, CommandLineError};
use super::variables;
use crate::options::commands::Command;
use crate::options::other_flags::{Flag, Takes, Treatment};
use crate::options::table;
use crate::text::split_optional;

pub struct CommandLineParser {
    command: Command,
    flags: Vec<Flag>,
}

/// A flag, with its value if it has one.
type GivenFlag = (Flag, Option<String>);

impl CommandLineParser {
    pub fn new(command: Command) -> Self {
        Self { command, flags: command.flags().collect() }
    }

    /// The flags of a command that submits jobs stop at its first operand. Those of the others may come anywhere.
    pub fn parse(&self, words: impl IntoIterator<Item = String>) -> Result<CommandLine, CommandLineError> {
        let (mut words, mut given, mut operands) = (words.into_iter(), Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            if word == "--" {
                break;
            } else if let Some(long) = word.strip_prefix("--") {
                given.push(self.long_flag(long, &mut words)?);
            } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                given.extend(self.short_flags(letters, &mut words)?);
            } else {
                operands.push(word);
                if self.command.submits_jobs() {
                    break;
                }
            }
        }
        operands.extend(words);
        Ok(CommandLine { operands, ..command_line(given)? })
    }

    /// Reads variables such as `SBATCH_ACCOUNT`. For a step inside a job, those that describe a job are left out.
    pub fn parse_environment(
        &self,
        in_job: bool,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<CommandLine, CommandLineError> {
        let mut all = CommandLine::default();
        for (variable, long) in variables::read_by(self.command, in_job) {
            let flag = self.flags.iter().find(|flag| flag.long() == long);
            let Some(given) = flag.zip(get(&variable)).and_then(|(&flag, value)| from_variable(flag, value)) else {
                continue;
            };
            let line = checked(given)
                .map_err(|cause| CommandLineError::InVariable { variable: variable.clone(), cause: cause.into() })?;
            all.warnings.extend(line.warnings.iter().map(|warning| format!("{variable}: {warning}")));
            all.add(line);
        }
        Ok(all)
    }

    /// `text` is what follows `--`. A name may be cut short, as long as only one flag starts with it.
    fn long_flag(&self, text: &str, words: &mut impl Iterator<Item = String>) -> Result<GivenFlag, CommandLineError> {
        let (name, attached) = split_optional(text, '=');
        let exact = self.flags.iter().find(|flag| flag.names().any(|known| known == name));
        let completions = self.flags.iter().filter(|flag| flag.names().any(|known| known.starts_with(name)));
        let flag = match (exact, Vec::from_iter(completions).as_slice()) {
            (Some(flag), _) | (None, &[flag]) => *flag,
            (None, []) => return Err(CommandLineError::Unknown(format!("--{name}"))),
            (None, several) => {
                let mut candidates = Vec::from_iter(several.iter().map(|flag| flag.long()));
                candidates.sort_unstable();
                return Err(CommandLineError::Ambiguous { written: format!("--{name}"), candidates });
            }
        };
        if flag.takes == Takes::Nothing && attached.is_some() {
            return Err(CommandLineError::TakesNoValue(flag.long()));
        }
        with_value(flag, attached, words)
    }

    /// `letters` is what follows `-`. The first flag that can take a value takes the rest of the word.
    fn short_flags(
        &self,
        letters: &str,
        words: &mut impl Iterator<Item = String>,
    ) -> Result<Vec<GivenFlag>, CommandLineError> {
        let mut given = Vec::new();
        for (offset, letter) in letters.char_indices() {
            let flag = self.flags.iter().find(|flag| flag.short == Some(letter));
            let flag = *flag.ok_or_else(|| CommandLineError::Unknown(format!("-{letter}")))?;
            if flag.takes == Takes::Nothing {
                given.push((flag, None));
                continue;
            }
            let attached = Some(&letters[offset + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
            given.push(with_value(flag, attached, words)?);
            break;
        }
        Ok(given)
    }
}

/// A flag that needs a value, and has none attached, takes the next word.
fn with_value(
    flag: Flag,
    attached: Option<&str>,
    words: &mut impl Iterator<Item = String>,
) -> Result<GivenFlag, CommandLineError> {
    match (flag.takes, attached) {
        (Takes::Value, None) => Ok((flag, Some(words.next().ok_or(CommandLineError::NeedsValue(flag.long()))?))),
        (_, attached) => Ok((flag, attached.map(str::to_owned))),
    }
}

/// `None` if the variable's value means that the flag is not given.
fn from_variable(flag: Flag, value: String) -> Option<GivenFlag> {
    match (flag.takes, value.to_ascii_lowercase().as_str()) {
        (Takes::Value, "") | (Takes::Nothing, "0" | "no" | "false") => None,
        (Takes::Nothing, _) | (Takes::OptionalValue, "") => Some((flag, None)),
        (Takes::OptionalValue, "1" | "exclusive") if flag.long() == "exclusive" => Some((flag, None)),
        _ => Some((flag, Some(value))),
    }
}

/// Checks one variable's flag by itself, so that an error can name the variable.
fn checked(given: GivenFlag) -> Result<CommandLine, CommandLineError> {
    let line = command_line(vec![given])?;
    line.job.clone().without_interactive().check_values()?;
    Ok(line)
}

/// Gives each flag its treatment.
fn command_line(given: Vec<GivenFlag>) -> Result<CommandLine, CommandLineError> {
    let mut line = CommandLine::default();
    for (flag, value) in given {
        let long = flag.long();
        match flag.treatment {
            Treatment::Refused(reason) => return Err(CommandLineError::Refused(long, reason)),
            Treatment::Ignored(reason) => line.warnings.push(format!("--{long} is ignored: {reason}")),
            Treatment::Honoured => line.given.push((long, value)),
            Treatment::Shared => {
                let row = table::rows().iter().find(|row| row.slurm_long == long);
                let value = if matches!(long, "output" | "error") { value.map(plainly_a_file) } else { value };
                line.job.set(row.expect("a shared flag is made from a row"), value);
            }
        }
    }
    Ok(line)
}

/// To Slurm, `-o a=b` names a file. The `./` keeps it from being read as an option for Flux's shell.
fn plainly_a_file(path: String) -> String {
    if path.contains('=') && !path.starts_with('/') { format!("./{path}") } else { path }
}
