//! Turns a backup's rows into the first rows of the restored cluster.

use std::collections::BTreeMap;
use std::io;

use berth_ledger::{Span, Time};
use prost::Message;

use super::keys;
use super::replicated::State;
use super::tables::{Row, Tables};
use crate::schema::store;

/// The few rows that differ from the backup's: `None` deletes one.
pub struct RestoreChanges(BTreeMap<Vec<u8>, Option<Vec<u8>>>);

/// Checks that a backup's tables load, and marks them as restored. `now` is the time of the restore.
pub fn prepare_restore(tables: &impl Tables, now: Time) -> io::Result<RestoreChanges> {
    // No cluster makes more than this, so no revision from after the backup can be mistaken for one of the restored
    // cluster.
    const REVISIONS_PER_MILLISECOND: u64 = 1000;
    let state = State::load(tables)?;
    let elapsed = now.since(state.ledger.header().time) + Span::from_secs(10);
    let revision = state.revision + elapsed.millis() * REVISIONS_PER_MILLISECOND;
    let header =
        store::Header { restored: true, revision, forgotten_revision: revision, ..state.ledger.header().into() };
    Ok(RestoreChanges([(keys::HEADER.to_vec(), Some(header.encode_to_vec())), (keys::NOTIFIED.to_vec(), None)].into()))
}

impl RestoreChanges {
    /// `rows` are all of the backup's. The result is in no order.
    pub fn applied_to(&self, rows: impl Iterator<Item = io::Result<Row>>) -> impl Iterator<Item = io::Result<Row>> {
        let is_dropped = |(key, _): &Row| key.starts_with(keys::EVENTS) || self.0.contains_key(&**key);
        let new = self.0.iter().filter_map(|(key, value)| Some(Ok((key[..].into(), value.as_deref()?.into()))));
        rows.filter(move |row| !row.as_ref().is_ok_and(is_dropped)).chain(new)
    }
}
