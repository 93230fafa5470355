//! A reply is at least as new as every reply that any client had before the call.
//!
//! The watch gives the revision of each version of an allocation, so replies about different allocations can be
//! compared.

use std::collections::BTreeMap;

use super::result::{CheckResult, Violation};
use crate::faults::history::{Call, History, Op, Outcome};

/// The revision at which each (id, version) was written.
struct Revisions(BTreeMap<(u64, u64), u64>);

impl Revisions {
    /// The first and last revisions at which a read could return this version.
    fn span(&self, id: u64, version: u64) -> (u64, u64) {
        let began = self.0.range((id, 0)..=(id, version)).next_back().map_or(0, |(_, &revision)| revision);
        let next = self.0.range((id, version + 1)..=(id, u64::MAX)).next();
        (began, next.map_or(u64::MAX, |(_, revision)| revision - 1))
    }

    fn span_of(&self, call: &Call) -> Option<(u64, u64)> {
        match &call.outcome {
            Outcome::Listed(page) => Some((page.revision, page.revision)),
            _ => versions(call).next().map(|(id, version)| self.span(id, version)),
        }
    }
}

/// The (id, version) of each allocation in the reply. A "not found" reply counts as version 0.
fn versions(call: &Call) -> impl Iterator<Item = (u64, u64)> {
    let asked = match &call.op {
        Op::Get(id) => Some(*id),
        Op::Cancel(request) => Some(request.id),
        Op::Release(request) => Some(request.id),
        Op::Create(_) | Op::List => None,
    };
    let missing = asked.filter(|_| matches!(&call.outcome, Outcome::Refused(reason) if reason == "NOT_FOUND"));
    call.seen().iter().map(|seen| (seen.id, seen.version)).chain(missing.map(|id| (id, 0)))
}

pub(super) fn check(history: &History, result: &mut CheckResult) {
    let events = history.watches.iter().flatten();
    let changes =
        events.filter_map(|event| event.allocation.as_ref().map(|seen| ((seen.id, seen.version), event.revision)));
    let revisions = Revisions(changes.collect());
    let (mut by_invocation, mut by_return) = (Vec::from_iter(&history.calls), Vec::from_iter(&history.calls));
    by_invocation.sort_by_key(|call| call.invoked);
    by_return.sort_by_key(|call| call.returned);

    let mut returned = by_return.into_iter().peekable();
    let (mut known_revision, mut known_versions) = (0, BTreeMap::<u64, u64>::new());
    for call in by_invocation {
        while let Some(earlier) = returned.next_if(|earlier| earlier.returned < call.invoked) {
            known_revision = known_revision.max(revisions.span_of(earlier).map_or(0, |(first, _)| first));
            for (id, version) in versions(earlier) {
                known_versions.entry(id).and_modify(|known| *known = version.max(*known)).or_insert(version);
            }
        }
        let Some((_, last)) = revisions.span_of(call) else { continue };
        result.count("replies checked for staleness", 1);
        let older = versions(call).find(|(id, version)| known_versions.get(id).is_some_and(|known| version < known));
        let (op, at) = (&call.op, call.invoked);
        if let Some((id, version)) = older {
            let known = known_versions[&id];
            result.add_violation(
                Violation::StaleRead,
                format!("{op:?} at {at:?} saw version {version} of {id}, after {known}"),
            );
        } else if last < known_revision {
            result.add_violation(
                Violation::StaleRead,
                format!("{op:?} at {at:?} saw revision {last}, after {known_revision}"),
            );
        }
    }
}
