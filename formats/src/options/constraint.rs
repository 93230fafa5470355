//! `--constraint`: features joined by `&` (or a comma) and `|`, read from left to right, with parentheses.

use std::collections::BTreeSet;

use berth_ledger::{Label, NodeSpec, Resources};

use super::Fault;
use crate::text::{quoted, split_while};

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 16;

/// A node must have all the features of any one of these sets.
type Choices = BTreeSet<BTreeSet<Label>>;

/// The features that every node must have, or else the choices.
pub(super) fn parse(text: &str) -> Result<(Vec<Label>, Vec<Vec<Label>>), Fault> {
    for (signs, reason) in [
        (&['*'][..], "does not count the nodes that have a feature, as in ib*2"),
        (&['[', ']'], "does not choose one feature for all nodes, as in [a|b]; (a|b) lets each node have either"),
        (&['!'], "does not rule out a feature; --exclude rules out nodes"),
    ] {
        if text.contains(signs) {
            return Err(Fault::Refused(format!("this release {reason}")));
        }
    }
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes").into());
    }
    if text.trim().is_empty() {
        return Ok(Default::default());
    }
    let mut parser = Parser { text, rest: text };
    let choices = parser.expression(0)?;
    if !parser.rest.is_empty() {
        return Err(parser.expected("&, | or the end").into());
    }
    let mut choices: Vec<Vec<Label>> = choices.into_iter().map(Vec::from_iter).collect();
    Ok(if choices.len() == 1 { (choices.remove(0), Vec::new()) } else { (Vec::new(), choices) })
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn expression(&mut self, depth: usize) -> Result<Choices, String> {
        let mut choices = self.term(depth)?;
        loop {
            if self.consume(&['|']) {
                choices.extend(self.term(depth)?);
            } else if self.consume(&['&', ',']) {
                let more = self.term(depth)?;
                choices = choices.iter().flat_map(|one| more.iter().map(move |other| one | other)).collect();
            } else {
                return Ok(choices);
            }
            let (most_choices, most_features) = (Resources::MAX_FEATURE_CHOICES, NodeSpec::MAX_LABELS);
            if choices.len() > most_choices as usize || choices.iter().any(|all| all.len() > most_features as usize) {
                return Err(format!(
                    "it comes to more than {most_choices} choices, or {most_features} features in one"
                ));
            }
        }
    }

    fn term(&mut self, depth: usize) -> Result<Choices, String> {
        if self.consume(&['(']) {
            if depth == MAX_DEPTH {
                return Err(format!("parentheses are nested more than {MAX_DEPTH} deep"));
            }
            let inner = self.expression(depth + 1)?;
            return if self.consume(&[')']) { Ok(inner) } else { Err(self.expected("&, | or )")) };
        }
        let (name, rest) = split_while(self.rest, |c| !"&,|()".contains(c) && !c.is_whitespace());
        if name.is_empty() {
            return Err(self.expected("a feature"));
        }
        self.rest = rest;
        Ok([[name.parse::<Label>().map_err(|cause| cause.to_string())?].into()].into())
    }

    fn consume(&mut self, signs: &[char]) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(signs).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        let position = self.text.chars().count() - self.rest.chars().count() + 1;
        format!("expected {what} at character {position} of {}", quoted(self.text))
    }
}
