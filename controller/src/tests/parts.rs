//! Large parts of allocations are written once, read back whole, and deleted in the end.

use std::sync::Arc;

use berth_ledger::*;
use prost::Message;

use super::proposals;
use super::records::Replica;
use crate::schema::store;
use crate::state::{State, Tables};

const ARRAY: AllocationId = AllocationId(1);

fn upgrade(replica: &mut Replica) {
    assert!(replica.apply(&replica.state.upgrade_proposal().unwrap()).is_none());
}

/// An array with large parts of each kind. The names that it excludes have no digits, and so make no ranges.
fn large_array(tasks: u32) -> Change {
    let name = |number: u32| {
        String::from_iter([number / 676, number / 26, number].map(|it| char::from(b'a' + (it % 26) as u8)))
    };
    let excluded_nodes = (0..5000).map(|number| name(number).parse().unwrap()).collect();
    let after = |id: u64| Dependency::AfterAny(DependencyTarget { id: AllocationId(id + (1 << 40)), index: None });
    let options = JobOptions {
        array: Some(Array { indices: IndexSet::from_runs([(0, tasks - 1)]), throttle: None }),
        dependencies: Dependencies { items: (0..200).map(after).collect(), any: false },
        comment: "c".repeat(1000),
        ..JobOptions::default()
    };
    let resources = Arc::new(Resources { excluded_nodes, ..Resources::default() });
    let submission = Submission {
        kind: Kind::BatchJob(
            LogPaths { directory: "/d".repeat(2000), stdout: "out".into(), stderr: None, append: true }.into(),
        ),
        user: "ana".parse().unwrap(),
        name: "sweep".parse().unwrap(),
        key: "key".parse().unwrap(),
        request: Arc::new(Request { resources, limit: Span::from_secs(60), start: Start::Earliest, options }),
        by_operator: false,
        work_bytes: 0,
    };
    Change::Submit { id: ARRAY, submission: submission.into(), placement: None }
}

impl Replica {
    fn act(&mut self, id: AllocationId, action: Action) {
        let version = self.state.ledger.live(id).unwrap().version;
        self.change(1, Change::Update { id, version, action });
    }

    fn split(&mut self, index: u32) -> AllocationId {
        let id = self.state.ledger.header().next_id;
        self.change(1, Change::SplitArrayTask { array: ARRAY, index, id });
        id
    }

    /// Returns the bytes that it wrote.
    fn end_task(&mut self, index: u32, end_state: EndState) -> usize {
        let (before, id) = (self.bytes_written, self.split(index));
        self.act(id, Action::Stop(Outcome::new(end_state, "")));
        self.bytes_written - before
    }

    fn rows_in(&self, table: u8) -> usize {
        self.tables.keys().filter(|key| key[0] == table).count()
    }

    #[track_caller]
    fn reload(&mut self) {
        let loaded = State::load(&self.tables).unwrap();
        assert!(loaded.ledger.allocations_from(ARRAY).eq(self.state.ledger.allocations_from(ARRAY)));
        self.state = loaded;
    }
}

#[test]
fn a_task_writes_little_whatever_its_request_and_however_the_others_ended() {
    let mut replica = Replica::default();
    upgrade(&mut replica);
    replica.change(1, large_array(1100));
    let end_state = |index| [EndState::Completed, EndState::Failed][index as usize % 2];
    let most = (0..1099).map(|index| replica.end_task(index, end_state(index))).max().unwrap();
    assert!(most < 2000, "{most}");

    let last = replica.split(1099);
    replica.reload();
    let [array, task] = [ARRAY, last].map(|id| replica.state.ledger.live(id).unwrap().clone());
    assert!(Arc::ptr_eq(&array.request().resources, &task.request().resources));
    replica.act(last, Action::Stop(Outcome::new(EndState::Failed, "")));
    let ended = Vec::from_iter([ARRAY, AllocationId(ARRAY.0 + 1)].map(|id| replica.tables.ended(id).unwrap().unwrap()));
    assert_eq!(ended[0].submission, array.submission);
    assert!(ended[0].progress.as_ref().unwrap().failed.iter().eq((1..1100).step_by(2)));
    assert_eq!(ended[1].request().resources, array.request().resources);
}

#[test]
fn whole_rows_of_the_first_format_are_taken_apart_at_their_next_change() {
    let [mut running, mut restarted] = [(); 2].map(|()| {
        let mut replica = Replica::default();
        replica.change(1, large_array(10));
        assert_eq!(replica.rows_in(b'q'), 0);
        upgrade(&mut replica);
        replica
    });
    for index in 0..3 {
        restarted.reload();
        let written = [&mut running, &mut restarted].map(|replica| replica.end_task(index, EndState::Failed));
        assert_eq!(written[0] < 2000, index > 0);
    }
    assert_eq!(running.tables, restarted.tables);
}

