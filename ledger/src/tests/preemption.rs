//! What `apply` lets happen to a preemptible job's window, and to a running reservation's GPUs.

use super::*;

fn start_preemptible(test: &mut TestLedger, share: Share) -> AllocationId {
    let (id, mut preemptible) =
        (test.ledger.header().next_id, submission(Kind::StreamedJob, gpus(share.gpus.len() as u32)));
    Arc::make_mut(&mut Arc::make_mut(&mut preemptible).request).options.preemptible = true;
    test.apply([Change::Submit { id, submission: preemptible, placement: None }]).unwrap();
    test.update(id, [book(placement(0, [share])), Action::Start]).unwrap();
    id
}

fn end(test: &TestLedger, id: AllocationId) -> Time {
    test.ledger.live(id).unwrap().placement().unwrap().window.end
}

#[test]
fn only_an_entry_of_format_1_may_name_no_victims_and_it_takes_the_newest() {
    let mut test = TestLedger::new();
    let sized = |core, memory_mib| Share { memory_mib, ..share("a", core, &[]) };
    let preemptibles =
        [(0, 5000), (1, 1000), (2, 1000)].map(|(core, mib)| start_preemptible(&mut test, sized(core, mib)));
    let id = test.submit(Kind::StreamedJob, gpus(0));
    let changes = vec![Change::Update { id, version: 1, action: book(placement(10, [sized(3, 4000)])) }];
    assert_refused!(test.apply(changes.clone()), ApplyError::UnnamedVictim { .. });
    test.ledger.apply_format_1(&Entry { time: test.now, changes }).unwrap();
    assert_eq!(preemptibles.map(|id| end(&test, id)), [at(10); 3]);
}

#[test]
fn only_a_preemptible_job_is_cut_and_only_with_its_notice() {
    let mut test = TestLedger::new();
    let (preemptible, other) = (start_preemptible(&mut test, share("a", 0, &[0])), test.run(share("b", 0, &[0])));
    test.now = at(5);
    for (id, end) in [(other, at(30)), (preemptible, at(5))] {
        assert_refused!(test.update(id, [Action::MoveEnd(end)]), ApplyError::IllegalTransition { .. });
    }
    test.update(preemptible, [Action::MoveEnd(at(30))]).unwrap();
}

#[test]
fn a_window_grows_back_only_over_free_devices_and_to_its_limit() {
    let mut test = TestLedger::new();
    let preemptible = start_preemptible(&mut test, share("a", 0, &[0]));
    assert_refused!(test.book(30, share("a", 1, &[0])), ApplyError::UnnamedVictim { victim, .. } if victim == preemptible);
    test.update(preemptible, [Action::MoveEnd(at(30))]).unwrap();
    let next = test.book(30, share("a", 1, &[0])).unwrap();
    assert_refused!(test.update(preemptible, [Action::MoveEnd(at(31))]), ApplyError::GpuAlreadyBooked { .. });
    test.update(next, [done()]).unwrap();
    assert_refused!(test.update(preemptible, [Action::MoveEnd(at(61))]), ApplyError::InvalidPlacement { .. });
    test.update(preemptible, [Action::MoveEnd(at(60))]).unwrap();
}

#[test]
fn a_reservation_swaps_only_for_a_gpu_that_nobody_has_in_its_window() {
    let mut test = TestLedger::new();
    let (reservation, job) = (test.submit(Kind::Reservation, gpus(1)), test.run(share("b", 0, &[0])));
    test.update(reservation, [book(placement(0, [share("a", 0, &[0])])), Action::Start]).unwrap();
    let swap = |node: &str, new| Action::SwapGpu { node: node.parse().unwrap(), old: uuid(node, 0), new };
    let next = test.book(59, share("a", 1, &[1])).unwrap();
    assert_refused!(test.update(reservation, [swap("a", uuid("a", 1))]), ApplyError::GpuAlreadyBooked { .. });
    assert_refused!(test.update(reservation, [swap("a", uuid("b", 1))]), ApplyError::DoesNotFit(_));
    assert_refused!(test.update(job, [swap("b", uuid("b", 1))]), ApplyError::IllegalTransition { .. });
    test.update(next, [done()]).unwrap();
    test.now = at(1);
    test.update(reservation, [swap("a", uuid("a", 1))]).unwrap();
    test.run(share("a", 1, &[0]));
    assert_refused!(test.book(1, share("a", 2, &[1])), ApplyError::GpuAlreadyBooked { .. });
}
