//! `--constraint`: features joined by `&` (or a comma) and `|`, read from left to right, with parentheses.

use std::collections::BTreeSet;

use berth_ledger::{Label, NodeSpec, Resources};

use super::error::{Unsupported, ValueError};
use crate::text::split_while;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 16;

/// The parts of Slurm's syntax that are refused, by the characters that give them away.
const UNSUPPORTED_SYNTAX: [(&[char], &str); 3] = [
    (&['*'], "this release does not count the nodes that have a feature, as in ib*2"),
    (
        &['[', ']'],
        "this release does not choose one feature for all nodes, as in [a|b]; (a|b) lets each node have either",
    ),
    (&['!'], "this release does not rule out a feature; --exclude rules out nodes"),
];

/// At most one of the two is filled in.
#[derive(Default)]
pub struct Features {
    /// A node must have all of these.
    pub required: Vec<Label>,
    /// A node must have all the features of any one of these sets.
    pub choices: Vec<Vec<Label>>,
}

/// An expression multiplied out: a node must have all the features of any one of these sets.
type Choices = BTreeSet<BTreeSet<Label>>;

pub fn parse(text: &str) -> Result<Features, ValueError> {
    if let Some((_, reason)) = UNSUPPORTED_SYNTAX.into_iter().find(|(signs, _)| text.contains(*signs)) {
        return Err(Unsupported::Because(reason).into());
    }
    if text.len() > MAX_BYTES {
        return Err(ValueError::ConstraintTooLong { max_bytes: MAX_BYTES });
    }
    if text.trim().is_empty() {
        return Ok(Features::default());
    }
    let mut parser = Parser { text, rest: text };
    let choices = parser.expression(0)?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("&, | or the end"));
    }
    let mut choices: Vec<Vec<Label>> = choices.into_iter().map(Vec::from_iter).collect();
    let required = if choices.len() == 1 { choices.remove(0) } else { Vec::new() };
    Ok(Features { required, choices })
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn expression(&mut self, depth: usize) -> Result<Choices, ValueError> {
        let mut choices = self.term(depth)?;
        loop {
            if self.consume(&['|']) {
                choices.extend(self.term(depth)?);
            } else if self.consume(&['&', ',']) {
                let right = self.term(depth)?;
                choices = choices.iter().flat_map(|left| right.iter().map(move |right| left | right)).collect();
            } else {
                return Ok(choices);
            }
            let has_too_many_features = |set: &BTreeSet<Label>| set.len() > NodeSpec::MAX_LABELS as usize;
            if choices.len() > Resources::MAX_FEATURE_CHOICES as usize || choices.iter().any(has_too_many_features) {
                return Err(ValueError::TooManyFeatures);
            }
        }
    }

    fn term(&mut self, depth: usize) -> Result<Choices, ValueError> {
        if self.consume(&['(']) {
            if depth == MAX_DEPTH {
                return Err(ValueError::ConstraintTooDeep { max_depth: MAX_DEPTH });
            }
            let inner = self.expression(depth + 1)?;
            return if self.consume(&[')']) { Ok(inner) } else { Err(self.expected("&, | or )")) };
        }
        let (name, rest) = split_while(self.rest, |c| !"&,|()".contains(c) && !c.is_whitespace());
        if name.is_empty() {
            return Err(self.expected("a feature"));
        }
        self.rest = rest;
        let feature: Label = name.parse()?;
        Ok(Choices::from([BTreeSet::from([feature])]))
    }

    /// Skips white space, and then one of `signs` if that comes next.
    fn consume(&mut self, signs: &[char]) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(signs) else { return false };
        self.rest = rest;
        true
    }

    fn expected(&self, expected: &'static str) -> ValueError {
        let position = self.text.chars().count() - self.rest.chars().count() + 1;
        ValueError::ConstraintSyntax { expected, position, text: self.text.to_owned() }
    }
}
