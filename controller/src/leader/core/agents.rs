//! What agents' sessions tell the leader, and which session speaks for each node.
//!
//! Sessions are fenced here, in the order of the commands, so a replaced one can never overwrite its successor's news.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use berth_ledger::{Allocation, ClockCount, Epoch, GpuUuid, NodeName, Time};
use berth_planner::{AttemptReport, Inventory, Scheduler, SchedulerError};

/// Unique among the sessions of one leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

/// The parts of a heartbeat that have changed since the last one.
#[derive(Default)]
pub struct AgentNews {
    pub inventory: Option<Inventory>,
    pub attempts: Option<Vec<AttemptReport>>,
    /// After a restore: the epoch whose request for results `attempts` answer.
    pub results_epoch: Option<Epoch>,
    /// After a restore: the committed records of the allocations that `attempts` name.
    pub records: Vec<Arc<Allocation>>,
}

pub enum AgentCommand {
    /// A session's first heartbeat. It replaces any earlier session of the same agent.
    Open {
        session: SessionId,
        inventory: Inventory,
        attempts: Vec<AttemptReport>,
        results_epoch: Option<Epoch>,
        records: Vec<Arc<Allocation>>,
        clock_count: Option<ClockCount>,
    },
    Heartbeat {
        session: SessionId,
        node: NodeName,
        news: AgentNews,
    },
    /// The agent has acted on the resume of a GPU that an operator ordered `at` that time.
    ConfirmResume {
        node: NodeName,
        gpu: GpuUuid,
        at: Time,
    },
    Close {
        session: SessionId,
        node: NodeName,
    },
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
    /// It now speaks for its node, and must be woken whenever that node's orders may have changed.
    Opened,
    /// A later session has taken its place, so it must end.
    Replaced,
    /// Its node was declared dead or removed while its connection stood still, so it must end.
    Lapsed,
    /// Another agent has claimed its node. It must be woken, so that its own agent hears of that.
    Challenged,
}

#[derive(Default)]
pub(super) struct CurrentSessions(HashMap<NodeName, SessionId>);

impl CurrentSessions {
    fn is_current(&self, node: &NodeName, session: SessionId) -> bool {
        self.0.get(node) == Some(&session)
    }

    /// Takes a heartbeat that has no news. Its session has answered it already.
    pub fn pulse(&self, scheduler: &mut Scheduler, node: &NodeName, session: SessionId) -> Option<SessionEvent> {
        let has_lapsed = self.is_current(node, session) && scheduler.heartbeat(node, None, None).is_err();
        has_lapsed.then_some(SessionEvent::Lapsed)
    }

    pub fn execute(
        &mut self,
        command: AgentCommand,
        scheduler: &mut Scheduler,
        mut notify: impl FnMut(SessionId, SessionEvent),
    ) -> Result<(), SchedulerError> {
        match command {
            AgentCommand::Open { session, inventory, attempts, results_epoch, records, clock_count } => {
                let node = inventory.spec.name.clone();
                scheduler.report_clock_count(&node, clock_count);
                if let Err(error) = scheduler.connect(inventory, attempts) {
                    let is_rival = matches!(error, SchedulerError::ClonedAgent { .. } | SchedulerError::NameTaken(_));
                    if is_rival && let Some(&current) = self.0.get(&node) {
                        notify(current, SessionEvent::Challenged);
                    }
                    return Err(error);
                }
                scheduler.report_results(&node, results_epoch, records);
                if let Some(earlier) = self.0.insert(node, session) {
                    notify(earlier, SessionEvent::Replaced);
                }
                notify(session, SessionEvent::Opened);
            }
            AgentCommand::Heartbeat { session, node, news } => {
                if self.is_current(&node, session) {
                    scheduler.heartbeat(&node, news.inventory, news.attempts)?;
                    scheduler.report_results(&node, news.results_epoch, news.records);
                }
            }
            AgentCommand::ConfirmResume { node, gpu, at } => scheduler.confirm_resume(&node, &gpu, at),
            AgentCommand::Close { session, node } => {
                if self.is_current(&node, session) {
                    self.0.remove(&node);
                    scheduler.disconnect(&node);
                }
            }
        }
        Ok(())
    }
}
