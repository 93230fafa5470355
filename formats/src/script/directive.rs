//! Reads one `#SBATCH` line, as `berth submit` does or as `sbatch` does.

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches};

use super::error::DirectiveError;
use crate::options::JobFlags;
use crate::slurm::{CommandLine, CommandLineParser};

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
        let Directive { flags, parsable, wait, wrap } = parsed.map_err(|error| self.translate(&error))?;
        let command_line_only = [("parsable", parsable), ("wait", wait), ("wrap", wrap.is_some())];
        for (flag, _) in command_line_only.into_iter().filter(|(_, is_given)| *is_given) {
            warn(&format!("--{flag} is ignored: it works only on the command line"));
        }
        flags.check_values()?;
        let flags = flags.after(earlier);
        flags.check_exclusions()?;
        Ok(flags)
    }

    fn translate(&self, error: &clap::Error) -> DirectiveError {
        let context = |kind| error.get(kind).map(ToString::to_string);
        let word = context(ContextKind::InvalidArg).unwrap_or_default();
        let flag = word.split([' ', '=', '[']).next().unwrap_or_default().to_owned();
        let longs = self.0.get_arguments().filter_map(|arg| arg.get_long()).map(|long| format!("--{long}"));
        let completions: Vec<String> = longs.filter(|long| long.starts_with(&word)).collect();
        match error.kind() {
            ErrorKind::UnknownArgument if !word.starts_with('-') => DirectiveError::NotAFlag { word },
            ErrorKind::UnknownArgument if word.len() > 2 && completions.len() > 1 => {
                DirectiveError::Ambiguous { written: word, candidates: completions }
            }
            ErrorKind::UnknownArgument => match context(ContextKind::SuggestedArg) {
                Some(similar) => DirectiveError::Misspelled { written: word, similar },
                None => DirectiveError::Unknown { written: word },
            },
            ErrorKind::InvalidValue => DirectiveError::NeedsValue { flag },
            ErrorKind::TooManyValues => DirectiveError::TakesNoValue { flag },
            kind => DirectiveError::Usage { word, kind },
        }
    }
}

/// Adds one line to what the lines before it say, with the flags that `sbatch` has.
pub(super) fn add_for_sbatch(
    parser: &CommandLineParser,
    words: Vec<String>,
    earlier: &mut CommandLine,
    warn: &mut dyn FnMut(&str),
) -> Result<(), DirectiveError> {
    let mut line = parser.parse(words)?;
    if let Some(word) = line.operands.first() {
        return Err(DirectiveError::NotAFlag { word: word.clone() });
    }
    line.warnings.iter().for_each(|warning| warn(warning));
    if line.take_value("wrap").is_some() {
        warn("--wrap is ignored: it works only on the command line");
    }
    line.job.check_values()?;
    earlier.add(line);
    Ok(earlier.job.check_exclusions()?)
}

/// Splits by Slurm's rules, which are not a shell's: nothing is expanded, a backslash works inside any quotes, and `#`
/// starts a comment even in the middle of a word.
pub(super) fn split_words(line: &[u8]) -> Result<Vec<String>, DirectiveError> {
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
