//! Even when the leader changes, no promise is broken, no cap is exceeded, and no job starts before its dependency
//! ends.

use std::collections::BTreeMap;

use berth_proto::v1::{self, State};

use super::result::{CheckResult, Violation};
use crate::faults::history::{CAP, CAPPED_ACCOUNT, History, has_ended};

pub(super) fn check(history: &History, result: &mut CheckResult) {
    for events in &history.watches {
        let mut live = BTreeMap::<u64, &v1::Allocation>::new();
        for changed in events.iter().filter_map(|event| event.allocation.as_ref()) {
            let before = if has_ended(changed) { live.remove(&changed.id) } else { live.insert(changed.id, changed) };
            if changed.state() == State::Booked {
                check_promise(before, changed, result);
            }
            if changed.state() == State::Running && before.is_none_or(|before| before.state() != State::Running) {
                check_start(&live, changed, result);
            }
        }
    }
}

fn check_promise(before: Option<&v1::Allocation>, booked: &v1::Allocation, result: &mut CheckResult) {
    let promise = |it: &v1::Allocation| it.start_by.map(|time| (time.seconds, time.nanos));
    let Some(promised) = promise(booked) else { return };
    let told = before.filter(|before| before.exceptions == booked.exceptions).and_then(promise);
    result.count("promises", 1);
    let starts_too_late = booked.start.is_some_and(|start| (start.seconds, start.nanos) > promised);
    let promise_moved_later = told.is_some_and(|told| told < promised);
    if starts_too_late || promise_moved_later {
        result.add_violation(
            Violation::BrokenPromise,
            format!("{} is booked later than it was told, with no cause", booked.id),
        );
    }
}

fn options(allocation: &v1::Allocation) -> Option<&v1::Terms> {
    allocation.request.as_ref()?.terms.as_ref()
}

fn check_start(live: &BTreeMap<u64, &v1::Allocation>, started: &v1::Allocation, result: &mut CheckResult) {
    for target in options(started).iter().flat_map(|options| &options.dependencies) {
        result.count("dependencies", 1);
        if live.contains_key(&target.id) {
            result.add_violation(
                Violation::UnmetDependency,
                format!("{} started before {} had ended", started.id, target.id),
            );
        }
    }
    let is_capped = |it: &v1::Allocation| options(it).is_some_and(|options| options.account == CAPPED_ACCOUNT);
    let running = live.values().filter(|it| it.state() == State::Running && is_capped(it));
    let gpus: usize = running.flat_map(|it| &it.nodes).map(|share| share.gpus.len()).sum();
    result.count("starts at the cap", usize::from(gpus == CAP && is_capped(started)));
    if gpus > CAP {
        result.add_violation(
            Violation::CapExceeded,
            format!("with {}, account {CAPPED_ACCOUNT} runs on {gpus} GPUs", started.id),
        );
    }
}