#[test]
fn a_part_stays_while_an_event_names_it_and_no_longer() {
    let mut replica = Replica::default();
    upgrade(&mut replica);
    replica.change(1, large_array(10));
    let first = replica.state.ledger.live(ARRAY).unwrap().submission.clone();
    let task = replica.split(0);
    let mut amended = Submission::clone(&first);
    let request = Arc::make_mut(&mut amended.request);
    request.resources_mut().tasks = Some(2);
    request.options.dependencies.items.pop();
    replica.act(ARRAY, Action::Amend(amended.into()));
    assert_eq!(replica.tables.events_after(0).next().unwrap().unwrap().submission, first);

    // The task still names the array's first resources.
    replica.forget_events(task);
    assert_eq!(replica.rows_in(b'q'), 4);
    replica.reload();

    [task, ARRAY].into_iter().for_each(|id| replica.act(id, Action::Stop(Outcome::new(EndState::Cancelled, ""))));
    replica.change(2, Change::Prune { keys_before: Time::default(), history_before: Time::from_millis(2) });
    let last = replica.tables.events_after(replica.state.revision() - 1).next().unwrap().unwrap();
    assert_eq!(last.request().resources.tasks, Some(2));
    let (id, mut small) = (replica.state.ledger.header().next_id, Submission::clone(&first));
    small.request = Request { resources: Arc::default(), options: JobOptions::default(), ..*first.request }.into();
    replica.change(
        2,
        Change::Submit { id, submission: Submission { kind: Kind::StreamedJob, ..small }.into(), placement: None },
    );
    replica.forget_events(id);
    assert_eq!([b'q', b'z'].map(|table| replica.rows_in(table)), [0, 0]);
}

#[test]
fn a_small_booking_is_one_row() {
    let mut replica = Replica::default();
    upgrade(&mut replica);
    proposals(1).iter().for_each(|proposal| assert!(replica.apply(proposal).is_none()));
    assert_eq!([b'a', b'q'].map(|table| replica.rows_in(table)), [1, 0]);
}

#[test]
fn an_entry_carries_the_resources_of_many_tasks_once() {
    let mut replica = Replica::default();
    replica.change(1, large_array(20));
    let changes = (0..20).map(|index| {
        let id = replica.split(index);
        let task = replica.state.ledger.live(id).unwrap().clone();
        match index % 2 {
            0 => Change::RequeueEnded(task),
            _ => Change::Update { id, version: 1, action: Action::Amend(task.submission.clone()) },
        }
    });
    let entry = Entry { time: Time::default(), changes: changes.collect() };
    let stored = store::Entry::from(&entry);
    assert!(stored.encoded_len() < 4 * stored.changes[0].encoded_len());
    assert_eq!(Entry::try_from(stored).unwrap(), entry);
}

#[test]
fn an_arrays_progress_in_the_first_format_is_read() {
    let set = IndexSet::from_runs([(0, 0), (2, 7), (u32::MAX, u32::MAX)]);
    let old = berth_proto::v1::Runs::from(&set).encode_to_vec();
    assert_eq!(IndexSet::from(store::Indices::decode(&*old).unwrap()), set);
    assert_eq!(IndexSet::from(store::Indices::from(&set)), set);
}

#[test]
fn a_hostlist_takes_a_few_bytes_in_the_log() {
    let hosts = (1..=100_000).map(|number| format!("zzz{number}-ib0").parse().unwrap()).collect();
    let constraint = Some(Constraint::Not(Box::new(Constraint::Hosts(hosts))));
    let nested = NestedRequest { branches: Vec::new(), tasks: Vec::new(), constraint, match_policy: None };
    let Change::Submit { submission, .. } = large_array(1) else { unreachable!() };
    let resources = Arc::new(Resources { nested: Some(nested.into()), ..Resources::default() });
    let request = Arc::new(Request { resources, options: JobOptions::default(), ..*submission.request });
    let submission = Submission { kind: Kind::StreamedJob, request, ..Submission::clone(&submission) };
    let stored = store::Submission::from(&submission);
    assert!(stored.encoded_len() < 300);
    assert_eq!(Submission::try_from(stored).unwrap(), submission);
}

#[test]
fn a_reply_gives_few_nodes_by_name_and_many_as_ranges() {
    let Change::Submit { submission, .. } = large_array(1) else { unreachable!() };
    for (count, expected) in [(10, (10, 0)), (4096, (4096, 0)), (100_000, (0, 6))] {
        let mut submission = Submission::clone(&submission);
        let resources = Arc::make_mut(&mut submission.request).resources_mut();
        resources.excluded_nodes = (1..=count).map(|number| format!("n{number}").parse().unwrap()).collect();
        let record = AllocationRecord::queued(ARRAY, submission.into(), Time::default());
        let reply = berth_proto::v1::Allocation::describe(&record, &Fleet::default(), Explanation::default());
        let shown = reply.request.unwrap().resources.unwrap();
        assert_eq!((shown.excluded_nodes.len(), shown.excluded_ranges.len()), expected);
        assert!(shown.excluded_nodes.is_sorted());
        assert_eq!(Resources::try_from(shown).unwrap(), *record.request().resources);
    }
}
