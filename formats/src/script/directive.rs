//! One `#SBATCH` line.

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches};

use super::DirectiveError;
use crate::options::JobFlags;
use crate::slurm::{CommandLine, CommandLineParser};
use crate::text::{one_line, quoted};

#[derive(clap::Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true, infer_long_args = true)]
struct Directive {
    #[command(flatten)]
    flags: JobFlags,
    #[arg(long)]
    parsable: bool,
    #[arg(short = 'W', long)]
    wait: bool,
    #[arg(long)]
    wrap: Option<String>,
}

pub(super) struct DirectiveParser(clap::Command);

impl DirectiveParser {
    pub(super) fn new() -> Self {
        Self(Directive::command())
    }

    /// Adds one line to the flags of the lines before it.
    pub(super) fn add(
        &mut self,
        words: Vec<String>,
        earlier: JobFlags,
        warn: &mut dyn FnMut(&str),
    ) -> Result<JobFlags, DirectiveError> {
        let parsed = self.0.try_get_matches_from_mut(words).and_then(|matches| Directive::from_arg_matches(&matches));
        let Directive { flags, parsable, wait, wrap } = parsed.map_err(|error| self.explain(&error))?;
        for (flag, _) in [("parsable", parsable), ("wait", wait), ("wrap", wrap.is_some())].iter().filter(|flag| flag.1)
        {
            warn(&format!("--{flag} is ignored: it works only on the command line"));
        }
        flags.check_values()?;
        let flags = flags.after(earlier);
        flags.check_exclusions()?;
        Ok(flags)
    }

    fn explain(&self, error: &clap::Error) -> DirectiveError {
        let context = |kind| error.get(kind).map(ToString::to_string);
        let word = context(ContextKind::InvalidArg).unwrap_or_default();
        let flag = word.split([' ', '=', '[']).next().unwrap_or_default();
        let longs = self.0.get_arguments().filter_map(|arg| arg.get_long()).map(|long| format!("--{long}"));
        let completions: Vec<String> = longs.filter(|long| long.starts_with(&word)).collect();
        DirectiveError::Usage(match error.kind() {
            ErrorKind::UnknownArgument if !word.starts_with('-') => not_a_flag(&word),
            ErrorKind::UnknownArgument if word.len() > 2 && completions.len() > 1 => {
                format!("{word} could be any of {}", completions.join(", "))
            }
            ErrorKind::UnknownArgument => match context(ContextKind::SuggestedArg) {
                Some(similar) => format!("unknown flag {}; did you mean {similar}?", quoted(&word)),
                None => format!("unknown flag {}", quoted(&word)),
            },
            ErrorKind::InvalidValue => format!("{flag} needs a value"),
            ErrorKind::TooManyValues => format!("{flag} takes no value"),
            kind => one_line(&format!("{word}: {kind}")),
        })
    }
}

pub(super) fn add_for_sbatch(
    parser: &mut CommandLineParser,
    words: Vec<String>,
    earlier: &mut CommandLine,
    warn: &mut dyn FnMut(&str),
) -> Result<(), DirectiveError> {
    let mut line = parser.parse(words).map_err(|error| DirectiveError::Usage(error.to_string()))?;
    if let Some(word) = line.operands.first() {
        return Err(DirectiveError::Usage(not_a_flag(word)));
    }
    line.warnings.iter().for_each(|warning| warn(warning));
    if line.take_value("wrap").is_some() {
        warn("--wrap is ignored: it works only on the command line");
    }
    line.job.check_values()?;
    earlier.add(line);
    Ok(earlier.job.check_exclusions()?)
}

fn not_a_flag(word: &str) -> String {
    format!("{} is not a flag; quote a value that has spaces, and start a comment with #", quoted(word))
}

/// Slurm's rules, not a shell's: nothing is expanded, a backslash works inside any quotes, and `#` starts a comment
/// even in the middle of a word.
pub(super) fn words(line: &[u8]) -> Result<Vec<String>, DirectiveError> {
    let (mut words, mut word, mut quote) = (Vec::<Vec<u8>>::new(), None::<Vec<u8>>, None);
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match (quote, byte) {
            (_, b'\\') => {
                if let Some(escaped) = bytes.next() {
                    word.get_or_insert_default().push(escaped);
                }
            }
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (None, b'#') => break,
            (None, _) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    if quote.is_some() {
        return Err(DirectiveError::OpenQuote);
    }
    words.extend(word);
    if matches!(words.as_slice(), [word] if word == b"hetjob" || word == b"packjob") {
        return Err(DirectiveError::Heterogeneous);
    }
    words.into_iter().map(|word| String::from_utf8(word).map_err(|_| DirectiveError::NotUtf8)).collect()
}
