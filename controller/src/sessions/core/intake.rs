//! The leader's end of a link: what relayed news means for the scheduler, and what the leader answers.

use std::io;

use berth_ledger::{Epoch, NodeName, Span, Time};
use berth_proto::convert::{InvalidMessage, name, required};
use berth_proto::v1;
use prost::Message;

use super::error::SessionError;
use super::recovery::look_up_reported;
use super::reports::{parse_attempts, parse_inventory};
use crate::clocks::LeaderClock;
use crate::leader::core::{AgentCommand, AgentNews, LinkId, SessionId};
use crate::schema::peer::session_notice::{Heard, Notice};
use crate::schema::peer::{RelayStatus, SessionNews, SessionNotice};
use crate::state::{State, Tables};

/// After this long without a batch, the leader is given [`AgentCommand::LinkQuiet`]. That is before any node can be
/// silent, however short the setting.
pub const LINK_QUIET_AFTER: Span = Span::from_millis(1500);
/// After this long, the leader closes the link. Its controller has let its agents go by then.
pub const LINK_TIMEOUT: Span = Span::from_secs(10);

/// What the leader needs to answer one piece of news.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub session: u64,
    sequence: u64,
    is_opening: bool,
}

impl Receipt {
    /// `index` is the last log entry that the leader had applied when the command's reply was delivered, or a later one.
    pub fn answer(self, result: Result<(), SessionError>, index: u64) -> SessionNotice {
        let heard = Heard { sequence: self.sequence, index: self.is_opening.then_some(index) };
        let notice = result.map_or_else(Notice::from, |()| Notice::Heard(heard));
        SessionNotice { session: self.session, notice: Some(notice) }
    }
}

/// The answer to a batch that was sent at `sent_ms`. `agents` have a session, and `inherited` were up at the takeover.
pub fn status(sent_ms: i64, index: u64, clock: LeaderClock, agents: usize, inherited: usize) -> RelayStatus {
    let (fleet_size, absent) = (agents.max(inherited) as u32, inherited.saturating_sub(agents) as u32);
    RelayStatus { sent_ms, index, time: Some(clock.into()), fleet_size, absent }
}

/// `epoch` is the leader's. Give the command to [`add_records`] if it [`needs_records`].
pub fn parse_news(link: LinkId, wire: SessionNews, epoch: Epoch) -> (Receipt, Result<AgentCommand, SessionError>) {
    let receipt = Receipt { session: wire.session, sequence: wire.sequence, is_opening: wire.opening.is_some() };
    (receipt, parse_command(SessionId { link, number: wire.session }, wire, epoch))
}

fn parse_command(session: SessionId, wire: SessionNews, epoch: Epoch) -> Result<AgentCommand, SessionError> {
    let node: NodeName = name("node", &wire.node)?;
    let mut news = AgentNews::default();
    if let Some(inventory) = wire.inventory {
        news.inventory = Some(parse_inventory(&node, session.number, decode("inventory", &inventory)?)?);
    }
    if let Some(report) = wire.report {
        let report: v1::Report = decode("report", &report)?;
        news.attempts = Some(parse_attempts(&report)?);
        news.results_epoch = report.results_epoch.map(Epoch);
    }
    for (gpu, at) in wire.confirmed_resumes {
        news.confirmed_resumes.push((name("confirmed_resumes", &gpu)?, Time::from_millis(at)));
    }
    let Some(opening) = wire.opening else { return Ok(AgentCommand::Heartbeat { session, node, news }) };
    if Epoch(opening.epoch) > epoch {
        return Err(SessionError::LaterEpoch { node });
    }
    let inventory = required("inventory", news.inventory.take())?;
    required("report", news.attempts.as_ref())?;
    let (is_resumed, clock_count) = (opening.is_resumed, opening.clock_count.map(Into::into));
    Ok(AgentCommand::Open { session, inventory, news, is_resumed, clock_count })
}

fn decode<T: Message + Default>(field: &str, bytes: &[u8]) -> Result<T, InvalidMessage> {
    T::decode(bytes).map_err(|cause| InvalidMessage::field(field, cause))
}

/// After a restore, a report names allocations that the leader does not have in memory.
pub fn needs_records(command: &AgentCommand) -> bool {
    matches!(command, AgentCommand::Open { news, .. } | AgentCommand::Heartbeat { news, .. }
        if news.results_epoch > Some(Epoch::default()))
}

/// `state` and `tables` are the leader's own, and hold committed entries only.
pub fn add_records(command: &mut AgentCommand, state: &State, tables: &impl Tables) -> io::Result<()> {
    if let AgentCommand::Open { news, .. } | AgentCommand::Heartbeat { news, .. } = command
        && let Some(attempts) = &mut news.attempts
    {
        news.records = look_up_reported(state, tables, attempts)?;
    }
    Ok(())
}
