//! Fluxion's `find`: the vertices that meet some criteria, and all above them.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::str::FromStr;

use berth_ledger::{AllocationId, Calendar, DeviceHold, Fleet, GraphRole, Node, NodeName, Resources, Time};

use super::error::{FluxError, Result, error_at};
use super::full_graph::FullGraph;
use super::selection::Selection;
use crate::hostlist::Hostlist;
use crate::text::{number, quoted};

const MAX_DEPTH: usize = 24;
const MAX_WORDS: usize = 256;
const KNOWN: &str = "status=up|down, sched-now=allocated|free, sched-future=reserved|free, names=HOSTLIST, \
                     property=NAME, jobid-alloc=ID, jobid-reserved=ID or jobid-tag=ID";

/// Tests joined from left to right, with no precedence. With none, everything matches.
#[derive(Clone, Debug, Default)]
pub struct FindCriteria(Vec<(Join, Criterion)>);

#[derive(Clone, Copy, Debug)]
enum Join {
    And,
    Or,
}

#[derive(Clone, Debug)]
enum Criterion {
    Group(FindCriteria),
    Down(bool),
    Held { when: When, by: Option<AllocationId>, is_so: bool },
    Names(BTreeSet<NodeName>),
    Property(String),
}

#[derive(Clone, Copy, Debug)]
enum When {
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
        parser.words.next().map_or(Ok(criteria), |word| Err(at(word, "it closes nothing")))
    }
}

fn at((position, word): (usize, &str), cause: impl std::fmt::Display) -> FluxError {
    error_at(format_args!("word {position}, {}", quoted(word)), cause)
}

struct Parser<I: Iterator> {
    words: Peekable<I>,
    /// Counted before they are spelled out.
    names: usize,
}

impl<'a, I: Iterator<Item = (usize, &'a str)>> Parser<I> {
    fn take(&mut self, wanted: &str) -> bool {
        self.words.next_if(|(_, word)| word.eq_ignore_ascii_case(wanted)).is_some()
    }

    fn criteria(&mut self, depth: usize) -> Result<FindCriteria> {
        let mut tests = vec![(Join::And, self.test(depth)?)];
        while self.words.peek().is_some_and(|(_, word)| *word != ")") {
            let join = if !self.take("and") && self.take("or") { Join::Or } else { Join::And };
            tests.push((join, self.test(depth)?));
        }
        Ok(FindCriteria(tests))
    }

    fn test(&mut self, depth: usize) -> Result<Criterion> {
        let word = self.words.next().ok_or_else(|| error_at("the end of the query", "a test is missing"))?;
        let (key, value) = word.1.split_once('=').unwrap_or((word.1, ""));
        let held = |when, is_so| Ok(Criterion::Held { when, by: None, is_so });
        let by = |when| match number(value) {
            Some(id) => Ok(Criterion::Held { when, by: Some(AllocationId(id)), is_so: true }),
            None => Err(at(word, "an id is a decimal number")),
        };
        match (key.to_ascii_lowercase().as_str(), value.to_ascii_lowercase().as_str()) {
            ("(", _) if depth > MAX_DEPTH => Err(at(word, format_args!("a query may be nested {MAX_DEPTH} deep"))),
            ("(", _) => {
                let inside = self.criteria(depth + 1)?;
                if self.take(")") { Ok(Criterion::Group(inside)) } else { Err(at(word, "it is not closed")) }
            }
            ("status", status @ ("up" | "down")) => Ok(Criterion::Down(status == "down")),
            ("sched-now", state @ ("allocated" | "free")) => held(When::Now, state != "free"),
            ("sched-future", state @ ("reserved" | "free")) => held(When::Later, state != "free"),
            ("jobid-alloc", _) => by(When::Now),
            ("jobid-reserved", _) => by(When::Later),
            ("jobid-tag" | "jobid-span", _) => by(When::Either),
            ("property", name) if !name.is_empty() => Ok(Criterion::Property(value.into())),
            ("names", list) if !list.is_empty() => {
                let list: Hostlist = value.parse().map_err(|cause| at(word, cause))?;
                self.names += list.len();
                match self.names > Resources::MAX_NODES as usize {
                    true => Err(at(word, format_args!("a query may have up to {} names", Resources::MAX_NODES))),
                    false => Ok(Criterion::Names(list.names().collect())),
                }
            }
            _ => Err(at(word, format_args!("a test is one of {KNOWN}"))),
        }
    }
}

