//! All the sessions on one controller, as far as the leader is concerned.
//!
//! It keeps each agent's latest inventory and report, and no queue of them. A slow link therefore costs no memory, and
//! a new link can be told everything without a word from any agent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;

use berth_ledger::{ClockCount, GpuUuid, NodeName, Span, Time};
use berth_planner::LivenessTimeouts;
use berth_proto::v1;
use prost::Message;

use super::error::SessionError;
use super::leader_contact::{LeaderContact, LeaderStatus};
use crate::schema::peer::session_news::Opening;
use crate::schema::peer::session_notice::{Heard, Notice};
use crate::schema::peer::{Pulse, RelayBatch, RelayReply, SessionNews, SessionNotice};

/// A batch is closed once it has this many bytes, so it is larger by one heartbeat at most.
pub(super) const BATCH_BYTES: usize = 256 << 10;
const MAX_CLOSED_PER_BATCH: usize = 8192;
/// Further requests are dropped, and their readers are told that the node is out of reach.
const MAX_QUEUED_OUTPUT_REQUESTS: usize = 1024;
/// An agent whose heartbeat is later than this may have gone, so a new link hears of it only with the next one.
const HEARTBEAT_GRACE: Span = Span::from_secs(2);

/// What one heartbeat has brought. The messages are encoded.
#[derive(Default)]
pub struct Update {
    pub(super) sequence: u64,
    pub(super) epoch: u64,
    pub(super) clock_count: Option<ClockCount>,
    pub(super) inventory: Option<Vec<u8>>,
    pub(super) report: Option<Vec<u8>>,
    pub(super) load: Option<Vec<u8>>,
    /// The agent waits to hear that the leader knows of it.
    pub(super) is_stopping: bool,
}

/// What has come for one session since it last looked.
#[derive(Default)]
pub struct Mail {
    /// A leader has admitted it, and this controller has applied all that came of that.
    pub(super) is_admitted: bool,
    /// The last heartbeat whose news a leader has taken in.
    pub(super) heard: u64,
    pub(super) orders_may_differ: bool,
    pub(super) output_requests: Vec<v1::OutputRequest>,
    pub(super) ending: Option<SessionError>,
}

/// How far a session has come on the present link.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Unannounced,
    Announced,
    /// Only now may it send pulses, which can overtake news.
    Answered,
}

struct Held {
    node: NodeName,
    /// The agent's latest of everything. The sequence is 0 until its first heartbeat.
    latest: Update,
    /// When the first and the last heartbeat arrived.
    began: Time,
    last_heard: Time,
    stage: Stage,
    /// Some leader has admitted it.
    is_admitted: bool,
    is_ending: bool,
    /// It is in the queue for the next batch.
    is_due: bool,
    has_new_inventory: bool,
    has_new_report: bool,
    confirmed_resumes: BTreeMap<String, i64>,
    mail: Mail,
}

impl Held {
    fn has_news(&self) -> bool {
        self.has_new_inventory || self.has_new_report || !self.confirmed_resumes.is_empty()
    }

    /// `told` is the ledger time that agents are being told, if any is.
    fn take_news(&mut self, session: u64, told: Option<ClockCount>, now: Time) -> SessionNews {
        let is_opening = self.stage == Stage::Unannounced;
        let opening = is_opening.then(|| {
            self.stage = Stage::Announced;
            let own = self.latest.clock_count.map(|count| count.after(now.since(self.began)));
            let clock_count = told.filter(|_| self.is_admitted).or(own).map(Into::into);
            Opening { is_resumed: self.is_admitted, epoch: self.latest.epoch, clock_count }
        });
        let if_new = |is_new: bool, latest: &Option<Vec<u8>>| latest.as_ref().filter(|_| is_new || is_opening).cloned();
        SessionNews {
            session,
            node: self.node.to_string(),
            sequence: self.latest.sequence,
            opening,
            inventory: if_new(take(&mut self.has_new_inventory), &self.latest.inventory),
            report: if_new(take(&mut self.has_new_report), &self.latest.report),
            load: self.latest.load.clone(),
            confirmed_resumes: take(&mut self.confirmed_resumes),
        }
    }
}

/// Times are by this controller's monotonic clock. After any call, wake the sessions of [`Self::take_woken`].
pub struct Relay {
    timeouts: LivenessTimeouts,
    limit: usize,
    last_number: u64,
    sessions: BTreeMap<u64, Held>,
    by_node: BTreeSet<(NodeName, u64)>,
    leader: LeaderContact,
    /// Admissions that count once this controller has applied the log up to their index.
    unapplied: VecDeque<(u64, u64)>,
    due: VecDeque<u64>,
    closed: Vec<u64>,
    is_urgent: bool,
    woken: Vec<u64>,
}

