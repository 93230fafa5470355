//! Tries a match at each time at which something comes free, earliest first.

use std::ops::RangeInclusive;

use berth_ledger::{Need, Node, Opening, Span, Time, Timeline, Window};

use super::build_tree::FleetState;
use super::query::Query;
use super::shares::Matched;
use super::try_match::try_match;
use crate::placement::context::NodeFilter;

/// Once a search has looked at this many nodes, each further try skips ahead by an eighth of the wait so far.
const MAX_NODE_VISITS: usize = 500_000;
/// Matching on a node counts as this many looks at it.
const VISITS_PER_MATCH: usize = 16;

pub(super) fn earliest<'a>(
    query: &Query<'a>,
    starts: RangeInclusive<Time>,
    length: Span,
    usable: NodeFilter,
) -> Option<(Time, Matched)> {
    let (Query { context, requirements, .. }, first) = (query, *starts.start());
    let need = if requirements.wants_every_node { Need::Cores(1) } else { requirements.need };
    let classes =
        context.fleet.classes().filter(|class| requirements.wants_every_node || query.resources.admits(&class.sample));
    let classes: Vec<_> = classes.map(|class| (class.id, need)).collect();
    let mut openings = context.calendar.openings(&classes, first, length).peekable();
    let is_usable = |node: &Node| node.condition.takes_work() && query.admits(&node.spec) && usable(node);

    // The nodes that have an opening for the whole window.
    let mut open: Vec<(&Opening, &Node, &Timeline)> = Vec::new();
    let mut visits = 0;
    let mut window = Window::starting(first, length);
    loop {
        open.retain(|(opening, ..)| window.end <= opening.until);
        let mut wanted = if requirements.wants_every_free_node { usize::MAX } else { open.len().max(1) };
        loop {
            while open.len() < wanted
                && let Some(opening) = openings.next_if(|opening| opening.from <= window.start)
            {
                if let Some(node) = context.fleet.node(opening.node.as_str())
                    && let Some(timeline) = context.calendar.timeline(&opening.node)
                    && window.end <= opening.until
                    && (requirements.wants_every_node || is_usable(node))
                {
                    open.push((opening, node, timeline));
                }
            }
            visits += open.len();
            if has_enough(query, &open, window) {
                let nodes: Vec<&Node> = match requirements.wants_every_node {
                    true => context.fleet.nodes().map(|node| &**node).collect(),
                    false => open.iter().map(|&(_, node, _)| node).collect(),
                };
                visits += VISITS_PER_MATCH * nodes.len();
                if let Ok(matched) = try_match(query, FleetState::During(window, &is_usable), &nodes) {
                    return Some((window.start, matched));
                }
            }
            if openings.peek().is_none_or(|opening| opening.from > window.start) {
                break;
            }
            // More nodes are open at this time. Doubling keeps the number of matches small.
            wanted = open.len().saturating_mul(2).max(1);
        }

        // The next time worth trying is when a hold or a claim ends, or when another node's opening begins.
        let on_nodes = open.iter().flat_map(|(.., timeline)| timeline.holds_during(window, context.now));
        let claims = context.calendar.all_claims().map(|claimed| &claimed.hold);
        let ends = on_nodes.chain(claims).map(|hold| hold.blocked_window(context.now).end);
        let frees = ends.chain(openings.peek().map(|opening| opening.from));
        let mut next = frees.filter(|&time| window.start < time && time < Time::MAX).min()?;
        if visits > MAX_NODE_VISITS {
            let skip = Span::from_millis(window.start.since(first).millis() / 8);
            next = next.max((window.start + skip).min(*starts.end()));
        }
        if next > *starts.end() {
            return None;
        }
        window = Window::starting(next, length);
    }
}

/// A cheap test that rules out most matches that would fail.
fn has_enough(query: &Query, open: &[(&Opening, &Node, &Timeline)], window: Window) -> bool {
    let (mut cores, mut gpus) = (0, 0);
    open.iter().any(|(.., timeline)| {
        let free = query.context.free_during(timeline, window);
        (cores, gpus) = (cores + u64::from(free.cores.len()), gpus + u64::from(free.gpus.len()));
        cores >= query.requirements.least_cores.max(1) && gpus >= query.requirements.least_gpus
    })
}
