//! The legal order of states, versions, keys and time.

use super::*;

#[test]
fn each_state_allows_only_its_own_actions() {
    let booking = || book(placement(0, [share("a", 0, &[])]));
    let path = [booking(), Action::Start, done()];
    let step = || Action::AddStep { tasks: vec![("a".parse().unwrap(), 1)], shares: Vec::new(), work_bytes: 0 };
    let actions = [booking(), Action::Start, done(), release("a"), Action::Requeue, step(), Action::Unhold];
    let allowed = [vec![0, 2], vec![1, 2], vec![2, 5], vec![3]];
    for (depth, allowed) in allowed.into_iter().enumerate() {
        for (position, action) in actions.iter().enumerate() {
            let mut test = TestLedger::new();
            let id = test.submit(Kind::StreamedJob, gpus(0));
            test.update(id, path[..depth].to_vec()).unwrap();
            match test.update(id, [action.clone()]) {
                Ok(_) => assert!(allowed.contains(&position), "{action:?} after {depth} steps"),
                Err(ApplyError::IllegalTransition { .. }) => {
                    assert!(!allowed.contains(&position), "{action:?} after {depth} steps")
                }
                Err(other) => panic!("{other}"),
            }
        }
    }
}

#[test]
fn an_ended_allocation_is_handed_over_and_leaves_the_ledger() {
    let mut test = TestLedger::new();
    let id = test.run(share("a", 0, &[0]));
    test.now = at(10);
    let applied = test.update(id, [done(), release("a")]).unwrap();
    let ended = &applied.allocations[0].after;
    assert_eq!(ended.state(), State::Ended(EndState::Completed));
    assert_eq!(ended.visible_window(), Some(Window { start: at(0), end: at(10) }));
    assert_eq!(test.update(id, [done()]).unwrap_err(), ApplyError::UnknownAllocation(id));
    test.book(10, share("a", 0, &[0])).unwrap();
}

#[test]
fn a_job_that_ran_is_not_tried_again_unasked() {
    for ran in [true, false] {
        let mut test = TestLedger::new();
        let id = test.run(share("a", 0, &[0]));
        let release =
            Action::Release { node: "a".parse().unwrap(), ran, exit: None, usage: Usage::default(), held_until: None };
        let failed = Action::Stop(Outcome::new(EndState::NodeFail, ""));
        assert_eq!(
            test.update(id, [failed, release, Action::Requeue, Action::WaivePromise(ExceptionCause::LostHardware)])
                .is_err(),
            ran
        );
    }
}

#[test]
fn a_change_planned_against_an_older_version_is_refused() {
    let mut test = TestLedger::new();
    let id = test.book(0, share("a", 0, &[0])).unwrap();
    let stale = test.apply([Change::Update { id, version: 1, action: Action::Start }]);
    assert_eq!(stale.unwrap_err(), ApplyError::StaleVersion { id, planned: 1, actual: 2 });
}

#[test]
fn an_id_is_given_once() {
    let mut test = TestLedger::new();
    let id = test.submit(Kind::StreamedJob, gpus(0));
    test.update(id, [done()]).unwrap();
    assert_refused!(
        test.apply([Change::Submit { id, submission: submission(Kind::StreamedJob, gpus(0)), placement: None }]),
        ApplyError::WrongId { .. }
    );
    assert_refused!(test.apply([Change::BeginEpoch { epoch: Epoch(1), next_id: id }]), ApplyError::StaleEpoch);
}

#[test]
fn keys_can_be_pruned_a_few_at_a_time() {
    let mut test = TestLedger::new();
    for minute in 0..20 {
        let (key, user) = (KeyDigest([minute as u8; 16]), ["ana", "bo"][minute as usize % 2].parse().unwrap());
        test.now = at(minute);
        let used = IdempotencyRecord { key, digest: 0, allocation: None, step: 0, step_tasks: Vec::new() };
        let refused = Change::RecordRefusedKey { user, digest: key, keep: 99 };
        test.apply([if minute < 10 { Change::RecordKey(used) } else { refused }]).unwrap();
    }
    let steps = [(); 5].map(|()| {
        let keys_before = test.ledger.keys_prunable_before(at(19), 3);
        test.apply([Change::Prune { keys_before, history_before: at(0) }]).unwrap();
        keys_before.since(at(0)).millis()
    });
    assert_eq!(steps, [180_001, 420_001, 780_001, 1_020_001, 1_140_000]);
}

#[test]
fn a_key_is_used_once_by_each_user_until_an_entry_forgets_it() {
    let remember = |user: &str| {
        let key = KeyDigest::of(&user.parse().unwrap(), &"k".parse().unwrap());
        [Change::RecordKey(IdempotencyRecord { key, digest: 0, allocation: None, step: 0, step_tasks: Vec::new() })]
    };
    let forget = |minute| [Change::Prune { keys_before: at(minute), history_before: at(0) }];
    let mut test = TestLedger::new();
    test.now = at(5);
    test.apply(remember("ana")).unwrap();
    test.apply(remember("bo")).unwrap();
    test.apply(forget(5)).unwrap();
    assert_refused!(test.apply(remember("ana")), ApplyError::KeyAlreadyUsed);
    test.apply(forget(6)).unwrap();
    test.apply(remember("bo")).unwrap();
    test.apply(remember("ana")).unwrap();
}

#[test]
fn ledger_time_never_runs_backwards() {
    let mut test = TestLedger::new();
    test.now = at(5);
    test.apply([]).unwrap();
    test.now = at(4);
    assert_refused!(test.apply([]), ApplyError::TimeRunsBackwards { .. });
}

#[test]
fn no_two_exclusive_steps_have_one_thread_or_gpu() {
    let mut test = TestLedger::new();
    let id = test.run(share("a", 0, &[0, 1]));
    let mut add = |places: &[u32], gpu, exclusive| {
        let threads = places.iter().map(|&place| Thread::new(0, place)).collect();
        let shares = vec![StepShare { threads, gpus: BitSet::from_iter([gpu]), gpus_per_task: 0, exclusive }];
        test.update(id, [Action::AddStep { tasks: vec![("a".parse().unwrap(), 1)], shares, work_bytes: 0 }]).map(drop)
    };
    add(&[0], 0, true).unwrap();
    for (places, gpu) in [(&[0][..], 1), (&[1], 0), (&[], 1)] {
        assert_eq!(add(places, gpu, true), Err(ApplyError::StepDevicesBusy(id)));
        add(places, gpu, false).unwrap();
    }
    assert_eq!(add(&[1], 2, true), Err(ApplyError::InvalidPlacement { id, cause: InvalidPlacement::InconsistentRun }));
    add(&[1], 1, true).unwrap();
}

#[test]
fn a_hold_on_a_job_that_is_stopping_lasts_only_if_it_is_to_run_again() {
    let mut test = TestLedger::new();
    let id = test.run(share("a", 0, &[0]));
    let again = Action::Stop(Outcome { requeue: true, ..Outcome::new(EndState::Cancelled, "") });
    let held = test.update(id, [again, Action::Hold(JobHold::new(""))]).unwrap();
    assert!(held.allocations[0].after.held.is_some());
    assert_eq!(test.update(id, [done()]).unwrap().allocations[0].after.held, None);
    assert!(test.update(id, [Action::Hold(JobHold::new(""))]).is_err());
}
