//! Shows that the checker can fail: it passes a small valid history, and finds each violation that is edited into it.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_ledger::Time;
use berth_proto::convert::timestamp;
use berth_proto::v1::{self, State};

use super::check_history;
use super::result::Violation::{self, *};
use crate::faults::history::{CAP, CAPPED_ACCOUNT, Call, History, Launch, Op, Outcome, STATUS_VARIABLE};

/// Allocation `id` has the key `k{id}`, and GPU 0 and core 0 from `10 * id` for 10 ms.
fn allocation(id: u64, version: u64, state: State) -> v1::Allocation {
    let gpus = vec![v1::HeldGpu { uuid: "GPU-0".into(), ..Default::default() }];
    v1::Allocation {
        id,
        version,
        key: format!("k{id}"),
        state: state.into(),
        start: Some(timestamp(Time::from_millis(10 * id as i64))),
        end: Some(timestamp(Time::from_millis(10 * id as i64 + 10))),
        exit_code: (state == State::Failed).then_some(3),
        nodes: vec![v1::Share { name: "n1".into(), tasks: 1, cores: vec![0], gpus, ..Default::default() }],
        ..Default::default()
    }
}

fn create(key: &str, status: Option<u32>) -> Op {
    let work = |status: u32| v1::Work {
        environment: [(STATUS_VARIABLE.to_owned(), status.to_string())].into(),
        ..Default::default()
    };
    Op::Create(Box::new(v1::CreateRequest { key: key.into(), work: status.map(work), ..Default::default() }))
}

fn done(id: u64, version: u64, state: State) -> Outcome {
    Outcome::Done(Box::new(allocation(id, version, state)))
}

fn page(revision: u64, allocations: Vec<v1::Allocation>) -> v1::ListResponse {
    v1::ListResponse { revision, allocations, ..Default::default() }
}

struct Example {
    history: History,
    ledger: v1::ListResponse,
}

impl Example {
    /// Job 1 runs and exits 3. Reservation 2 follows it back to back, and is cancelled while it runs.
    fn valid() -> Self {
        use State::{Booked, Cancelled, Failed, Running};
        let changes = [(1, 1, Running), (2, 1, Booked), (1, 2, Failed), (2, 2, Running), (2, 3, Cancelled)];
        let event = |(revision, (id, version, state))| v1::WatchEvent {
            revision,
            allocation: Some(allocation(id, version, state)),
        };
        let history = History {
            watches: vec![(1..).zip(changes).map(event).collect()],
            launches: vec![Launch { key: "k1".into(), rank: 0 }],
            ..Default::default()
        };
        Self { history, ledger: page(5, vec![allocation(1, 2, Failed), allocation(2, 3, Cancelled)]) }
            .then(create("k1", Some(3)), done(1, 1, Running))
            .then(create("k2", None), Outcome::Unknown)
            .then(create("k2", None), done(2, 1, Booked))
            .then(Op::List, Outcome::Listed(page(2, vec![allocation(1, 1, Running), allocation(2, 1, Booked)])))
            .then(Op::Cancel(v1::CancelRequest { id: 2, ..Default::default() }), done(2, 3, Cancelled))
    }

    /// Adds a call after all the others have returned.
    fn then(mut self, op: Op, outcome: Outcome) -> Self {
        let invoked = Duration::from_secs(2 * self.history.calls.len() as u64);
        self.history.calls.push(Call { op, invoked, returned: invoked + Duration::from_secs(1), outcome });
        self
    }

    fn with(mut self, change: impl FnOnce(&mut History, &mut Vec<v1::Allocation>)) -> Self {
        change(&mut self.history, &mut self.ledger.allocations);
        self
    }

    #[track_caller]
    fn shows(self, expected: &[Violation]) {
        let result = check_history(&self.history, &self.ledger);
        let found: BTreeSet<_> = result.violations.iter().map(|(violation, _)| violation).collect();
        assert_eq!(found, expected.iter().collect(), "{result}");
    }
}

