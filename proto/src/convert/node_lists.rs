//! A request's lists of nodes. Each has two fields, one for names and one for ranges. Encoding fills in the ranges.

use berth_ledger::{NameRange, NodeList, NodeSet};

use super::{InvalidMessage, stored_names, to_strings};
use crate::v1::{self, constraint, task_layout};

/// A reply gives a request's nodes by name if its lists have no more names than this in all.
const MAX_NAMES_IN_REPLY: u64 = 4096;

pub(super) fn encode_ranges(list: &NodeList) -> Vec<v1::NameRange> {
    let encode = |(pattern, first, step, count)| v1::NameRange { pattern, first, step, count };
    list.ranges().iter().map(NameRange::parts).map(encode).collect()
}

pub(super) fn node_list(field: &str, names: &[String], ranges: &[v1::NameRange]) -> Result<NodeList, InvalidMessage> {
    if !names.is_empty() {
        return stored_names(field, names);
    }
    let decoded = ranges.iter().map(|range| NameRange::new(&range.pattern, range.first, range.step, range.count));
    decoded.collect::<Result<_, _>>().map(NodeList::from_ranges).map_err(|cause| InvalidMessage::field(field, cause))
}

pub(super) fn node_set(field: &str, names: &[String], ranges: &[v1::NameRange]) -> Result<NodeSet, InvalidMessage> {
    if !names.is_empty() {
        return stored_names(field, names);
    }
    node_list(field, &[], ranges)?.try_into().map_err(|cause| InvalidMessage::field(field, cause))
}

/// The two fields of one list.
struct ListFields<'a> {
    names: &'a mut Vec<String>,
    ranges: &'a mut Vec<v1::NameRange>,
    is_set: bool,
}

impl v1::Resources {
    /// The same resources, with every list of nodes given by name.
    pub fn with_node_names(mut self) -> Self {
        self.lists().into_iter().for_each(ListFields::spell_out);
        self
    }

    /// Gives the lists by name, unless that would make a reply long.
    pub(super) fn name_nodes_if_few(&mut self) {
        let lists = self.lists();
        let ranges = lists.iter().flat_map(|list| list.ranges.iter());
        if ranges.map(|range| u64::from(range.count)).sum::<u64>() <= MAX_NAMES_IN_REPLY {
            lists.into_iter().for_each(ListFields::spell_out);
        }
    }

    fn lists(&mut self) -> Vec<ListFields<'_>> {
        let mut lists = Vec::new();
        let mut add = |names, ranges, is_set| {
            lists.extend(Some(ListFields { names, ranges, is_set }).filter(|list| !list.ranges.is_empty()));
        };
        add(&mut self.named_nodes, &mut self.named_ranges, true);
        add(&mut self.excluded_nodes, &mut self.excluded_ranges, true);
        if let Some(v1::TaskLayout { distribution: Some(task_layout::Distribution::Arbitrary(list)), .. }) =
            &mut self.layout
        {
            add(&mut list.nodes, &mut list.ranges, false);
        }
        let mut pending = Vec::from_iter(self.nested.as_mut().and_then(|nested| nested.constraint.as_mut()));
        while let Some(term) = pending.pop() {
            match &mut term.test {
                Some(constraint::Test::Hosts(hosts)) => add(&mut hosts.names, &mut hosts.ranges, true),
                Some(constraint::Test::All(inner) | constraint::Test::Any(inner)) => {
                    pending.extend(&mut inner.operands);
                }
                Some(constraint::Test::Not(inner)) => pending.push(inner),
                Some(constraint::Test::Property(_) | constraint::Test::Ranks(_)) | None => {}
            }
        }
        lists
    }
}

impl ListFields<'_> {
    /// Invalid ranges stay as they are, for whoever decodes them to refuse.
    fn spell_out(self) {
        let Ok(list) = node_list("ranges", self.names, self.ranges) else { return };
        *self.names = to_strings(list.iter());
        self.ranges.clear();
        if self.is_set {
            self.names.sort_unstable();
        }
    }
}
