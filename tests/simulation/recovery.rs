//! Restores that the seeds seldom or never bring about, played between two schedulers.

use berth_controller::sessions::core::{Assignments, parse_attempts};
use berth_controller::state::MemoryTables;
use berth_ledger::{
    Allocation, AllocationId, JobOptions, Kind, Ledger, LedgerHeader, NodeRange, NodeSpec, RequestSpec, Resources,
    Span, Start, State, StoredLedger, Time, TimeLimit,
};
use berth_planner::{
    AttemptReport, ClockSample, Inventory, LivenessTimeouts, Scheduler, SubmissionDraft, WriteContext,
};
use berth_proto::v1;

use crate::node::Node;
use crate::time::FIRST_UTC;

fn second(count: u64) -> Time {
    Time::from_millis(FIRST_UTC) + Span::from_secs(count)
}

fn lead(ledger: Ledger, now: Time) -> Scheduler {
    Scheduler::take_over(ledger, ClockSample::exact(now), LivenessTimeouts::default(), 0)
}

fn cluster(nodes: usize) -> (Scheduler, Vec<NodeSpec>) {
    let mut rng = fastrand::Rng::with_seed(0);
    let specs = Vec::from_iter((0..nodes).map(|number| Node::new(number, &mut rng).spec));
    let mut scheduler = lead(Ledger::default(), second(0));
    specs.iter().for_each(|spec| scheduler.connect(Inventory::of(spec.clone()), Vec::new()).unwrap());
    (scheduler, specs)
}

fn write(key: &str) -> WriteContext {
    WriteContext { user: "ada".parse().unwrap(), is_operator: true, key: key.parse().unwrap(), digest: 0 }
}

fn create(scheduler: &mut Scheduler, kind: Kind, name: &str, spec: RequestSpec) -> AllocationId {
    let draft = SubmissionDraft::new(kind, name.parse().unwrap(), spec);
    scheduler.submit(&write(name), draft).unwrap().allocation.unwrap()
}

fn submit(scheduler: &mut Scheduler, spec: RequestSpec) -> AllocationId {
    create(scheduler, Kind::StreamedJob, "job", spec)
}

fn back_up(ledger: &Ledger) -> Ledger {
    let header = LedgerHeader { restored: true, ..ledger.header().clone() };
    let nodes = ledger.fleet().nodes().map(|node| berth_ledger::Node::clone(node)).collect();
    let mut backup = Ledger::restore(StoredLedger { header, nodes, ..StoredLedger::default() }).unwrap();
    for allocation in ledger.allocations_from(AllocationId(0)) {
        backup.restore_allocation(Allocation::clone(allocation)).unwrap();
    }
    backup
}

/// The node's report of the one attempt that the lost ledger has ordered there.
fn report(lost: &Scheduler, node: &NodeSpec) -> Vec<AttemptReport> {
    let assignments = Assignments::for_node(lost.ledger(), &MemoryTables::new(), &node.name, &v1::Report::default());
    let order = assignments.unwrap().orders(lost.ledger().header().epoch, 1, lost.now()).assignments.remove(0);
    let v1::Assignment { id, share, end_ms, record, .. } = order;
    let attempts = vec![v1::AttemptReport { id, share, end_ms, record, ..Default::default() }];
    parse_attempts(&v1::Report { attempts, ..Default::default() }).unwrap()
}

/// The job is so wide that each node stores only its own share.
#[test]
fn a_forgotten_wide_job_is_put_together_from_all_of_its_nodes() {
    let (mut lost, specs) = cluster(200);
    let backup = back_up(lost.ledger());
    let resources = Resources { nodes: Some(NodeRange { min: 200, max: 200 }), ..Resources::default() };
    let id = submit(&mut lost, RequestSpec { resources, ..RequestSpec::default() });

    let mut restored = lead(backup, second(0));
    for spec in specs {
        assert!(restored.ledger().allocation(id).is_none());
        let epoch = restored.ledger().header().epoch;
        restored.connect(Inventory::of(spec.clone()), report(&lost, &spec)).unwrap();
        restored.report_results(&spec.name, Some(epoch), Vec::new());
        restored.tick();
    }
    let recovered = restored.ledger().allocation(id).unwrap();
    assert_eq!(
        (recovered.state(), recovered.placement()),
        (State::Running, lost.ledger().allocation(id).unwrap().placement())
    );
    assert!(restored.ledger().fleet().nodes().all(|node| node.condition.strays == Default::default()));
}