fn start_a_millisecond_early(allocation: &mut v1::Allocation) {
    allocation.start.as_mut().unwrap().nanos -= 1_000_000;
}

#[test]
fn a_valid_history_has_no_violation() {
    Example::valid().shows(&[]);
}

#[test]
fn one_millisecond_on_one_gpu_or_one_core_is_an_overlap() {
    let early_on = |core, gpu: &str| {
        Example::valid().with(|_, ledger| {
            start_a_millisecond_early(&mut ledger[1]);
            (ledger[1].nodes[0].cores[0], ledger[1].nodes[0].gpus[0].uuid) = (core, gpu.into());
        })
    };
    early_on(1, "GPU-0").shows(&[Overlap]);
    early_on(0, "GPU-1").shows(&[Overlap]);
    early_on(1, "GPU-1").shows(&[]);
}

#[test]
fn an_overlap_that_only_a_list_saw_is_found() {
    let listed = |change: fn(&mut v1::Allocation)| {
        Example::valid().with(|history, _| {
            history.watches.clear();
            let Outcome::Listed(page) = &mut history.calls[3].outcome else { unreachable!() };
            change(&mut page.allocations[1]);
        })
    };
    listed(start_a_millisecond_early).shows(&[Overlap]);
    listed(|second| second.set_state(State::Running)).shows(&[Overlap]);
}

#[test]
fn a_gang_may_hand_over_one_node_before_its_end_but_not_all() {
    let gang_overlapped_on = |nodes: usize| {
        Example::valid().with(|_, ledger| {
            ledger[0].nodes.push(v1::Share { name: "n2".into(), cores: vec![0], ..Default::default() });
            ledger[1].nodes = ledger[0].nodes[..nodes].to_vec();
            start_a_millisecond_early(&mut ledger[1]);
        })
    };
    gang_overlapped_on(1).shows(&[]);
    gang_overlapped_on(2).shows(&[Overlap]);
}

#[test]
fn a_start_beside_a_running_holder_is_an_overlap() {
    let started_first = |history: &mut History, _: &mut _| {
        let [ended, started] = history.watches[0].get_disjoint_mut([2, 3]).unwrap();
        std::mem::swap(&mut ended.allocation, &mut started.allocation);
    };
    Example::valid().with(started_first).shows(&[Overlap]);
}

#[test]
fn an_acknowledged_write_that_is_gone_is_lost() {
    Example::valid().with(|_, ledger| drop(ledger.pop())).shows(&[LostWrite]);
    Example::valid().with(|_, ledger| ledger[1].version = 2).shows(&[LostWrite]);
    Example::valid().with(|_, ledger| ledger[1].set_state(State::Completed)).shows(&[LostWrite]);
    Example::valid().with(|history, _| history.calls[4].outcome = done(2, 2, State::Running)).shows(&[LostWrite]);
    Example::valid().then(create("k2", None), Outcome::Refused("WINDOW_TAKEN".into())).shows(&[LostWrite]);
}

#[test]
fn two_allocations_of_one_key_are_a_doubled_write() {
    let twin = v1::Allocation { key: "k2".into(), ..allocation(3, 1, State::Completed) };
    Example::valid().with(|_, ledger| ledger.push(twin)).shows(&[DoubledWrite]);
}

#[test]
fn an_unknown_write_may_take_effect_or_not_and_a_refused_one_may_not() {
    let took_effect = |example: Example| example.with(|_, ledger| ledger.push(allocation(3, 1, State::Completed)));
    Example::valid().then(create("k3", None), Outcome::Unknown).shows(&[]);
    took_effect(Example::valid().then(create("k3", None), Outcome::Unknown)).shows(&[]);
    took_effect(Example::valid().then(create("k3", None), Outcome::Refused("WINDOW_TAKEN".into())))
        .shows(&[PhantomWrite]);
    took_effect(Example::valid()).shows(&[PhantomWrite]);
    Example::valid().with(|history, _| drop(history.calls.pop())).shows(&[PhantomWrite]);
}

