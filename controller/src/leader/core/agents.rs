//! What agents' sessions tell the leader, and which session speaks for each node.
//!
//! Sessions are fenced here, in the order of the commands, so a replaced one can never overwrite its successor's news.
//! The ledger names each node's session too, which fences it under later leaders and at the controller that holds it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_ledger::{Allocation, ClockCount, Epoch, GpuUuid, NodeName, Time};
use berth_planner::{Absence, AttemptReport, Inventory, Scheduler, SchedulerError};

use super::moves::{Followers, LinkId, Moves};

/// A session, as it is known on one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub link: LinkId,
    /// It stays the same on every link, and no other session of any controller has it.
    pub number: u64,
}

/// The parts of a heartbeat that have changed since the last one.
#[derive(Default)]
pub struct AgentNews {
    pub inventory: Option<Inventory>,
    pub attempts: Option<Vec<AttemptReport>>,
    /// After a restore: the epoch whose request for results `attempts` answer.
    pub results_epoch: Option<Epoch>,
    /// After a restore: the committed records of the allocations that `attempts` name.
    pub records: Vec<Arc<Allocation>>,
    /// The GPUs whose resumes the agent has acted on, with the time at which an operator ordered each.
    pub confirmed_resumes: Vec<(GpuUuid, Time)>,
}

#[allow(clippy::large_enum_variant, reason = "a command travels in a box")]
pub enum AgentCommand {
    /// A session's first news on a link. Unless it `is_resumed`, it replaces any earlier session of the same agent.
    Open {
        session: SessionId,
        inventory: Inventory,
        news: AgentNews,
        is_resumed: bool,
        clock_count: Option<ClockCount>,
    },
    Heartbeat {
        session: SessionId,
        node: NodeName,
        news: AgentNews,
    },
    Close {
        session: SessionId,
        node: NodeName,
    },
    /// Nothing has come over the link for a while. Its sessions go on if it is heard again.
    LinkQuiet(LinkId),
    LinkClosed(LinkId),
    /// Asks some agents to move, if the leader or a follower holds more than its share.
    Rebalance(Followers),
}

impl AgentCommand {
    /// A restarted agent may have forgotten what it reported, so its first orders must show what came of that report.
    /// No other reply to an agent rests on a commit.
    pub(super) fn awaits_commit(&self) -> bool {
        matches!(self, Self::Open { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionEvent {
    /// It now speaks for its node.
    Opened,
    /// It must end: another has taken its place, or its node was declared dead or removed while it stood still.
    Lapsed,
    /// It must end, and send its agent to this member.
    Move(u64),
}

#[derive(Default)]
pub(super) struct CurrentSessions {
    by_node: HashMap<NodeName, SessionId>,
    by_link: BTreeMap<LinkId, BTreeSet<NodeName>>,
    moves: Moves,
}

impl CurrentSessions {
    fn is_current(&self, node: &NodeName, session: SessionId) -> bool {
        self.by_node.get(node) == Some(&session)
    }

    fn remove(&mut self, node: &NodeName) -> Option<SessionId> {
        let session = self.by_node.remove(node)?;
        self.by_link.get_mut(&session.link)?.remove(node);
        Some(session)
    }

    /// Takes a heartbeat that has no news. Its session has answered it already.
    pub fn pulse(&self, scheduler: &mut Scheduler, node: &NodeName, session: SessionId) -> Option<SessionEvent> {
        let has_lapsed = !self.is_current(node, session) || scheduler.heartbeat(node, None, None).is_err();
        has_lapsed.then_some(SessionEvent::Lapsed)
    }

    /// A session that has lapsed is refused with [`SchedulerError::UnknownNode`].
    pub fn execute(
        &mut self,
        command: AgentCommand,
        scheduler: &mut Scheduler,
        mut notify: impl FnMut(SessionId, SessionEvent),
    ) -> Result<(), SchedulerError> {
        match command {
            AgentCommand::Open { session, inventory, mut news, is_resumed, clock_count } => {
                let node = inventory.spec.name.clone();
                if self.has_lapsed(scheduler, &node, session, is_resumed) {
                    return Err(SchedulerError::UnknownNode(node));
                }
                scheduler.report_clock_count(&node, clock_count);
                scheduler.connect(inventory, news.attempts.take().unwrap_or_default())?;
                pass_on_the_rest(scheduler, &node, news);
                self.remove(&node);
                self.moves.note_arrival(&node, session.link.member, scheduler.now());
                self.by_link.entry(session.link).or_default().insert(node.clone());
                self.by_node.insert(node, session);
                notify(session, SessionEvent::Opened);
            }
            AgentCommand::Heartbeat { session, node, mut news } => {
                if !self.is_current(&node, session) {
                    return Err(SchedulerError::UnknownNode(node));
                }
                scheduler.heartbeat(&node, news.inventory.take(), news.attempts.take())?;
                pass_on_the_rest(scheduler, &node, news);
            }
            AgentCommand::Close { session, node } => {
                if self.is_current(&node, session) {
                    self.remove(&node);
                    scheduler.disconnect(&node);
                }
            }
            AgentCommand::LinkQuiet(link) => {
                let nodes = Vec::from_iter(self.by_link.get(&link).into_iter().flatten().cloned());
                scheduler.await_return(&nodes, Absence::Orphaned);
            }
            AgentCommand::LinkClosed(link) => {
                let nodes = Vec::from_iter(self.by_link.remove(&link).into_iter().flatten());
                nodes.iter().for_each(|node| _ = self.by_node.remove(node));
                scheduler.await_return(&nodes, Absence::Orphaned);
            }
            AgentCommand::Rebalance(followers) => {
                for (node, member) in self.moves.choose(&followers, &self.by_link, scheduler.now()) {
                    if let Some(session) = self.remove(&node) {
                        scheduler.await_return(&[node], Absence::Moving);
                        notify(session, SessionEvent::Move(member));
                    }
                }
            }
        }
        Ok(())
    }

    /// A controller may not have heard yet that its agent went elsewhere, and an old link may still be read.
    fn has_lapsed(&self, scheduler: &Scheduler, node: &NodeName, session: SessionId, is_resumed: bool) -> bool {
        let admitted = scheduler.ledger().fleet().node(node.as_str()).map(|known| known.condition.session);
        let is_on_later_link = |current: &SessionId| current.number == session.number && current.link > session.link;
        is_resumed && admitted != Some(session.number) || self.by_node.get(node).is_some_and(is_on_later_link)
    }
}

/// What follows the inventory and the attempts.
fn pass_on_the_rest(scheduler: &mut Scheduler, node: &NodeName, news: AgentNews) {
    scheduler.report_results(node, news.results_epoch, news.records);
    news.confirmed_resumes.iter().for_each(|(gpu, at)| scheduler.confirm_resume(node, gpu, *at));
}
