//! What `apply` lets happen to a preemptible job's window, and to a running reservation's GPUs.

use super::*;

fn start_filler(books: &mut Books, share: Share) -> AllocationId {
    let (id, mut filler) =
        (books.ledger.header().next_id, submission(Kind::StreamedJob, gpus(share.gpus.len() as u32)));
    Arc::make_mut(&mut Arc::make_mut(&mut filler).request).options.preemptible = true;
    books.apply([Change::Submit { id, submission: filler }]).unwrap();
    books.update(id, [book(placement(0, [share])), Action::Start]).unwrap();
    id
}

fn end(books: &Books, id: AllocationId) -> Time {
    books.ledger.live(id).unwrap().placement().unwrap().window.end
}

#[test]
fn an_entry_that_names_no_victims_takes_the_newest_as_format_1_did() {
    let mut books = Books::new();
    let sized = |core, memory_mib| Share { memory_mib, ..share("a", core, &[]) };
    let fillers = [(0, 5000), (1, 1000), (2, 1000)].map(|(core, mib)| start_filler(&mut books, sized(core, mib)));
    books.book(10, sized(3, 4000)).unwrap();
    assert_eq!(fillers.map(|id| end(&books, id)), [at(10); 3]);
}

#[test]
fn only_a_preemptible_job_is_cut_and_only_with_its_notice() {
    let mut books = Books::new();
    let (filler, other) = (start_filler(&mut books, share("a", 0, &[0])), books.run(share("b", 0, &[0])));
    books.now = at(5);
    for (id, end) in [(other, at(30)), (filler, at(5))] {
        assert_refused!(books.update(id, [Action::MoveEnd(end)]), ApplyError::IllegalTransition { .. });
    }
    books.update(filler, [Action::MoveEnd(at(30))]).unwrap();
}

#[test]
fn a_window_grows_back_only_over_free_devices_and_to_its_limit() {
    let mut books = Books::new();
    let filler = start_filler(&mut books, share("a", 0, &[0]));
    let next = books.book(30, share("a", 1, &[0])).unwrap();
    assert_refused!(books.update(filler, [Action::MoveEnd(at(31))]), ApplyError::GpuAlreadyBooked { .. });
    books.update(next, [done()]).unwrap();
    assert_refused!(books.update(filler, [Action::MoveEnd(at(61))]), ApplyError::InvalidPlacement { .. });
    books.update(filler, [Action::MoveEnd(at(60))]).unwrap();
}

#[test]
fn a_reservation_swaps_only_for_a_gpu_that_nobody_has_in_its_window() {
    let mut books = Books::new();
    let (reservation, job) = (books.submit(Kind::Reservation, gpus(1)), books.run(share("b", 0, &[0])));
    books.update(reservation, [book(placement(0, [share("a", 0, &[0])])), Action::Start]).unwrap();
    let swap = |node: &str, new| Action::SwapGpu { node: node.parse().unwrap(), old: uuid(node, 0), new };
    let next = books.book(59, share("a", 1, &[1])).unwrap();
    assert_refused!(books.update(reservation, [swap("a", uuid("a", 1))]), ApplyError::GpuAlreadyBooked { .. });
    assert_refused!(books.update(reservation, [swap("a", uuid("b", 1))]), ApplyError::DoesNotFit(_));
    assert_refused!(books.update(job, [swap("b", uuid("b", 1))]), ApplyError::IllegalTransition { .. });
    books.update(next, [done()]).unwrap();
    books.now = at(1);
    books.update(reservation, [swap("a", uuid("a", 1))]).unwrap();
    books.run(share("a", 1, &[0]));
    assert_refused!(books.book(1, share("a", 2, &[1])), ApplyError::GpuAlreadyBooked { .. });
}
