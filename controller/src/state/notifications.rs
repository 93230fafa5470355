//! Which changes the site is told of, and how far it has been told. Both are replicated, so any leader can carry on.

use std::fmt::Debug;
use std::io;

use berth_ledger::{Allocation, Phase, Time};
use prost::Message;

use super::keys;
use super::parts::Reader;
use super::tables::{Tables, stored_events_after};
use crate::schema::store;
use crate::schema::store::events::Notice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeEvent {
    Started,
    /// Its booked start changed, or it lost its window.
    Moved,
    /// An attempt is over, and it will run again.
    Requeued,
    Ended,
}

impl NoticeEvent {
    pub fn word(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Moved => "moved",
            Self::Requeued => "requeued",
            Self::Ended => "ended",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    BookedFor(Time),
    Attempt(u32),
}

impl Holding {
    fn of(allocation: &Allocation) -> Option<Self> {
        match &allocation.phase {
            Phase::Booked(placement) => Some(Self::BookedFor(placement.window.start)),
            Phase::Running(_) | Phase::Releasing(..) => Some(Self::Attempt(allocation.attempt)),
            Phase::Queued | Phase::Ended { .. } => None,
        }
    }
}

pub(super) fn notice_for(before: Option<&Allocation>, after: &Allocation) -> Notice {
    match (before.and_then(Holding::of), Holding::of(after)) {
        _ if !after.is_live() => Notice::Ended,
        (before, after) if before == after => Notice::None,
        (_, Some(Holding::Attempt(_))) => Notice::Started,
        (Some(Holding::Attempt(_)), _) => Notice::Requeued,
        (Some(Holding::BookedFor(_)), _) => Notice::Moved,
        (None, _) => Notice::None,
    }
}

/// One item for each change after `revision`: `None` if it calls for no notice.
pub fn after(
    tables: &impl Tables,
    revision: u64,
) -> impl Iterator<Item = io::Result<Option<(NoticeEvent, Allocation)>>> {
    let mut reader = Reader::new(tables);
    stored_events_after(tables, revision).map(move |stored| {
        let (bytes, notice) = stored?;
        let event = match notice {
            Notice::None => return Ok(None),
            Notice::Started => NoticeEvent::Started,
            Notice::Moved => NoticeEvent::Moved,
            Notice::Requeued => NoticeEvent::Requeued,
            Notice::Ended => NoticeEvent::Ended,
        };
        Ok(Some((event, reader.allocation(&bytes)?)))
    })
}

/// The revision up to which all notices have been delivered. `None` if the last leader had no notification command.
pub fn delivered_up_to(tables: &impl Tables) -> io::Result<Option<u64>> {
    Ok(store::Notified::decode(&*tables.get(keys::NOTIFIED)?.unwrap_or_default())?.revision)
}

/// The encoded proposal that sets what [`delivered_up_to`] returns.
pub fn proposal(revision: Option<u64>) -> Vec<u8> {
    store::Proposal { notified: Some(store::Notified { revision }), ..Default::default() }.encode_to_vec()
}
