//! The ledger's header in its stored form.

use berth_ledger::{AllocationId, ClockOffset, ClockState, Epoch, LedgerHeader, Span, Time};
use berth_proto::convert::InvalidMessage;

use crate::schema::store;

impl From<ClockState> for store::ClockState {
    fn from(state: ClockState) -> Self {
        match state {
            ClockState::Trusted => Self::Trusted,
            ClockState::Disputed => Self::Disputed,
            ClockState::Ahead => Self::Ahead,
        }
    }
}

impl From<ClockOffset> for store::ClockOffset {
    fn from(ClockOffset { since, ahead }: ClockOffset) -> Self {
        Self { since: since.millis(), ahead_ms: ahead.millis() }
    }
}

impl From<store::ClockOffset> for ClockOffset {
    fn from(store::ClockOffset { since, ahead_ms }: store::ClockOffset) -> Self {
        Self { since: Time::from_millis(since), ahead: Span::from_millis(ahead_ms) }
    }
}

pub(super) fn clock_state(number: i32) -> Result<ClockState, InvalidMessage> {
    Ok(match store::ClockState::try_from(number).map_err(|cause| InvalidMessage::field("clock", cause))? {
        store::ClockState::Trusted => ClockState::Trusted,
        store::ClockState::Disputed => ClockState::Disputed,
        store::ClockState::Ahead => ClockState::Ahead,
    })
}

/// This leaves out the policy, which is large and has a row of its own.
impl From<&LedgerHeader> for store::Header {
    fn from(header: &LedgerHeader) -> Self {
        Self {
            epoch: header.epoch.0,
            time: header.time.millis(),
            clock: store::ClockState::from(header.clock).into(),
            disputed_since: header.disputed_since.map(Time::millis),
            clock_offset: Some(header.clock_offset).filter(|offset| *offset != ClockOffset::default()).map(Into::into),
            next_id: header.next_id.0,
            restored: header.restored,
            ..Self::default()
        }
    }
}

impl TryFrom<store::Header> for LedgerHeader {
    type Error = InvalidMessage;

    fn try_from(stored: store::Header) -> Result<Self, InvalidMessage> {
        Ok(Self {
            epoch: Epoch(stored.epoch),
            time: Time::from_millis(stored.time),
            clock: clock_state(stored.clock)?,
            disputed_since: stored.disputed_since.map(Time::from_millis),
            clock_offset: stored.clock_offset.unwrap_or_default().into(),
            next_id: AllocationId(stored.next_id),
            restored: stored.restored,
            ..Self::default()
        })
    }
}
