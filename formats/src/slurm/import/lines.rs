//! The lines of `slurm.conf` and `gres.conf`.

use super::error::{ImportError, LineError};
use crate::text::{InvalidValue, split_while};

/// `Key=Value` pairs, in the order written. `Include FILE` is one such pair.
#[derive(Clone, Debug)]
pub struct Line {
    /// Where it starts, as `FILE:NUMBER`.
    pub location: String,
    pub pairs: Vec<(String, String)>,
}

impl Line {
    /// Its value, if the line starts with this key.
    pub fn leading_value(&self, key: &str) -> Option<&str> {
        self.pairs.first().filter(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    /// If the key is given more than once, this is its last value.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    pub(super) fn read<T, E: Into<LineError>>(
        &self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ImportError> {
        self.get(key).map(parse).transpose().map_err(|cause| self.value_error(key, cause))
    }

    pub(super) fn count(&self, key: &'static str) -> Result<Option<u32>, ImportError> {
        self.read(key, |text| text.parse::<u32>().map_err(|_| InvalidValue::new(text, "a count")))
    }

    pub(super) fn error(&self, cause: LineError) -> ImportError {
        ImportError::Line { location: self.location.clone(), cause }
    }

    pub(super) fn value_error(&self, key: &'static str, cause: impl Into<LineError>) -> ImportError {
        ImportError::Value { location: self.location.clone(), key, cause: cause.into() }
    }

    /// Puts the pairs of a `DEFAULT` line before its own.
    fn with_defaults(&self, defaults: &[(String, String)]) -> Self {
        let is_replaced = |pair: &&(String, String)| self.get(&pair.0).is_some();
        let kept = defaults.iter().filter(|pair| !is_replaced(pair));
        Self { location: self.location.clone(), pairs: kept.chain(&self.pairs).cloned().collect() }
    }
}

/// The lines that start with `key`, each with the pairs of the `DEFAULT` lines before it.
pub(super) fn lines_about(lines: &[Line], key: &str) -> Vec<Line> {
    let (mut defaults, mut found) = (Vec::new(), Vec::new());
    for line in lines {
        match line.leading_value(key) {
            Some(name) if name.eq_ignore_ascii_case("default") => defaults = line.with_defaults(&defaults).pairs,
            Some(_) => found.push(line.with_defaults(&defaults)),
            None => {}
        }
    }
    found
}

/// Drops comments and blank lines, and joins a line that ends in a backslash to the next.
pub fn parse_lines(text: &str, file: &str) -> Result<Vec<Line>, ImportError> {
    let (mut found, mut joined, mut first_number) = (Vec::new(), String::new(), None);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // The empty line at the end completes a last line that ends in a backslash.
    for (number, line) in (1..).zip(lines.chain([""])) {
        let line = without_comment(line).trim_end();
        let first = *first_number.get_or_insert(number);
        if let Some(unfinished) = line.strip_suffix('\\') {
            joined.push_str(unfinished);
            continue;
        }
        joined.push_str(line);
        let location = format!("{file}:{first}");
        match split_pairs(&joined.replace("\\#", "#")) {
            Ok(pairs) if pairs.is_empty() => {}
            Ok(pairs) => found.push(Line { location, pairs }),
            Err(cause) => return Err(ImportError::Line { location, cause }),
        }
        (joined, first_number) = (String::new(), None);
    }
    Ok(found)
}

/// A `#` starts a comment unless a backslash comes before it.
fn without_comment(line: &str) -> &str {
    let start = line.match_indices('#').find(|(offset, _)| !line[..*offset].ends_with('\\'));
    start.map_or(line, |(offset, _)| &line[..offset])
}

fn split_pairs(line: &str) -> Result<Vec<(String, String)>, LineError> {
    let (mut pairs, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let (key, after) = split_while(rest, |c| c != '=' && !c.is_whitespace());
        let value = match after.trim_start().strip_prefix('=') {
            Some(value) if !key.is_empty() => value,
            None if pairs.is_empty() && key.eq_ignore_ascii_case("include") => after,
            _ => return Err(InvalidValue::new(key, "of the form Key=Value").into()),
        };
        // `Key= Other=1` has an empty value, and `Key = 1` does not.
        let is_empty = value.starts_with(char::is_whitespace)
            && value.split_whitespace().next().is_some_and(|word| word.contains('='));
        let (value, after) = match value.trim_start().strip_prefix('"') {
            Some(inside) => inside.split_once('"').ok_or(LineError::OpenQuote)?,
            None if is_empty => ("", value),
            None => split_while(value.trim_start(), |c| !c.is_whitespace()),
        };
        pairs.push((key.to_owned(), value.to_owned()));
        rest = after.trim_start();
    }
    Ok(pairs)
}
