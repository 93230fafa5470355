//! Batch scripts: `#SBATCH` lines start in column one, and stop at the first command.

mod directive;

use crate::encoding::{EncodingError, decode};
use crate::options::{FlagError, JobFlags};
use crate::slurm::{CommandLine, CommandLineParser};
use directive::DirectiveParser;

pub const MAX_BYTES: usize = 1 << 20;

const DIRECTIVE: &[u8] = b"#SBATCH";
const OTHER_DIRECTIVES: [&str; 3] = ["#PBS", "#BSUB", "#FLUX:"];

#[derive(Clone, Debug)]
pub struct Script {
    /// What will run: the file with LF line ends, and in UTF-8 if it had a byte-order mark.
    pub text: Vec<u8>,
    pub flags: JobFlags,
    /// About the script itself. Those about its flags come from [`JobFlags::resolve`].
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("the script is larger than {} MiB; keep its data in another file", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the script is empty")]
    Empty,
    #[error(
        "line {line}: a NUL byte; a batch script is text (save it as UTF-8), and a program needs a script to call it"
    )]
    Binary { line: usize },
    #[error("{0}, or if it is a program, call it from a script")]
    NotText(#[from] EncodingError),
    #[error("line 1: a batch script starts with #! and its interpreter, such as #!/bin/bash")]
    NoInterpreter,
    #[error("line 1: its lines end in CR alone, so it would run as one line; save it with LF or CRLF")]
    BareCarriageReturn,
    #[error("this looks like a Flux jobspec, which `berth submit` takes; a batch script starts with #!")]
    Jobspec,
    #[error("line {line}: {cause}")]
    Directive { line: usize, cause: DirectiveError },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DirectiveError {
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("the directive is not UTF-8; save the file as UTF-8")]
    NotUtf8,
    #[error("hetjob is refused: this release has no heterogeneous jobs")]
    Heterogeneous,
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Flag(#[from] FlagError),
}

impl ScriptError {
    /// False only for well-formed input that this release refuses.
    pub fn is_malformed(&self) -> bool {
        match self {
            Self::Jobspec | Self::Directive { cause: DirectiveError::Heterogeneous, .. } => false,
            Self::Directive { cause: DirectiveError::Flag(error), .. } => error.is_malformed(),
            _ => true,
        }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Script, ScriptError> {
    let (mut parser, mut flags) = (DirectiveParser::new(), JobFlags::default());
    let (text, warnings) = scan(bytes, |words, warn| {
        flags = parser.add(words, std::mem::take(&mut flags), warn)?;
        Ok(())
    })?;
    Ok(Script { text, flags, warnings })
}

/// What will run, and all that its directives say, as `sbatch` reads them.
pub fn parse_for_sbatch(bytes: &[u8], parser: &mut CommandLineParser) -> Result<(Vec<u8>, CommandLine), ScriptError> {
    let mut options = CommandLine::default();
    let (text, warnings) = scan(bytes, |words, warn| directive::add_for_sbatch(parser, words, &mut options, warn))?;
    options.warnings = warnings;
    Ok((text, options))
}

/// Hands each directive's words to `add`. Gives what will run, and the warnings.
fn scan(
    bytes: &[u8],
    mut add: impl FnMut(Vec<String>, &mut dyn FnMut(&str)) -> Result<(), DirectiveError>,
) -> Result<(Vec<u8>, Vec<String>), ScriptError> {
    let (text, mut warnings) = (runnable(bytes)?, Vec::new());
    let mut lines = (1..).zip(text.split(|byte| *byte == b'\n'));
    while let Some((line, content)) = lines.next() {
        let start = content.trim_ascii_start();
        let mut warn = |warning: &str| warnings.push(format!("line {line}: {warning}"));
        if let Some(arguments) = content.strip_prefix(DIRECTIVE) {
            let added = directive::words(arguments).and_then(|words| add(words, &mut warn));
            added.map_err(|cause| ScriptError::Directive { line, cause })?;
        } else if start.starts_with(DIRECTIVE) {
            warn("#SBATCH is ignored unless it starts in column one");
        } else if let Some(other) = OTHER_DIRECTIVES.iter().find(|other| starts_with_word(content, other)) {
            warn(&format!("{other} is ignored: only #SBATCH lines are read"));
        } else if !start.is_empty() && !start.starts_with(b"#") {
            warnings.extend(late_warning(line, lines.by_ref()));
        }
    }
    Ok((text, warnings))
}

fn starts_with_word(line: &[u8], word: &str) -> bool {
    line.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        && line[word.len()..].trim_ascii_start().starts_with(b"-")
}

fn late_warning<'a>(first_command: usize, rest: impl Iterator<Item = (usize, &'a [u8])>) -> Option<String> {
    let mut late = rest.filter(|(_, content)| content.starts_with(DIRECTIVE));
    let (line, _) = late.next()?;
    let others = match late.count() {
        0 => String::new(),
        more => format!(" (as are {more} more)"),
    };
    Some(format!(
        "line {line}: #SBATCH is ignored{others}: directives stop at the first command, on line {first_command}"
    ))
}

fn runnable(bytes: &[u8]) -> Result<Vec<u8>, ScriptError> {
    if bytes.len() > MAX_BYTES {
        return Err(ScriptError::TooLarge);
    }
    // A script that could run as it stands keeps its bytes: only its interpreter knows what those in its body mean.
    let decoded = (!bytes.starts_with(b"#!")).then(|| decode(bytes)).transpose()?;
    let bytes = decoded.as_deref().map_or(bytes, str::as_bytes);
    if bytes.trim_ascii().is_empty() {
        return Err(ScriptError::Empty);
    }
    let mut text = Vec::with_capacity(bytes.len());
    for (line, content) in (1..).zip(bytes.split_inclusive(|byte| *byte == b'\n')) {
        if content.contains(&0) {
            return Err(ScriptError::Binary { line });
        }
        match content.strip_suffix(b"\r\n") {
            Some(content) => text.extend(content.iter().chain(b"\n")),
            None => text.extend(content),
        }
    }
    let interpreter = text.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    match interpreter {
        Some(interpreter) if interpreter.trim_ascii().contains(&b'\r') => Err(ScriptError::BareCarriageReturn),
        Some(interpreter) if !interpreter.trim_ascii().is_empty() => Ok(text),
        None if is_jobspec(&String::from_utf8_lossy(&text)) => Err(ScriptError::Jobspec),
        _ => Err(ScriptError::NoInterpreter),
    }
}

/// By two keys that every jobspec has, in YAML or JSON.
fn is_jobspec(text: &str) -> bool {
    ["version", "resources"].iter().all(|key| text.contains(&format!("{key}:")) || text.contains(&format!("\"{key}\"")))
}
