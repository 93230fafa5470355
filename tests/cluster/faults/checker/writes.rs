//! What was acknowledged is in the ledger once, and nothing is there that was not asked for.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::v1::{self, State};

use super::result::{CheckResult, Violation};
use crate::faults::history::{Call, History, Op, Outcome, has_ended};

pub(super) fn check(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    let last: BTreeMap<_, _> = ledger.allocations.iter().map(|allocation| (allocation.id, allocation)).collect();
    for seen in history.calls.iter().flat_map(Call::seen).chain(&history.start.allocations) {
        let still_holds = |last: &&v1::Allocation| {
            let kept_its_ending = !has_ended(seen) || last.state == seen.state;
            last.key == seen.key && last.version >= seen.version && kept_its_ending
        };
        if !last.get(&seen.id).is_some_and(still_holds) {
            let (id, key, state, version) = (seen.id, &seen.key, seen.state(), seen.version);
            result.add_violation(
                Violation::LostWrite,
                format!("{id} ({key}) was {state:?} at version {version}, which is gone"),
            );
        }
    }
    check_keys(history, ledger, result);
    check_endings(history, ledger, result);
}

fn check_keys(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    let mut ids = BTreeMap::<&str, BTreeSet<u64>>::new();
    for allocation in history.calls.iter().flat_map(Call::seen).chain(&ledger.allocations) {
        ids.entry(&allocation.key).or_default().insert(allocation.id);
    }
    let mut tries = BTreeMap::<&str, Vec<&Call>>::new();
    for (request, call) in history.creates() {
        tries.entry(&request.key).or_default().push(call);
    }
    let is_refused = |call: &&Call| matches!(call.outcome, Outcome::Refused(_));
    let inherited: BTreeSet<_> = history.start.allocations.iter().map(|allocation| allocation.key.as_str()).collect();
    for (key, ids) in &ids {
        if ids.len() > 1 {
            result.add_violation(Violation::DoubledWrite, format!("the key {key} made the allocations {ids:?}"));
        }
        if !inherited.contains(key) && tries.get(key).is_none_or(|tries| tries.iter().all(is_refused)) {
            result.add_violation(
                Violation::PhantomWrite,
                format!("{ids:?} has the key {key}, which was refused or never sent"),
            );
        }
    }
    for (key, tries) in &tries {
        let done = tries.iter().filter(|call| !call.seen().is_empty()).map(|call| call.returned).min();
        if done.is_some_and(|done| tries.iter().any(|call| is_refused(call) && done < call.invoked)) {
            result.add_violation(
                Violation::LostWrite,
                format!("a retry of {key} was refused after it had been acknowledged"),
            );
        }
    }
    result.count("keys", tries.len());
    result.count("keys retried", tries.values().filter(|tries| tries.len() > 1).count());
    let never_answered = |tries: &&Vec<&Call>| tries.iter().all(|call| matches!(call.outcome, Outcome::Unknown));
    result.count("keys left unknown", tries.values().filter(never_answered).count());
}

fn check_endings(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    let inherited =
        history.start.allocations.iter().filter(|start| has_ended(start) || start.state() == State::Releasing);
    let mut may_be_cancelled: BTreeSet<_> = inherited.map(|allocation| allocation.id).collect();
    for call in &history.calls {
        if let (Op::Cancel(request), Outcome::Done(_) | Outcome::Unknown) = (&call.op, &call.outcome) {
            may_be_cancelled.insert(request.id);
        }
        if let (Op::Cancel(_) | Op::Release(_), Outcome::Done(reply)) = (&call.op, &call.outcome)
            && !has_ended(reply)
            && reply.state() != State::Releasing
        {
            result.add_violation(
                Violation::LostWrite,
                format!("{:?} was acknowledged, and left it {:?}", call.op, reply.state()),
            );
        }
    }
    for allocation in &ledger.allocations {
        if allocation.state() == State::Cancelled && !may_be_cancelled.contains(&allocation.id) {
            result.add_violation(
                Violation::PhantomWrite,
                format!("{} is cancelled, and nobody cancelled it: {}", allocation.id, allocation.reason),
            );
        }
    }
}
