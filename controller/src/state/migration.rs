//! Brings rows of format 1 up to date, in the entry that raises the cluster's version: after an upgrade, or a restore.

use berth_ledger::{Change, ClockState, Entry, Policy, Span};
use berth_proto::v1;
use prost::Message;

use super::keys;
use super::replicated::State;
use super::tables::RowChange;

const FORMAT_1_MAX_LIMIT: Span = Span::from_days(365);

pub(super) fn migrate(state: &mut State, rows: &mut Vec<RowChange>) {
    let header = state.ledger.header();
    // Format 1 stored every default, so a value that equals the old default is taken as never set.
    let max_limit = Some(header.policy.max_limit).filter(|&limit| limit != FORMAT_1_MAX_LIMIT);
    let max_limit = max_limit.unwrap_or(Policy::default().max_limit);
    let policy =
        Policy { set_keys: Default::default(), max_limit, ..state.ledger.policy().clone() }.with_changed_keys_set();
    rows.push((keys::POLICY.to_vec(), Some(v1::Policy::from(&policy).encode_to_vec())));
    // A replica knows when a dispute began only if it applied that entry under this release. For all to agree, the
    // dispute begins anew.
    let changes =
        vec![Change::SetPolicy(policy), Change::SetClock(ClockState::Trusted), Change::SetClock(header.clock)];
    state.ledger.apply(&Entry { time: header.time, changes }).expect("`apply` takes any policy and any clock state");
    rows.push(state.header_row());
}

#[cfg(test)]
mod tests {
    use berth_proto::convert::Duration;
    use berth_proto::v1::policy::{CoreOrder, DefaultMemory, Unit};

    use super::*;
    use crate::schema::store;
    use crate::state::MemoryTables;

    fn seconds(seconds: i64) -> Option<Duration> {
        Some(Duration { seconds, nanos: 0 })
    }

    #[test]
    fn a_dispute_from_before_the_upgrade_is_the_same_whichever_release_applied_it() {
        let mut applied = State::default();
        for (ms, changes) in [(1000, vec![Change::SetClock(ClockState::Disputed)]), (5000, Vec::new())] {
            applied.ledger.apply(&Entry { time: berth_ledger::Time::from_millis(ms), changes }).unwrap();
        }
        let (key, row) = applied.header_row();
        let old = store::Header { disputed_since: None, ..Message::decode(&*row.unwrap()).unwrap() };
        let mut loaded = State::load(&MemoryTables::from([(key, old.encode_to_vec())])).unwrap();
        [&mut applied, &mut loaded].into_iter().for_each(|state| migrate(state, &mut Vec::new()));
        assert_eq!(applied.header_row(), loaded.header_row());
        assert_eq!(loaded.ledger.header().clock, ClockState::Disputed);
    }

    /// If a default changes, this test fails, and the migration must then be given the old value.
    #[test]
    fn of_a_policy_in_the_old_log_only_what_differs_from_its_default_stays_set() {
        let old = v1::Policy {
            unit: Unit::Core.into(),
            core_order: CoreOrder::Cyclic.into(),
            gpu_share: Some(true),
            default_memory: DefaultMemory::Share.into(),
            match_policy: v1::MatchPolicy::Tight.into(),
            handover: seconds(30),
            default_limit: seconds(3600),
            max_limit: seconds(31_536_000),
            half_life: seconds(5),
            history: seconds(2_592_000),
            key_lifetime: seconds(86_400),
            bounds: Some(v1::Bounds {
                bookings_per_user: Some(64),
                gpu_hours_per_user: Some(256),
                exact_windows_per_user: Some(1000),
                bookings: Some(100_000),
                horizon: seconds(7_776_000),
                ..Default::default()
            }),
            ..Default::default()
        };
        let changes = vec![store::Change { change: Some(store::change::Change::SetPolicy(old)) }];
        let entries = vec![store::Entry { changes, ..Default::default() }.encode_to_vec()];
        let (mut state, proposal) = (State::default(), store::Proposal { id: 1, entries, ..Default::default() });
        let mut rows = state.apply(&proposal.encode_to_vec(), &MemoryTables::new()).unwrap().rows;
        assert_eq!(state.ledger.policy().unset_keys().count(), 2, "format 1 lacks two bounds");

        migrate(&mut state, &mut rows);
        let tables = MemoryTables::from_iter(rows.into_iter().filter_map(|(key, value)| Some((key, value?))));
        assert_eq!(state.ledger.policy().set_keys, ["half_life_s"].into());
        assert_eq!(state.ledger.policy().max_limit, Span::from_days(14));
        assert_eq!(State::load(&tables).unwrap().ledger.policy(), state.ledger.policy());
    }
}
