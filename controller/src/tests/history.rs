//! A long history: what a narrow question reads of it, how it expires, and how it is audited.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use berth_ledger::*;
use berth_proto::convert::timestamp;
use berth_proto::v1;
use prost::Message;

use super::{Replica, proposals};
use crate::query::{AuditSizes, Filter, Reader, audit_tables};
use crate::schema::store;
use crate::state::index::LiveIndex;
use crate::state::{Decision, MemoryTables, Proposer, ReadersOpenings, Row, State, Tables};

const ENDED: u64 = 900;
const BOOKED: u64 = 100;

fn minute(count: u64) -> Time {
    Time::from_millis(count as i64 * 60_000)
}

/// Counts the rows that are read.
struct Counted<'a>(&'a MemoryTables, Cell<usize>);

impl<'a> Tables for Counted<'a> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.1.update(|rows| rows + 1);
        Tables::get(self.0, key)
    }

    fn scan<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'s, 'a> {
        self.0.scan(first).inspect(|_| self.1.update(|rows| rows + 1))
    }
}

impl Replica {
    fn with_node(is_format_2: bool) -> Self {
        let mut replica = Self::with(&proposals(0));
        if is_format_2 {
            replica.raise_version();
        }
        replica
    }

    fn raise_version(&mut self) {
        assert!(self.apply(&self.state.upgrade_proposal().unwrap()).is_none());
    }

    fn propose(&mut self, time: Time, changes: Vec<Change>) {
        let decision = Decision { entry: Entry { time, changes }, work: None, action: None };
        let proposal = Proposer::after(&self.state, time.millis() as u64).pack([decision]).remove(0).bytes;
        assert_eq!(self.apply(&proposal).map(|declined| declined.to_string()), None);
    }

    /// Reservation `n` has the only GPU for the minute `n`. Every hundredth is bo's, and has a name and an account.
    fn book(&mut self, ids: impl Iterator<Item = u64>, runs: bool) {
        let first = Self::with(&proposals(1)).state.ledger.live(AllocationId(1)).unwrap().clone();
        for number in ids {
            let (id, mut submission) = (AllocationId(number), Submission::clone(&first.submission));
            submission.work_bytes = 10;
            if number % 100 == 0 {
                (submission.user, submission.name) = ("bo".parse().unwrap(), "rare".parse().unwrap());
                Arc::make_mut(&mut submission.request).options.account = Some("lab".parse().unwrap());
            }
            let window = Window { start: minute(number), end: minute(number + 1) };
            let book = Action::Book(Arc::new(Placement { window, ..Placement::clone(first.placement().unwrap()) }));
            let update = |version, action| Change::Update { id, version, action };
            let booking = vec![Change::Submit { id, submission: submission.into(), placement: None }, update(1, book)];
            if !runs {
                self.propose(self.state.ledger.header().time, booking);
                continue;
            }
            self.propose(window.start, [booking, vec![update(2, Action::Start)]].concat());
            let end_state = if number % 300 == 0 { EndState::Cancelled } else { EndState::Completed };
            let (node, usage) = ("n1".parse().unwrap(), Usage::default());
            let release = Action::Release { node, ran: true, exit: None, usage, held_until: None };
            let stop = Action::Stop(Outcome::new(end_state, ""));
            self.propose(window.start + Span::from_secs(1 + number % 50), vec![update(3, stop), update(4, release)]);
        }
    }

    fn with_history(is_format_2: bool) -> Self {
        let mut replica = Self::with_node(is_format_2);
        replica.book(1..=ENDED, true);
        replica.book(ENDED + 1..=ENDED + BOOKED, false);
        replica
    }

    /// Returns how many steps it took.
    fn finish_upkeep(&mut self) -> usize {
        let mut steps = 0;
        while let Some(step) = self.state.upkeep_proposal() {
            assert!(self.apply(&step).is_none());
            self.state = State::load(&self.tables).unwrap();
            steps += 1;
        }
        steps
    }

    fn count(&self, table: u8) -> usize {
        self.tables.keys().filter(|key| key[0] == table).count()
    }