impl<'a> Selection<'a> {
    /// As Fluxion lists them: each at its full size, and marked exclusive whoever holds it.
    pub fn find(fleet: &'a Fleet, calendar: &Calendar, now: Time, criteria: &FindCriteria) -> Result<Self> {
        let atlas = FullGraph::build(fleet, &Vec::from_iter(fleet.nodes().map(|node| &node.spec)))?;
        let found = atlas.graph.vertices().iter().enumerate().filter(|&(at, _)| {
            let subject = Candidate { full: &atlas, calendar, now, at, node: atlas.node_of(at) };
            !subject.is_reserved_core() && subject.meets(criteria)
        });
        let picked = found.map(|(at, placed)| (at, (placed.vertex.size, true))).collect();
        Ok(Self::new(atlas, picked, true))
    }
}

/// One vertex under test.
struct Candidate<'a> {
    full: &'a FullGraph<'a>,
    calendar: &'a Calendar,
    now: Time,
    at: usize,
    node: Option<&'a Node>,
}

impl Candidate<'_> {
    fn role(&self) -> &GraphRole {
        &self.full.graph.vertices()[self.at].role
    }

    /// Those that a graph marks down are reserved too, but are listed as down.
    fn is_reserved_core(&self) -> bool {
        let is_reserved = |index| self.node.is_some_and(|node| node.spec.reserved_cores.contains(index));
        matches!(*self.role(), GraphRole::Core(index) if is_reserved(index))
            && !self.full.graph.vertices()[self.at].out_of_service
    }

    fn meets(&self, criteria: &FindCriteria) -> bool {
        criteria.0.iter().fold(true, |so_far, (join, test)| match join {
            Join::And => so_far && self.passes(test),
            Join::Or => so_far || self.passes(test),
        })
    }

    /// What holds of a node holds of all that is inside it.
    fn passes(&self, test: &Criterion) -> bool {
        match test {
            Criterion::Group(criteria) => self.meets(criteria),
            Criterion::Down(is_so) => self.is_down() == *is_so,
            Criterion::Names(names) => {
                let mut route = [self.at].into_iter().chain(self.full.graph.ancestors(self.at));
                route.any(|at| names.contains(self.full.graph.vertices()[at].vertex.name.as_str()))
            }
            Criterion::Property(name) => self.node.is_some_and(|Node { spec, .. }| {
                spec.partitions.contains(name.as_str()) || spec.features.contains(name.as_str())
            }),
            &Criterion::Held { when, by, is_so } => {
                let counts = |hold: &DeviceHold| {
                    let (now, later) = (hold.window.contains(self.now), hold.window.start > self.now);
                    by.is_none_or(|id| id == hold.holder)
                        && match when {
                            When::Now => now,
                            When::Later => later,
                            When::Either => now || later,
                        }
                };
                self.is_held(&counts) == is_so
            }
        }
    }

    fn is_down(&self) -> bool {
        let own = self.full.graph.vertices()[self.at].out_of_service;
        let Some(node) = self.node else { return own };
        // A node that the graph marks down starts out drained, and an operator may have resumed it since.
        !node.condition.takes_work()
            || match *self.role() {
                GraphRole::Gpu(slot) => node
                    .spec
                    .gpus
                    .get(slot as usize)
                    .is_none_or(|gpu| self.full.fleet.gpu_fault(node, &gpu.uuid).is_some()),
                GraphRole::Core(index) => node.spec.reserved_cores.contains(index),
                GraphRole::Node(_) => false,
                _ => own,
            }
    }

    fn is_held(&self, counts: &dyn Fn(&DeviceHold) -> bool) -> bool {
        let graph = &self.full.graph;
        let mut route = [self.at].into_iter().chain(graph.ancestors(self.at));
        let claims_on = |at: usize| self.calendar.claims_on(graph.vertices()[at].vertex.path.as_str());
        if route.any(|at| claims_on(at).iter().any(|claimed| counts(&claimed.hold))) {
            return true;
        }
        let Some((node, timeline)) = self.node.and_then(|node| Some((node, self.calendar.timeline(&node.spec.name)?)))
        else {
            return false;
        };
        timeline.holds().iter().filter(|hold| counts(hold)).any(|hold @ DeviceHold { devices, .. }| {
            match *self.role() {
                GraphRole::Core(index) => devices.cores.contains(index),
                GraphRole::Gpu(slot) => devices.gpus.contains(slot),
                GraphRole::Pool => !self.full.is_declared(&graph.vertices()[self.at]) && devices.memory_mib > 0,
                GraphRole::Node(_) | GraphRole::Group => hold.holds_whole_node(&node.spec),
                GraphRole::Part => {
                    let held = |role: &GraphRole| match *role {
                        GraphRole::Core(index) => Some(devices.cores.contains(index)),
                        GraphRole::Gpu(slot) => Some(devices.gpus.contains(slot)),
                        _ => None,
                    };
                    graph.subtree(self.at).iter().filter_map(|placed| held(&placed.role)).min() == Some(true)
                }
            }
        })
    }
}
