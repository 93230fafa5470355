//! Agents that launch each job at once, and release it the moment that it ends.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Allocation, AllocationId, Exit, NodeName, NodeSpec, Span, Time};

use crate::error::SchedulerError;
use crate::scheduler::{AttemptReport, Ending, EndingCause, Inventory, Scheduler};

#[derive(Default)]
pub(super) struct Agents {
    attempts: BTreeMap<NodeName, Vec<AttemptReport>>,
    endings: BTreeMap<(Time, AllocationId), (Ending, Vec<NodeName>)>,
    with_news: BTreeSet<NodeName>,
}

impl Agents {
    pub fn connect(
        scheduler: &mut Scheduler,
        nodes: impl IntoIterator<Item = NodeSpec>,
    ) -> Result<Self, SchedulerError> {
        for spec in nodes {
            scheduler.connect(Inventory::of(spec), Vec::new())?;
        }
        Ok(Self::default())
    }

    pub fn launch(&mut self, allocation: &Allocation, run_time: Span) {
        let Some((run, deadline)) = allocation.run().zip(allocation.deadline()) else { return };
        let (end, cause, exit) = match run.started + run_time {
            end if end <= deadline => (end, EndingCause::Exited, Exit::Code(0)),
            _ => (deadline, EndingCause::Deadline, Exit::Signal(15)),
        };
        let nodes = Vec::from_iter(run.placement.shares.iter().map(|share| share.node.clone()));
        for node in &nodes {
            self.attempts.entry(node.clone()).or_default().push(AttemptReport {
                epoch: run.epoch,
                allocation: allocation.id,
                number: allocation.attempt,
                steps: [(0, None)].into(),
                released: false,
                share: None,
                stored_end: deadline,
                ..AttemptReport::default()
            });
        }
        self.with_news.extend(nodes.iter().cloned());
        let ending = Ending { cause, exit: Some(exit), detail: String::new(), ran: true, stops_step: false };
        self.endings.insert((end, allocation.id), (ending, nodes));
    }

    pub fn forget(&mut self, ended: &Allocation) {
        for share in ended.placement().into_iter().flat_map(|placement| &placement.shares) {
            self.attempts.entry(share.node.clone()).or_default().retain(|attempt| attempt.allocation != ended.id);
        }
    }

    pub fn next_ending(&self) -> Option<Time> {
        self.endings.first_key_value().map(|(&(time, _), _)| time)
    }

    pub fn have_news(&self, now: Time) -> bool {
        !self.with_news.is_empty() || self.next_ending().is_some_and(|end| end <= now)
    }

    /// Ends the jobs whose time has come. Only the nodes on which something has changed send a heartbeat.
    pub fn report(&mut self, scheduler: &mut Scheduler) -> Result<(), SchedulerError> {
        while let Some(first) = self.endings.first_entry().filter(|first| first.key().0 <= scheduler.now()) {
            let ((_, id), (ending, nodes)) = first.remove_entry();
            for node in nodes {
                let attempts = self.attempts.get_mut(&node).into_iter().flatten();
                for attempt in attempts.filter(|attempt| attempt.allocation == id) {
                    (attempt.steps, attempt.released) = ([(0, Some(ending.clone()))].into(), true);
                }
                self.with_news.insert(node);
            }
        }
        while let Some(node) = self.with_news.pop_first() {
            scheduler.heartbeat(&node, None, self.attempts.get(&node).cloned())?;
        }
        Ok(())
    }
}
