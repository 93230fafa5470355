//! Lists of node names, written `gpu[01-04,07],login1`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use berth_ledger::{InvalidName, NodeName};

use crate::text::{number, quoted, split_outside_brackets};

pub const MAX_NAMES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    #[error("the brackets in {} do not pair up", quoted(.0))]
    Brackets(String),
    #[error("{} is not a number or a range such as 01-04", quoted(.0))]
    NotARange(String),
    #[error("the range {} runs backwards", quoted(.0))]
    Backwards(String),
    #[error("the list has more than {MAX_NAMES} names")]
    TooMany,
    #[error(transparent)]
    Name(#[from] InvalidName),
}

/// Names come in the order written, repeats included.
pub fn expand(text: &str) -> Result<Vec<NodeName>, HostlistError> {
    Ok(text.parse::<Hostlist>()?.names().collect())
}

/// A list that has been checked and counted, but not expanded. Its cost depends on its text, not on how many names it
/// has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hostlist(Vec<Pattern>);

/// One item of a list, such as `rack[1-2]n[01-04]`: each bracket with the text before it, then the text after the last.
#[derive(Clone, Debug)]
struct Pattern {
    brackets: Vec<(String, Vec<Range>)>,
    suffix: String,
}

#[derive(Clone, Debug)]
struct Range {
    numbers: RangeInclusive<u64>,
    width: usize,
}

impl Hostlist {
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Pattern::len).fold(0, usize::saturating_add)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = NodeName> {
        let checked = |name: String| name.parse().expect("a pattern's longest name was checked");
        self.0.iter().flat_map(Pattern::names).map(checked)
    }
}

impl FromStr for Hostlist {
    type Err = HostlistError;

    fn from_str(text: &str) -> Result<Self, HostlistError> {
        let patterns = split_outside_brackets(text).map(Pattern::parse);
        let list = Self(patterns.take(MAX_NAMES + 1).collect::<Result<_, _>>()?);
        if list.len() > MAX_NAMES { Err(HostlistError::TooMany) } else { Ok(list) }
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, HostlistError> {
        let unpaired = || HostlistError::Brackets(text.to_owned());
        let (mut brackets, mut longest_name, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('[') {
            let (inside, after) = after.split_once(']').filter(|split| !split.0.contains('[')).ok_or_else(unpaired)?;
            let ranges: Vec<_> = inside.split(',').map(|range| Range::parse(range.trim())).collect::<Result<_, _>>()?;
            longest_name.push_str(before);
            longest_name
                .extend(ranges.iter().map(|range| range.format_number(*range.numbers.end())).max_by_key(String::len));
            brackets.push((before.to_owned(), ranges));
            rest = after;
        }
        longest_name.push_str(rest);
        if longest_name.contains(']') {
            return Err(unpaired());
        }
        longest_name.parse::<NodeName>()?;
        Ok(Self { brackets, suffix: rest.to_owned() })
    }

    fn len(&self) -> usize {
        let choices = |ranges: &[Range]| ranges.iter().map(Range::len).fold(0, usize::saturating_add);
        self.brackets.iter().map(|(_, ranges)| choices(ranges)).fold(1, usize::saturating_mul)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let mut prefixes = vec![String::new()];
        for (before, ranges) in &self.brackets {
            let numbers =
                || ranges.iter().flat_map(|range| range.numbers.clone().map(|number| range.format_number(number)));
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| numbers().map(move |digits| format!("{prefix}{before}{digits}")))
                .collect();
        }
        prefixes.into_iter().map(|prefix| prefix + &self.suffix)
    }
}

impl Range {
    fn parse(text: &str) -> Result<Self, HostlistError> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match number(low).zip(number(high)) {
            Some((first, last)) if first <= last => Ok(Self { numbers: first..=last, width: low.len() }),
            Some(_) => Err(HostlistError::Backwards(text.to_owned())),
            None => Err(HostlistError::NotARange(text.to_owned())),
        }
    }

    fn len(&self) -> usize {
        usize::try_from(self.numbers.end() - self.numbers.start()).unwrap_or(usize::MAX).saturating_add(1)
    }

    fn format_number(&self, number: u64) -> String {
        // `{:0width$}` would panic on a width past 65,535.
        let digits = number.to_string();
        "0".repeat(self.width.saturating_sub(digits.len())) + &digits
    }
}

/// Writes names as a hostlist. It keeps their order, which for a job's nodes is the order of its ranks.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<Numbered> = names.into_iter().map(Numbered::new).collect();
    let pattern = |names: &[Numbered]| match names {
        [Numbered { prefix, digits, suffix, .. }] => format!("{prefix}{digits}{suffix}"),
        _ => format!("{}[{}]{}", names[0].prefix, ranges(names), names[0].suffix),
    };
    names.chunk_by(Numbered::shares_brackets_with).map(pattern).collect::<Vec<_>>().join(",")
}

/// A name split around its last run of digits.
struct Numbered<'a> {
    prefix: &'a str,
    digits: &'a str,
    suffix: &'a str,
    number: Option<u64>,
}

impl<'a> Numbered<'a> {
    fn new(name: &'a str) -> Self {
        let stem = name.trim_end_matches(|c: char| !c.is_ascii_digit());
        let prefix = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &stem[prefix.len()..];
        Self { prefix, digits, suffix: &name[stem.len()..], number: number(digits) }
    }

    fn shares_brackets_with(&self, other: &Self) -> bool {
        self.number.and(other.number).is_some() && (self.prefix, self.suffix) == (other.prefix, other.suffix)
    }

    /// `10` follows `9` and `09`, but `010` follows only `009`.
    fn is_followed_by(&self, next: &Self) -> bool {
        let gains_a_digit = self.digits.bytes().all(|digit| digit == b'9');
        self.number.and_then(|number| number.checked_add(1)) == next.number
            && next.digits.len() == self.digits.len() + usize::from(gains_a_digit)
    }
}

fn ranges(names: &[Numbered]) -> String {
    let range = |run: &[Numbered]| match run {
        [first, .., last] => format!("{}-{}", first.digits, last.digits),
        _ => run[0].digits.to_owned(),
    };
    names.chunk_by(Numbered::is_followed_by).map(range).collect::<Vec<_>>().join(",")
}