#[test]
fn a_reply_older_than_an_earlier_one_is_stale() {
    Example::valid().then(Op::Get(2), done(2, 2, State::Running)).shows(&[StaleRead]);
    Example::valid().then(Op::Get(2), Outcome::Refused("NOT_FOUND".into())).shows(&[StaleRead]);
    // Nobody had seen job 1 end, but it did so before the cancel of 2.
    Example::valid().then(Op::Get(1), done(1, 1, State::Running)).shows(&[StaleRead]);
    Example::valid().then(Op::List, Outcome::Listed(page(0, Vec::new()))).shows(&[StaleRead]);
}

#[test]
fn a_read_during_a_write_may_miss_it() {
    let read = Example::valid().then(Op::Get(2), done(2, 2, State::Running));
    read.with(|history, _| history.calls[5].invoked = history.calls[4].invoked).shows(&[]);
}

#[test]
fn a_watch_must_have_each_change_once() {
    Example::valid().with(|history, _| drop(history.watches[0].remove(3))).shows(&[WatchGap]);
    Example::valid().with(|history, _| history.watches[0][3].allocation = None).shows(&[WatchGap]);
    Example::valid().with(|history, _| drop(history.watches[0].pop())).shows(&[WatchGap, Contradiction]);
    Example::valid().with(|history, _| history.watches[0].extend_from_within(4..)).shows(&[WatchRepeat]);
}

#[test]
fn a_list_must_show_what_the_watch_adds_up_to() {
    let without_the_booking = Outcome::Listed(page(2, vec![allocation(1, 1, State::Running)]));
    Example::valid().with(|history, _| history.calls[3].outcome = without_the_booking).shows(&[Contradiction]);
}

#[test]
fn a_job_runs_once_and_ends_with_its_own_status() {
    Example::valid().with(|history, _| history.launches.extend_from_within(..)).shows(&[RanTwice]);
    Example::valid().with(|history, _| history.launches.clear()).shows(&[WrongEnding]);
    Example::valid().with(|_, ledger| ledger[0].exit_code = Some(4)).shows(&[WrongEnding]);
    Example::valid().with(|_, ledger| ledger[0].set_state(State::NodeFail)).shows(&[WrongEnding]);
}

#[test]
fn a_later_promise_a_passed_cap_and_an_early_dependent_are_found() {
    let finds = |violation, allocations: Vec<v1::Allocation>| {
        let event = |(revision, allocation)| v1::WatchEvent { revision, allocation: Some(allocation) };
        let history = History { watches: vec![(1..).zip(allocations).map(event).collect()], ..Default::default() };
        check_history(&history, &page(0, Vec::new())).has(violation)
    };
    let promised = |version, by, exceptions| v1::Allocation {
        start_by: Some(timestamp(Time::from_millis(by))),
        exceptions: vec![v1::PromiseException::default(); exceptions],
        ..allocation(1, version, State::Booked)
    };
    assert!(finds(BrokenPromise, vec![promised(1, 10, 0), promised(2, 11, 0)]));
    assert!(finds(BrokenPromise, vec![promised(1, 9, 0)]));
    assert!(!finds(BrokenPromise, vec![promised(1, 10, 0), promised(2, 11, 1)]));

    let running = |id, terms: &v1::Terms| v1::Allocation {
        request: Some(v1::Request { terms: Some(terms.clone()), ..Default::default() }),
        ..allocation(id, 1, State::Running)
    };
    let capped = v1::Terms { account: CAPPED_ACCOUNT.into(), ..Default::default() };
    let at_once = |count: usize| (1..=count as u64).map(|id| running(id, &capped)).collect();
    assert!(finds(CapExceeded, at_once(CAP + 1)) && !finds(CapExceeded, at_once(CAP)));

    let dependencies = vec![v1::Dependency { id: 1, ..Default::default() }];
    let after = |state| {
        vec![
            allocation(1, 1, state),
            running(2, &v1::Terms { dependencies: dependencies.clone(), ..Default::default() }),
        ]
    };
    assert!(finds(UnmetDependency, after(State::Releasing)) && !finds(UnmetDependency, after(State::Failed)));
}
