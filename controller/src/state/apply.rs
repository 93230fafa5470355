//! Applies a committed proposal: checks its place in the chain, and gives each entry to the ledger.

use std::io;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{ApplyError, Change, Entry};
use prost::Message;

use super::effects::{Declined, Effects};
use super::registry::FORMAT_2_VERSION;
use super::replicated::State;
use super::tables::{Tables, invalid};
use super::{keys, migration, parts, retention};
use crate::schema::store;

/// How many changes a watcher can fall behind by.
const MAX_EVENTS: u64 = 100_000;
const EVENTS_TRIM_STEP: u64 = 1000;
/// More than one event can write, so deleting this many for each keeps up.
const PARTS_PER_EVENT: usize = 8;

impl State {
    /// `tables` must have the rows of all earlier proposals. An error means that this replica cannot go on.
    pub fn apply(&mut self, proposal: &[u8], tables: &impl Tables) -> io::Result<Effects> {
        let version = self.registry.version();
        let mut effects = self.apply_decoded(store::Proposal::decode(proposal)?, tables)?;
        if self.registry.version() >= FORMAT_2_VERSION {
            if version < FORMAT_2_VERSION {
                migration::migrate(self, &mut effects.rows);
                self.begin_indexing(tables, &mut effects.rows)?;
                self.start_digest();
            }
            self.extend_digest(&mut effects.rows);
        }
        Ok(effects)
    }

    fn apply_decoded(&mut self, proposal: store::Proposal, tables: &impl Tables) -> io::Result<Effects> {
        let mut effects = Effects::default();
        if let Some(edit) = proposal.edit {
            effects.declined = self.registry.apply(edit, &mut effects.rows)?;
            return Ok(effects);
        }
        if let Some(notified) = proposal.notified {
            effects.rows.push((keys::NOTIFIED.to_vec(), Some(notified.encode_to_vec())));
            return Ok(effects);
        }
        if proposal.upkeep {
            self.take_upkeep_step(tables, &mut effects.rows)?;
            return Ok(effects);
        }
        if proposal.follows != self.last_proposal {
            return Ok(Effects { declined: Some(Declined::OutOfOrder), ..Effects::default() });
        }
        self.last_proposal = proposal.id;
        for encoded in proposal.entries {
            let mut stored = store::Entry::decode(&*encoded)?;
            let (work, action) = (stored.work.take(), stored.action.take());
            let entry = Entry::try_from(stored).map_err(invalid)?;
            let result = match self.registry.version() {
                _ if follows_other_rules(&entry) => Err(ApplyError::KeyAlreadyUsed),
                ..FORMAT_2_VERSION => self.ledger.apply_format_1(&entry),
                _ => self.ledger.apply(&entry),
            };
            match result {
                Ok(applied) => {
                    self.write_rows(&entry, work, applied, tables, &mut effects)?;
                    if let Some(action) = action {
                        self.registry.record(action, &mut effects.rows);
                    }
                }
                Err(refusal) => {
                    // Whatever was planned on top of this proposal must now be declined too.
                    self.last_proposal = !proposal.id;
                    effects.declined = Some(refusal.into());
                    break;
                }
            }
        }
        self.finish_proposal(proposal.id, tables, &mut effects)?;
        Ok(effects)
    }

    /// Adds the rows that are written once for each proposal.
    fn finish_proposal(&mut self, id: u64, tables: &impl Tables, effects: &mut Effects) -> io::Result<()> {
        for (at, records) in std::mem::take(&mut effects.idempotency_records) {
            let row = store::IdempotencyRecords { at: at.millis(), records };
            effects.rows.push((keys::idempotency_records(at, id), Some(row.encode_to_vec())));
        }
        self.keep_up_with_expiry(tables, effects)?;
        self.ended_work.trim(&self.ledger, tables, effects)?;
        if !effects.events.is_empty() {
            effects.rows.push((keys::events(self.revision), Some(effects.stored_events.encode_to_vec())));
        }
        if self.revision - self.forgotten_revision >= MAX_EVENTS + EVENTS_TRIM_STEP {
            let forgotten = std::mem::replace(&mut self.forgotten_revision, self.revision - MAX_EVENTS);
            effects.rows.extend(retention::expired_event_rows(tables, forgotten + 1..self.forgotten_revision + 1)?);
            let max_parts = (self.forgotten_revision - forgotten) as usize * PARTS_PER_EVENT;
            effects.rows.extend(parts::forgotten_rows(tables, self.forgotten_revision, max_parts)?);
        }
        effects.rows.push(self.header_row());
        Ok(())
    }
}

/// A planted fault makes this replica refuse an entry that the others take.
fn follows_other_rules(entry: &Entry) -> bool {
    let is_odd =
        |change: &Change| matches!(change, Change::Submit { submission, .. } if submission.name.as_str() == "odd");
    is_planted(Fault::OtherRules) && entry.changes.iter().any(is_odd)
}
