//! Reading the replicated tables, wherever they are kept.

use std::io;

use berth_ledger::{Allocation, AllocationId, AllocationRecord};
use berth_proto::convert::InvalidMessage;
use berth_proto::v1;
use prost::Message;

use super::keys;
use super::parts::Reader;
use crate::schema::store;
use crate::schema::store::events::Notice;

pub type Row = (Box<[u8]>, Box<[u8]>);

/// A change to one row: `None` deletes it.
pub type RowChange = (Vec<u8>, Option<Vec<u8>>);

/// A view of the tables at one instant.
pub trait Tables {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// Rows in key order, from `first` to the end of its table.
    fn scan(&self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'_, Self>;

    /// Rows in key order, from `first` on and before `end`.
    fn scan_before(&self, first: &[u8], end: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'_, Self> {
        let end = end.to_vec();
        self.scan(first).take_while(move |row| row.as_ref().map_or(true, |(key, _)| **key < *end))
    }

    fn with_prefix(&self, prefix: Vec<u8>) -> impl Iterator<Item = io::Result<Row>> {
        let mut end = prefix.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        *end.last_mut().expect("a table's name is a letter") += 1;
        self.scan_before(&prefix, &end)
    }

    fn ended(&self, id: AllocationId) -> io::Result<Option<Allocation>> {
        self.get(&keys::ended(id))?.map(|bytes| Reader::new(self).allocation(&bytes)).transpose()
    }

    /// One of [`records`](Self::records).
    fn record(&self, id: AllocationId) -> io::Result<Option<io::Result<AllocationRecord>>> {
        let ended = self.get(&keys::ended(id))?;
        let stored = if ended.is_some() { ended } else { self.get(&keys::live(id))? };
        Ok(stored.map(|bytes| Ok(Reader::new(self).record(&bytes)?.0)))
    }

    /// Live and ended allocations as they are stored, without the checks for completeness. One that cannot be decoded
    /// gives its id and the cause.
    fn records(&self) -> impl Iterator<Item = io::Result<Result<AllocationRecord, (Option<AllocationId>, io::Error)>>> {
        let mut reader = Reader::new(self);
        self.scan(keys::LIVE).chain(self.scan(keys::ENDED)).map(move |row| {
            let (key, value) = row?;
            Ok(reader.record(&value).map(|(record, _)| record).map_err(|error| (keys::last_id(&key), error)))
        })
    }

    /// Each allocation as it was after a change, from the change after `revision` on. An array's progress, which makes
    /// no event of its own, may be later than that.
    fn events_after(&self, revision: u64) -> impl Iterator<Item = io::Result<Allocation>> {
        let mut reader = Reader::new(self);
        stored_events_after(self, revision).map(move |event| reader.allocation(&event?.0))
    }

    /// The id that a task got when it left its array.
    fn task(&self, array: AllocationId, index: u32) -> io::Result<Option<AllocationId>> {
        Ok(self.get(&keys::task(array, index))?.and_then(|id| keys::last_id(&id)))
    }

    /// A task's own command is stored once, with its array, unless the task has been queued again since it ended.
    fn work_of(&self, allocation: &Allocation, step: u32) -> io::Result<Option<v1::Work>> {
        match (self.work(allocation.id, step)?, allocation.request().options.task) {
            (None, Some(task)) if step == 0 => self.work(task.array, 0),
            (own, _) => Ok(own),
        }
    }

    fn work(&self, id: AllocationId, step: u32) -> io::Result<Option<v1::Work>> {
        self.get(&keys::work(id, step))?.map(|bytes| Ok(v1::Work::decode(&*bytes)?)).transpose()
    }
}

/// The events after `revision`. Each is an encoded allocation, and its notice.
pub(super) fn stored_events_after<T: Tables + ?Sized>(
    tables: &T,
    revision: u64,
) -> impl Iterator<Item = io::Result<(Vec<u8>, Notice)>> {
    let later = move |(key, value): Row| {
        let (events, last) = (store::Events::decode(&*value)?, keys::last_number(&key).unwrap_or(0));
        let earlier = events.allocations.len().saturating_sub(last.saturating_sub(revision) as usize);
        let notices = Vec::from_iter(events.notices()).into_iter().chain(std::iter::repeat(Notice::None));
        Ok(Vec::from_iter(events.allocations.into_iter().zip(notices).skip(earlier)))
    };
    tables.scan(&keys::events(revision.saturating_add(1))).flat_map(move |row| match row.and_then(later) {
        Ok(events) => events.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    })
}

/// Decodes a stored message, and then checks it by making the ledger's type from it.
pub(super) fn decode<M: Message + Default, T: TryFrom<M, Error = InvalidMessage>>(bytes: &[u8]) -> io::Result<T> {
    T::try_from(M::decode(bytes)?).map_err(invalid)
}

pub(super) fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

pub(super) fn decoded<M: Message + Default, T: TryFrom<M, Error = InvalidMessage>>(
    rows: impl Iterator<Item = io::Result<Row>>,
) -> impl Iterator<Item = io::Result<T>> {
    rows.map(|row| decode::<M, T>(&row?.1))
}

/// Tables in memory, for simulation.
pub type MemoryTables = std::collections::BTreeMap<Vec<u8>, Vec<u8>>;

impl Tables for MemoryTables {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(Self::get(self, key).cloned())
    }

    fn scan(&self, first: &[u8]) -> impl Iterator<Item = io::Result<Row>> + use<'_> {
        let table = first[0];
        let rows = self.range(first.to_vec()..).take_while(move |(key, _)| key[0] == table);
        rows.map(|(key, value)| Ok((key.as_slice().into(), value.as_slice().into())))
    }
}