/// What the sessions do.
impl Relay {
    /// It holds at most `limit` sessions. `entropy` sets their numbers apart from all other controllers'.
    pub fn new(timeouts: LivenessTimeouts, limit: usize, entropy: u64) -> Self {
        Self {
            timeouts,
            limit,
            // The count then never wraps round to 0, which names no session.
            last_number: entropy >> 1,
            sessions: BTreeMap::new(),
            by_node: BTreeSet::new(),
            leader: LeaderContact::default(),
            unapplied: VecDeque::new(),
            due: VecDeque::new(),
            closed: Vec::new(),
            is_urgent: false,
            woken: Vec::new(),
        }
    }

    /// Returns the new session's number. It must be given to [`close`](Self::close) in the end.
    pub fn open(&mut self, node: NodeName, now: Time) -> Result<u64, SessionError> {
        if !self.leader.is_in_touch(now) {
            return Err(SessionError::OutOfTouch);
        }
        if self.sessions.len() >= self.limit {
            return Err(SessionError::Full { limit: self.limit });
        }
        self.last_number += 1;
        self.by_node.insert((node.clone(), self.last_number));
        let held = Held {
            node,
            latest: Update::default(),
            began: now,
            last_heard: now,
            stage: Stage::Unannounced,
            is_admitted: false,
            is_ending: false,
            is_due: false,
            has_new_inventory: false,
            has_new_report: false,
            confirmed_resumes: BTreeMap::new(),
            mail: Mail::default(),
        };
        self.sessions.insert(self.last_number, held);
        Ok(self.last_number)
    }

    /// Whether this controller has lately applied all that a leader had. It takes no session otherwise.
    pub fn is_in_touch(&self, now: Time) -> bool {
        self.leader.is_in_touch(now)
    }

    pub fn leader_status(&self, now: Time) -> Result<LeaderStatus, SessionError> {
        self.leader.status(now, self.sessions.len(), self.timeouts).ok_or(SessionError::OutOfTouch)
    }

    pub fn update(&mut self, session: u64, update: Update, now: Time) {
        let Some(held) = self.sessions.get_mut(&session) else { return };
        if held.latest.sequence == 0 {
            (held.began, held.latest.clock_count) = (now, update.clock_count);
        }
        held.last_heard = now;
        held.has_new_inventory |= update.inventory.is_some();
        held.has_new_report |= update.report.is_some();
        held.latest = Update {
            clock_count: held.latest.clock_count,
            inventory: update.inventory.or(held.latest.inventory.take()),
            report: update.report.or(held.latest.report.take()),
            ..update
        };
        self.enqueue(session);
    }

    /// The session's agent has acted on the resumes that were ordered at these times.
    pub fn confirm_resumes(&mut self, session: u64, resumes: Vec<(GpuUuid, Time)>) {
        if let Some(held) = self.sessions.get_mut(&session).filter(|_| !resumes.is_empty()) {
            held.confirmed_resumes.extend(resumes.into_iter().map(|(gpu, at)| (gpu.to_string(), at.millis())));
            self.enqueue(session);
        }
    }

    fn enqueue(&mut self, session: u64) {
        let Some(held) = self.sessions.get_mut(&session) else { return };
        self.is_urgent |= held.has_news() || held.stage == Stage::Unannounced;
        if !std::mem::replace(&mut held.is_due, true) {
            self.due.push_back(session);
        }
    }

    pub fn take_mail(&mut self, session: u64) -> Mail {
        self.sessions.get_mut(&session).map(|held| take(&mut held.mail)).unwrap_or_default()
    }

    pub fn close(&mut self, session: u64) {
        let Some(held) = self.sessions.remove(&session) else { return };
        if held.stage != Stage::Unannounced {
            self.closed.push(session);
            self.is_urgent = true;
        }
        self.by_node.remove(&(held.node, session));
    }

    pub fn count(&self) -> usize {
        self.sessions.len()
    }

    /// The sessions that have new [`Mail`].
    pub fn take_woken(&mut self) -> Vec<u64> {
        take(&mut self.woken)
    }

    fn post(&mut self, session: u64, write: impl FnOnce(&mut Mail)) {
        if let Some(held) = self.sessions.get_mut(&session) {
            write(&mut held.mail);
            self.woken.push(session);
        }
    }

    /// The first cause stands.
    fn end(&mut self, session: u64, cause: SessionError) {
        if self.sessions.get_mut(&session).is_some_and(|held| !std::mem::replace(&mut held.is_ending, true)) {
            self.post(session, |mail| mail.ending = Some(cause));
        }
    }
}

/// What the link and the replica do.
impl Relay {
    /// A batch is sent this often, and at once while the relay [`is_urgent`](Self::is_urgent).
    pub const BATCH_INTERVAL: Span = Span::from_millis(200);

