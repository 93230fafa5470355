//! Batch scripts: `#SBATCH` lines start in column one, and stop at the first command.

mod directive;
mod error;
mod source;

use crate::options::JobFlags;
use crate::slurm::{CommandLine, CommandLineParser};
use directive::DirectiveParser;
pub use error::{DirectiveError, ScriptError};
pub use source::MAX_BYTES;

const DIRECTIVE: &[u8] = b"#SBATCH";
const OTHER_DIRECTIVES: [&str; 3] = ["#PBS", "#BSUB", "#FLUX:"];

#[derive(Clone, Debug)]
pub struct Script {
    /// What will run: the file with LF line ends, and in UTF-8 if it had a byte-order mark.
    pub text: Vec<u8>,
    pub flags: JobFlags,
    /// The warnings about the script itself. Those about its flags come from [`JobFlags::resolve`].
    pub warnings: Vec<String>,
}

pub fn parse(bytes: &[u8]) -> Result<Script, ScriptError> {
    let (mut parser, mut flags) = (DirectiveParser::new(), JobFlags::default());
    let (text, warnings) = scan(bytes, |words, warn| {
        flags = parser.add(words, std::mem::take(&mut flags), warn)?;
        Ok(())
    })?;
    Ok(Script { text, flags, warnings })
}

/// Reads the directives as `sbatch` does. Gives the text that will run, and all that the directives say.
pub fn parse_for_sbatch(bytes: &[u8], parser: &CommandLineParser) -> Result<(Vec<u8>, CommandLine), ScriptError> {
    let mut directives = CommandLine::default();
    let (text, warnings) = scan(bytes, |words, warn| directive::add_for_sbatch(parser, words, &mut directives, warn))?;
    directives.warnings = warnings;
    Ok((text, directives))
}

/// Hands each directive's words to `add`. Gives the text that will run, and the warnings.
fn scan(
    bytes: &[u8],
    mut add: impl FnMut(Vec<String>, &mut dyn FnMut(&str)) -> Result<(), DirectiveError>,
) -> Result<(Vec<u8>, Vec<String>), ScriptError> {
    let (text, mut warnings) = (source::runnable(bytes)?, Vec::new());
    let mut lines = (1..).zip(text.split(|byte| *byte == b'\n'));
    while let Some((line, content)) = lines.next() {
        let start = content.trim_ascii_start();
        let mut warn = |warning: &str| warnings.push(format!("line {line}: {warning}"));
        if let Some(arguments) = content.strip_prefix(DIRECTIVE) {
            let added = directive::split_words(arguments).and_then(|words| add(words, &mut warn));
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

/// Warns of directives that come after the first command, where Slurm no longer reads them.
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