    /// Checks the listing against a look at every allocation. Returns its length, and the rows that it read.
    fn list(&self, filter: &v1::Filter) -> (usize, usize) {
        let (tables, openings) = (Counted(&self.tables, Cell::new(0)), ReadersOpenings::default());
        let mut request =
            v1::ListRequest { filter: Some(filter.clone()), include_ended: true, page_size: 400, ..Default::default() };
        let mut listed = Vec::new();
        loop {
            let page = Reader::new(&self.state, &tables, &openings).list(request.clone()).unwrap();
            listed.extend(page.allocations.iter().map(|allocation| allocation.id));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        let parsed = Filter::new(filter.clone(), &self.state.ledger).unwrap();
        let all = (1..=ENDED + BOOKED).filter_map(|id| self.state.find(&self.tables, AllocationId(id)).unwrap());
        let expected = all.filter(|allocation| parsed.matches(allocation)).map(|allocation| allocation.id.0);
        assert_eq!(listed, Vec::from_iter(expected), "{filter:?}");
        (listed.len(), tables.1.get())
    }
}

/// Each with the number of allocations that it matches.
fn narrow_filters() -> Vec<(v1::Filter, usize)> {
    let (any, at) = (v1::Filter::default, |count| Some(timestamp(minute(count))));
    vec![
        (v1::Filter { user: "nobody".into(), ..any() }, 0),
        (v1::Filter { user: "bo".into(), ..any() }, 10),
        (v1::Filter { users: vec!["bo".into(), "cy".into()], node: "n1".into(), ..any() }, 10),
        (v1::Filter { name: "rare".into(), states: vec![v1::State::Booked.into()], ..any() }, 1),
        (v1::Filter { account: "lab".into(), gpu: "n1:0".into(), ..any() }, 10),
        (v1::Filter { states: vec![v1::State::Cancelled.into()], ..any() }, 3),
        (v1::Filter { kinds: vec![v1::Kind::Maintenance.into()], ..any() }, 0),
        (v1::Filter { node: "n2".into(), ..any() }, 0),
        (v1::Filter { gpu: "GPU-1".into(), ..any() }, 0),
        (v1::Filter { array: 5, ..any() }, 1),
        (v1::Filter { within: 5, ..any() }, 0),
        (v1::Filter { from: at(440), to: at(443), ..any() }, 3),
        (v1::Filter { from: at(ENDED), to: at(ENDED + 3), user: "ana".into(), ..any() }, 2),
        (v1::Filter { live_since: at(ENDED - 1), ..any() }, 2 + BOOKED as usize),
    ]
}

#[test]
fn a_narrow_question_reads_few_rows_whichever_format_stored_the_history() {
    let (native, mut migrated) = (Replica::with_history(true), Replica::with_history(false));
    migrated.raise_version();
    assert!(migrated.list(&narrow_filters()[1].0).1 > ENDED as usize, "until it is indexed, all of it is read");
    assert!(migrated.finish_upkeep() > 2);
    for replica in [&native, &migrated] {
        assert_eq!(replica.state.live_index, LiveIndex::of(&replica.state.ledger));
        assert_eq!(replica.list(&v1::Filter::default()).0 as u64, ENDED + BOOKED);
        for (filter, matches) in narrow_filters() {
            let (listed, rows) = replica.list(&filter);
            assert!(listed == matches && rows < 200, "{listed} listed from {rows} rows for {filter:?}");
        }
    }
}

#[test]
fn history_expires_in_steps_that_outpace_new_endings_and_leave_no_row_behind() {
    let mut replica = Replica::with_node(true);
    replica.book(1..=ENDED, true);
    let prune = |before| vec![Change::Prune { keys_before: minute(0), history_before: minute(before) }];
    replica.propose(minute(ENDED + 1), prune(ENDED + 1));
    let left = replica.count(b'e');
    assert!((500..800).contains(&left), "{left}");
    replica.book(ENDED + 1..=ENDED + 10, true);
    assert!(replica.count(b'e') <= left - 10);
    assert!(replica.finish_upkeep() > 1);
    assert_eq!(b"etT".map(|table| replica.count(table)), [10; 3]);

    replica.propose(minute(ENDED + 20), prune(ENDED + 20));
    replica.finish_upkeep();
    assert_eq!(b"etITxy".map(|table| replica.count(table)), [0; 6]);
}

#[test]
fn a_prune_of_format_1_deletes_all_at_once_as_the_first_release_did() {
    let mut replica = Replica::with_node(false);
    replica.book(1..=400, true);
    replica.propose(minute(401), vec![Change::Prune { keys_before: minute(0), history_before: minute(400) }]);
    assert_eq!(b"etIs".map(|table| replica.count(table)), [1, 1, 0, 0]);
}

#[test]
fn an_audit_in_small_pieces_finds_what_a_whole_one_does() {
    let mut replica = Replica::with_node(true);
    replica.book(1..=40, true);
    // The third is now said to have been released only after the thirtieth began.
    let row = replica.tables.iter_mut().filter(|(key, _)| key[0] == b'e').nth(2).unwrap().1;
    let mut record = AllocationRecord::try_from(store::Allocation::decode(&**row).unwrap()).unwrap();
    let Phase::Ended { run: Some(run), .. } = &mut record.phase else { panic!("it has run") };
    run.released = [Some(minute(30) + Span::from_millis(1))].into_iter().collect();
    *row = store::Allocation::from(&record).encode_to_vec();

    let audit = |runs_per_pass, shares_per_batch| {
        let mut report = audit_tables(&replica.tables, AuditSizes { runs_per_pass, shares_per_batch }).unwrap();
        report.breaches.sort_by_key(|breach| (breach.allocations.clone(), breach.detail.clone()));
        report
    };
    let whole = audit(1000, 1000);
    assert_eq!((whole.allocations, whole.breaches.len()), (40, 2 * 27));
    assert_eq!(audit(8, 3), whole);
}