    /// Call it before a link's first batch is taken. Nothing of an earlier link may be given to it afterwards.
    pub fn begin_link(&mut self, now: Time) {
        let patience = self.leader_status(now).map_or(Span::ZERO, |leader| leader.heartbeat_interval + HEARTBEAT_GRACE);
        self.closed.clear();
        self.due.clear();
        for (&session, held) in &mut self.sessions {
            held.stage = Stage::Unannounced;
            held.is_due = held.latest.sequence > 0 && now <= held.last_heard + patience;
            self.due.extend(held.is_due.then_some(session));
        }
        self.is_urgent = true;
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn take_batch(&mut self, now: Time) -> RelayBatch {
        let room = if self.leader.is_in_touch(now) { self.limit.saturating_sub(self.sessions.len()) } else { 0 };
        let closed = self.closed.drain(..self.closed.len().min(MAX_CLOSED_PER_BATCH)).collect();
        let room = u32::try_from(room).unwrap_or(u32::MAX);
        let mut batch = RelayBatch { sent_ms: now.millis(), room, closed, ..Default::default() };
        let told = self.leader_status(now).ok().and_then(|leader| leader.clock.count());
        let mut bytes = batch.encoded_len();
        while let Some(session) = self.due.pop_front_if(|_| bytes < BATCH_BYTES) {
            let Some(held) = self.sessions.get_mut(&session).filter(|held| !held.is_ending) else { continue };
            held.is_due = false;
            bytes += if held.stage == Stage::Answered && !held.has_news() {
                let pulse = batch.pulses.push_mut(Pulse { session, load: held.latest.load.clone() });
                prost::encoding::message::encoded_len(1, pulse)
            } else {
                prost::encoding::message::encoded_len(1, batch.news.push_mut(held.take_news(session, told, now)))
            };
        }
        self.is_urgent = !self.due.is_empty() || !self.closed.is_empty();
        batch
    }

    /// Follow it with [`on_applied`](Self::on_applied).
    pub fn on_reply(&mut self, RelayReply { status, notices }: RelayReply, now: Time) {
        if let Some(status) = status {
            self.leader.on_status(status, now);
        }
        for SessionNotice { session, notice } in notices {
            match notice {
                Some(Notice::Heard(heard)) => self.on_heard(session, heard),
                Some(Notice::Refusal(refusal)) => self.end(session, refusal.into()),
                Some(Notice::MoveTo(to)) => self.end(session, SessionError::Move { to }),
                Some(Notice::OutputRequest(request)) => self.post(session, |mail| {
                    if mail.output_requests.len() < MAX_QUEUED_OUTPUT_REQUESTS {
                        mail.output_requests.push(request);
                    }
                }),
                None => {}
            }
        }
    }

    fn on_heard(&mut self, session: u64, Heard { sequence, index }: Heard) {
        let Some(held) = self.sessions.get_mut(&session) else { return };
        held.stage = Stage::Answered;
        // This wakes nobody unless the agent waits for it, or an election would wake every session.
        held.mail.heard = held.mail.heard.max(sequence);
        if held.latest.is_stopping {
            self.woken.push(session);
        }
        if let Some(index) = index.filter(|_| !std::mem::replace(&mut held.is_admitted, true)) {
            self.unapplied.push_back((index, session));
        }
    }

    /// While this is true, call [`on_applied`](Self::on_applied) after each entry. Otherwise with each batch will do.
    pub fn awaits_entries(&self) -> bool {
        !self.unapplied.is_empty()
    }

    /// `applied` is the index of the last log entry that this controller has applied.
    pub fn on_applied(&mut self, applied: u64) {
        self.leader.on_applied(applied);
        while let Some((_, session)) = self.unapplied.pop_front_if(|(index, _)| *index <= applied) {
            self.post(session, |mail| mail.is_admitted = true);
        }
    }

    /// The node's orders may have changed.
    pub fn wake(&mut self, node: &NodeName) {
        let sessions = self.by_node.range((node.clone(), 0)..=(node.clone(), u64::MAX));
        for session in Vec::from_iter(sessions.map(|&(_, session)| session)) {
            self.post(session, |mail| mail.orders_may_differ = true);
        }
    }

    /// Any node's may have, as after a snapshot.
    pub fn wake_all(&mut self) {
        self.sessions.values_mut().for_each(|held| held.mail.orders_may_differ = true);
        self.woken.extend(self.sessions.keys());
    }

    /// Lets the agents go if this controller is out of touch with the leader. If it returns true, close the link.
    pub fn let_go_if_out_of_touch(&mut self, now: Time) -> bool {
        !self.leader.is_in_touch(now) && self.let_go(|| SessionError::OutOfTouch)
    }

    /// Ends every session. If there was any it returns true, and the link must be closed: the leader then gives them all
    /// the time that they need to dial again, which it would not if each were closed by itself.
    pub fn let_go(&mut self, cause: impl Fn() -> SessionError) -> bool {
        let sessions =
            Vec::from_iter(self.sessions.iter().filter(|(_, held)| !held.is_ending).map(|(&number, _)| number));
        self.sessions.values_mut().for_each(|held| held.stage = Stage::Unannounced);
        sessions.iter().for_each(|&session| self.end(session, cause()));
        !sessions.is_empty()
    }
}
