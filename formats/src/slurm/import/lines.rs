//! The lines of `slurm.conf` and `gres.conf`.

use crate::text::{quoted, split_while};

/// `Key=Value` pairs, in the order written. `Include FILE` is one such pair.
#[derive(Clone, Debug)]
pub struct Line {
    /// As `FILE:NUMBER`.
    pub location: String,
    pub pairs: Vec<(String, String)>,
}

impl Line {
    /// Its value, if the line starts with this key.
    pub fn leading_value(&self, key: &str) -> Option<&str> {
        self.pairs.first().filter(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    /// The last one given.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    pub(super) fn read<T, E: ToString>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        let parsed = self.get(key).map(parse).transpose();
        parsed.map_err(|cause| format!("{}: {key}: {}", self.location, cause.to_string()))
    }

    pub(super) fn count(&self, key: &str) -> Result<Option<u32>, String> {
        self.read(key, |text| text.parse::<u32>().map_err(|_| format!("{} is not a count", quoted(text))))
    }

    /// With the pairs of a `DEFAULT` line before its own.
    pub(super) fn with_defaults(&self, defaults: &[(String, String)]) -> Self {
        let is_replaced = |pair: &&(String, String)| self.get(&pair.0).is_some();
        let kept = defaults.iter().filter(|pair| !is_replaced(pair));
        Self { location: self.location.clone(), pairs: kept.chain(&self.pairs).cloned().collect() }
    }
}

pub fn parse_lines(text: &str, file: &str) -> Result<Vec<Line>, String> {
    let (mut found, mut joined, mut first) = (Vec::new(), String::new(), None);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines.chain([""])) {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end();
        joined.push_str(line.strip_suffix('\\').unwrap_or(line));
        let place = format!("{file}:{}", first.get_or_insert(number));
        if !line.ends_with('\\') {
            let pairs = pairs(&joined.replace("\\#", "#")).map_err(|cause| format!("{place}: {cause}"))?;
            found.extend((!pairs.is_empty()).then_some(Line { location: place, pairs }));
            (joined, first) = (String::new(), None);
        }
    }
    Ok(found)
}

fn pairs(line: &str) -> Result<Vec<(String, String)>, String> {
    let (mut pairs, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let (key, after) = split_while(rest, |c| c != '=' && !c.is_whitespace());
        let value = match after.trim_start().strip_prefix('=') {
            Some(value) if !key.is_empty() => value,
            None if pairs.is_empty() && key.eq_ignore_ascii_case("include") => after,
            _ => return Err(format!("{} is not of the form Key=Value", quoted(key))),
        };
        // `Key= Other=1` has an empty value, and `Key = 1` does not.
        let is_empty = value.starts_with(char::is_whitespace)
            && value.split_whitespace().next().is_some_and(|it| it.contains('='));
        let (value, after) = match value.trim_start().strip_prefix('"') {
            Some(inside) => inside.split_once('"').ok_or("a quote is not closed")?,
            None if is_empty => ("", value),
            None => split_while(value.trim_start(), |c| !c.is_whitespace()),
        };
        pairs.push((key.to_owned(), value.to_owned()));
        rest = after.trim_start();
    }
    Ok(pairs)
}