/// The job lasts 2 s, and starts at 1 s, after the backup. Returns what is left of it at 8 s, before its node reports.
fn restore_after_its_end(start: Start, options: JobOptions) -> Option<State> {
    let (mut lost, specs) = cluster(1);
    let id = submit(
        &mut lost,
        RequestSpec { start, options, limit: TimeLimit::Exactly(Span::from_secs(2)), ..RequestSpec::default() },
    );
    let backup = back_up(lost.ledger());
    lost.advance(ClockSample::exact(second(1)));
    lost.tick();

    let mut restored = lead(backup, second(1));
    let committed = restored.ledger().allocation(id).unwrap().clone();
    restored.advance(ClockSample::exact(second(8)));
    restored.tick();
    let unreported = restored.ledger().allocation(id).map(|job| job.state());

    let epoch = restored.ledger().header().epoch;
    restored.connect(Inventory::of(specs[0].clone()), report(&lost, &specs[0])).unwrap();
    restored.report_results(&specs[0].name, Some(epoch), vec![committed]);
    restored.tick();
    assert_eq!(restored.ledger().allocation(id).map(|job| (job.state(), job.attempt)), Some((State::Running, 1)));
    unreported
}

#[test]
fn a_fixed_window_that_has_passed_since_the_backup_is_not_failed_before_its_node_reports() {
    assert_eq!(restore_after_its_end(Start::At(second(1)), JobOptions::default()), Some(State::Booked));
}

#[test]
fn a_run_is_recovered_though_its_report_was_looked_up_before_the_ledger_ended_the_job() {
    let options = JobOptions { deadline: Some(second(5)), ..JobOptions::default() };
    assert_eq!(restore_after_its_end(Start::NotBefore(second(1)), options), None);
}

#[test]
fn a_job_that_is_queued_inside_a_reservation_ends_when_a_node_says_that_the_reservation_has() {
    let (mut lost, specs) = cluster(1);
    let for_minutes = |minutes: u64, within| RequestSpec {
        limit: TimeLimit::Exactly(Span::from_secs(minutes * 60)),
        options: JobOptions { within, ..JobOptions::default() },
        ..RequestSpec::default()
    };
    let spec = RequestSpec { start: Start::At(second(1)), ..for_minutes(60, None) };
    let reservation = create(&mut lost, Kind::Reservation, "reservation", spec);
    let backup = back_up(lost.ledger());
    lost.advance(ClockSample::exact(second(1)));
    lost.tick();
    lost.release(&write("release"), reservation).unwrap();
    let mut reports = report(&lost, &specs[0]);
    reports[0].released = true;

    let mut restored = lead(backup, second(1));
    let [_, queued] = ["booked", "queued"]
        .map(|name| create(&mut restored, Kind::StreamedJob, name, for_minutes(40, Some(reservation))));
    restored.tick();
    assert_eq!(restored.ledger().allocation(queued).unwrap().state(), State::Queued);

    let epoch = restored.ledger().header().epoch;
    restored.connect(Inventory::of(specs[0].clone()), reports).unwrap();
    restored.report_results(&specs[0].name, Some(epoch), Vec::new());
    for now in 2..5 {
        restored.advance(ClockSample::exact(second(now)));
        restored.tick();
    }
    assert_eq!(Vec::from_iter(restored.ledger().allocations_from(AllocationId(0)).map(|live| live.id)), []);
}
