//! The replicated state: the chain of proposals, and what is stored, loaded and pruned.

use berth_ledger::{
    Action, AllocationId, Change, EndState, Entry, JobHold, KeyDigest, Ledger, Need, Outcome, Span, Time,
};
use prost::Message;

use super::{ids, proposals};
use crate::schema::store;
use crate::state::{Decision, Declined, MemoryTables, Proposer, ReadersOpenings, State, Tables};

#[derive(Default)]
pub struct Replica {
    pub state: State,
    pub tables: MemoryTables,
    pub bytes_written: usize,
}

impl Replica {
    pub fn with(proposals: &[Vec<u8>]) -> Self {
        let mut replica = Self::default();
        proposals.iter().for_each(|proposal| assert!(replica.apply(proposal).is_none()));
        replica
    }

    pub fn apply(&mut self, proposal: &[u8]) -> Option<Declined> {
        let effects = self.state.apply(proposal, &self.tables).unwrap();
        for (key, value) in effects.rows {
            self.bytes_written += key.len() + value.as_ref().map_or(0, Vec::len);
            let _ = match value {
                Some(value) => self.tables.insert(key, value),
                None => self.tables.remove(&key),
            };
        }
        effects.declined
    }

    pub fn change(&mut self, millis: i64, change: Change) {
        let entry = Entry { time: Time::from_millis(millis), changes: vec![change] };
        let proposal = Proposer::after(&self.state, millis as u64)
            .pack([Decision { entry, work: None, action: None }])
            .remove(0)
            .bytes;
        assert!(self.apply(&proposal).is_none());
    }

    /// Makes 102,000 events, by holding the allocation `id` for one reason after another.
    pub fn forget_events(&mut self, id: AllocationId) {
        let (start, time) = (self.state.ledger.live(id).unwrap().version, self.state.ledger.header().time);
        let hold = |version: u64| {
            let changes = vec![Change::Update { id, version, action: Action::Hold(JobHold::new(version.to_string())) }];
            Decision { entry: Entry { time, changes }, work: None, action: None }
        };
        for first in (start..start + 102_000).step_by(3000) {
            let proposal = Proposer::after(&self.state, first).pack((first..first + 3000).map(hold)).remove(0).bytes;
            assert!(self.apply(&proposal).is_none());
        }
    }
}

#[test]
fn a_stored_allocation_with_an_empty_list_of_gpus_cannot_be_decoded() {
    let mut tables = Replica::with(&proposals(1)).tables;
    assert_eq!(ids(&State::load(&tables).unwrap()), [1]);
    let row = tables.iter_mut().find(|(key, _)| key[0] == b'a').unwrap().1;
    let mut stored = store::Allocation::decode(&**row).unwrap();
    stored.placement.as_mut().unwrap().shares[0].gpus.clear();
    *row = stored.encode_to_vec();
    assert_eq!(
        State::load(&tables).unwrap_err().to_string(),
        "allocation 1: on n1 it names 0 GPUs, but 1 were asked for"
    );
}

#[test]
fn a_proposal_planned_on_top_of_a_lost_one_is_declined() {
    let proposals = proposals(3);
    let mut replica = Replica::with(&proposals[..2]);
    assert!(matches!(replica.apply(&proposals[3]), Some(Declined::OutOfOrder)));
    assert!(matches!(replica.apply(&proposals[1]), Some(Declined::OutOfOrder)));
    assert_eq!(ids(&replica.state), [1]);
}

#[test]
fn history_and_keys_expire_only_through_an_entry_and_ids_are_not_reused() {
    let (id, mut replica) = (AllocationId(1), Replica::with(&proposals(1)));
    replica.change(10, Change::Update { id, version: 2, action: Action::Stop(Outcome::new(EndState::Cancelled, "")) });
    let forget =
        |millis| Change::Prune { keys_before: Time::from_millis(millis), history_before: Time::from_millis(millis) };
    let key = KeyDigest::of(&"ana".parse().unwrap(), &"1".parse().unwrap());
    let has_key = |state: &State| state.ledger.idempotency_record(key).is_some();

    replica.change(20, forget(0));
    let loaded = State::load(&replica.tables).unwrap();
    assert!(ids(&loaded).is_empty() && has_key(&loaded) && replica.tables.ended(id).unwrap().is_some());

    replica.change(30, forget(11));
    let loaded = State::load(&replica.tables).unwrap();
    assert!(!has_key(&loaded) && replica.tables.ended(id).unwrap().is_none());
    assert_eq!(loaded.ledger.header().next_id, AllocationId(2));
}

#[test]
fn a_watch_resumes_from_inside_a_proposal_and_old_changes_are_dropped() {
    let (id, mut replica) = (AllocationId(1), Replica::with(&proposals(1)));
    replica.forget_events(id);
    assert_eq!(replica.state.revision(), 102_001);
    assert!(!replica.state.can_resume_from(2000) && replica.state.can_resume_from(2001));
    // Here each revision leaves a version one higher.
    for after in [2001, 3000, 3001, 3002, 101_999] {
        let versions = replica.tables.events_after(after).take(2).map(|event| event.unwrap().version);
        assert_eq!(Vec::from_iter(versions), [after + 2, after + 3]);
    }
    assert_eq!(replica.tables.keys().filter(|key| key[0] == b'r').count(), 34);
}

#[test]
fn a_users_refusals_push_out_only_their_own_oldest_and_expire_with_the_keys() {
    let mut replica = Replica::default();
    let digest = |number: u8| KeyDigest([number; 16]);
    for (number, user) in (1..).zip(["bo", "ana", "ana", "ana"]) {
        replica.change(
            number.into(),
            Change::RecordRefusedKey { user: user.parse().unwrap(), digest: digest(number), keep: 2 },
        );
    }
    let kept = |replica: &Replica| {
        let of = |state: &State| {
            Vec::from_iter((1..=4).filter(|&number| state.ledger.refused_key(digest(number)).is_some()))
        };
        assert_eq!(of(&replica.state), of(&State::load(&replica.tables).unwrap()));
        of(&replica.state)
    };
    assert_eq!(kept(&replica), [1, 3, 4]);
    replica.change(5, Change::Prune { keys_before: Time::from_millis(4), history_before: Time::default() });
    assert_eq!(kept(&replica), [4]);
}

#[test]
fn a_readers_openings_follow_the_ledger_forwards_and_backwards() {
    let ledgers = [1, 3].map(|reservations| Replica::with(&proposals(reservations)).state.ledger);
    let search = |ledger: &Ledger| {
        let class = ledger.fleet().class_of(&"n1".parse().unwrap()).unwrap();
        Vec::from_iter(ledger.calendar().openings(&[(class, Need::Gpus(1))], Time::MIN, Span::from_secs(1)).cloned())
    };
    let openings = ReadersOpenings::default();
    for ledger in ledgers.iter().chain(&ledgers) {
        let searchable = openings.added_to(ledger);
        assert_eq!(search(&searchable), search(&ledger.clone()));
        openings.keep(&searchable);
    }
}
