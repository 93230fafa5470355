//! Every watcher gets every change once and in order, and the changes add up to what the lists show.

use std::collections::BTreeMap;

use berth_proto::v1;

use super::result::{CheckResult, Violation};
use crate::faults::history::{History, has_ended};

pub(super) fn check(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    for (watcher, events) in history.watches.iter().enumerate() {
        let mut last = history.start.revision;
        for &v1::WatchEvent { revision, .. } in events {
            if revision != last + 1 {
                let violation = if revision <= last { Violation::WatchRepeat } else { Violation::WatchGap };
                result.add_violation(violation, format!("watcher {watcher} got revision {revision} after {last}"));
            }
            last = last.max(revision);
        }
        if last < ledger.revision {
            result.add_violation(
                Violation::WatchGap,
                format!("watcher {watcher} ended at {last} of {}", ledger.revision),
            );
        }
        result.count("watch events", events.len());
        replay(watcher, events, history, ledger, result);
    }
}

/// The fields that a watcher is kept informed of. The version is not one of them, because some changes, such as the
/// release of one node, raise it without an event.
fn visible(allocation: &v1::Allocation) -> (&str, i32, u32, Vec<&v1::Share>) {
    (&allocation.key, allocation.state, allocation.attempt, allocation.nodes.iter().collect())
}

fn replay(
    watcher: usize,
    events: &[v1::WatchEvent],
    history: &History,
    ledger: &v1::ListResponse,
    result: &mut CheckResult,
) {
    let mut lists: Vec<_> = history.lists().chain([ledger]).collect();
    lists.sort_by_key(|page| page.revision);
    let mut events = events.iter().peekable();
    let start = history.start.allocations.iter().filter(|allocation| !has_ended(allocation));
    let mut live: BTreeMap<_, _> = start.map(|allocation| (allocation.id, visible(allocation))).collect();
    for page in lists {
        while let Some(event) = events.next_if(|event| event.revision <= page.revision) {
            match &event.allocation {
                Some(changed) if has_ended(changed) => drop(live.remove(&changed.id)),
                Some(changed) => drop(live.insert(changed.id, visible(changed))),
                None => result.add_violation(
                    Violation::WatchGap,
                    format!("watcher {watcher} got no change at {}", event.revision),
                ),
            }
        }
        let listed = page.allocations.iter().filter(|allocation| !has_ended(allocation));
        let listed: BTreeMap<_, _> = listed.map(|allocation| (allocation.id, visible(allocation))).collect();
        if let Some(id) = listed.keys().chain(live.keys()).find(|id| listed.get(id) != live.get(id)) {
            let revision = page.revision;
            result.add_violation(
                Violation::Contradiction,
                format!("watcher {watcher} and a list differ on {id} at {revision}"),
            );
        }
    }
}
