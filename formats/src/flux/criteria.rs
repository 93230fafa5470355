//! Parses the criteria of Fluxion's `find`, such as `status=up and (sched-now=free or names=n[1-4])`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::iter::Peekable;
use std::str::FromStr;

use berth_ledger::{AllocationId, NodeName, Resources};

use super::error::{FluxError, Result, error_at};
use crate::hostlist::Hostlist;
use crate::text::{number, quoted};

const MAX_DEPTH: usize = 24;
const MAX_WORDS: usize = 256;
const KNOWN_CRITERIA: &str = "status=up|down, sched-now=allocated|free, sched-future=reserved|free, names=HOSTLIST, \
                     property=NAME, jobid-alloc=ID, jobid-reserved=ID or jobid-tag=ID";

/// Criteria joined from left to right, with no precedence. If there are none, everything matches.
#[derive(Clone, Debug, Default)]
pub struct FindCriteria(pub(super) Vec<(Join, Criterion)>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Join {
    And,
    Or,
}

#[derive(Clone, Debug)]
pub(super) enum Criterion {
    Group(FindCriteria),
    Down(bool),
    /// Matches if whether the vertex is held equals `expected`.
    Held {
        when: When,
        by: Option<AllocationId>,
        expected: bool,
    },
    Names(BTreeSet<NodeName>),
    Property(String),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    Now,
    Later,
    Either,
}

impl FromStr for FindCriteria {
    type Err = FluxError;

    fn from_str(text: &str) -> Result<Self> {
        let spaced = text.replace('(', " ( ").replace(')', " ) ");
        if spaced.split_whitespace().nth(MAX_WORDS).is_some() {
            return Err(error_at("the query", format_args!("it has more than {MAX_WORDS} words")));
        }
        let mut parser = Parser { words: (1..).zip(spaced.split_whitespace()).peekable(), names: 0 };
        let criteria = if text.trim().is_empty() { Self::default() } else { parser.criteria(1)? };
        parser.words.next().map_or(Ok(criteria), |word| Err(error_at_word(word, "it closes nothing")))
    }
}

fn error_at_word((position, word): (usize, &str), cause: impl Display) -> FluxError {
    error_at(format_args!("word {position}, {}", quoted(word)), cause)
}

struct Parser<I: Iterator> {
    words: Peekable<I>,
    /// The names so far. They are counted before any list is expanded.
    names: usize,
}

impl<'a, I: Iterator<Item = (usize, &'a str)>> Parser<I> {
    fn consume(&mut self, wanted: &str) -> bool {
        self.words.next_if(|(_, word)| word.eq_ignore_ascii_case(wanted)).is_some()
    }

    fn criteria(&mut self, depth: usize) -> Result<FindCriteria> {
        let mut criteria = vec![(Join::And, self.criterion(depth)?)];
        while self.words.peek().is_some_and(|(_, word)| *word != ")") {
            // Two criteria with no word between them are joined by `and`.
            let join = if !self.consume("and") && self.consume("or") { Join::Or } else { Join::And };
            criteria.push((join, self.criterion(depth)?));
        }
        Ok(FindCriteria(criteria))
    }

    fn criterion(&mut self, depth: usize) -> Result<Criterion> {
        let word = self.words.next().ok_or_else(|| error_at("the end of the query", "a test is missing"))?;
        let (key, value) = word.1.split_once('=').unwrap_or((word.1, ""));
        let held = |when, expected| Ok(Criterion::Held { when, by: None, expected });
        let held_by_id = |when| match number(value) {
            Some(id) => Ok(Criterion::Held { when, by: Some(AllocationId(id)), expected: true }),
            None => Err(error_at_word(word, "an id is a decimal number")),
        };
        match (key.to_ascii_lowercase().as_str(), value.to_ascii_lowercase().as_str()) {
            ("(", _) if depth > MAX_DEPTH => {
                Err(error_at_word(word, format_args!("a query may be nested {MAX_DEPTH} deep")))
            }
            ("(", _) => {
                let inside = self.criteria(depth + 1)?;
                if self.consume(")") {
                    Ok(Criterion::Group(inside))
                } else {
                    Err(error_at_word(word, "it is not closed"))
                }
            }
            ("status", status @ ("up" | "down")) => Ok(Criterion::Down(status == "down")),
            ("sched-now", state @ ("allocated" | "free")) => held(When::Now, state != "free"),
            ("sched-future", state @ ("reserved" | "free")) => held(When::Later, state != "free"),
            ("jobid-alloc", _) => held_by_id(When::Now),
            ("jobid-reserved", _) => held_by_id(When::Later),
            ("jobid-tag" | "jobid-span", _) => held_by_id(When::Either),
            ("property", name) if !name.is_empty() => Ok(Criterion::Property(value.into())),
            ("names", list) if !list.is_empty() => {
                let list: Hostlist = value.parse().map_err(|cause| error_at_word(word, cause))?;
                self.names += list.len();
                match self.names > Resources::MAX_NODES as usize {
                    true => {
                        Err(error_at_word(word, format_args!("a query may have up to {} names", Resources::MAX_NODES)))
                    }
                    false => Ok(Criterion::Names(list.names().collect())),
                }
            }
            _ => Err(error_at_word(word, format_args!("a test is one of {KNOWN_CRITERIA}"))),
        }
    }
}
