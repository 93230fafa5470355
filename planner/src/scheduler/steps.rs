//! Commands run inside an allocation that is already running.

use std::collections::BTreeSet;

use berth_ledger::{Action, AllocationId, NodeName, Phase, Placement, Share};

use super::booking::site;
use super::{Scheduler, Write, Written};
use crate::Rejection;

/// Which of an allocation's nodes a step uses, and for how many tasks.
#[derive(Clone, Debug, Default)]
pub struct StepLayout {
    pub named_nodes: BTreeSet<NodeName>,
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
}

impl StepLayout {
    /// Tasks go first where the allocation has its own, and then wherever a CPU is left.
    pub fn tasks_on(&self, placement: &Placement) -> Result<Vec<(NodeName, u32)>, String> {
        if let Some(stranger) = self.named_nodes.iter().find(|node| placement.share_index(node).is_none()) {
            return Err(format!("node {stranger} is not one of its nodes"));
        }
        let mut shares: Vec<&Share> = placement.shares.iter().collect();
        shares.sort_by_key(|share| !self.named_nodes.contains(&share.node));
        let enough_for = |tasks: u32| {
            let mut missing = tasks;
            let last = shares.iter().position(|share| {
                missing = missing.saturating_sub(share.tasks);
                missing == 0
            });
            last.map_or(shares.len(), |at| at + 1)
        };
        let count = match (self.nodes, self.named_nodes.len()) {
            (Some(nodes), _) => nodes as usize,
            (None, 0) => enough_for(self.tasks.unwrap_or(1)),
            (None, named) => named,
        };
        let shares = shares.get(..count).ok_or_else(|| format!("it has {} nodes, not {count}", shares.len()))?;
        let total = self.tasks.unwrap_or(count as u32);
        let cpus: u64 = shares.iter().map(|share| u64::from(share.cpus.max(share.tasks))).sum();
        if count == 0 || !(count as u64..=cpus).contains(&total.into()) {
            return Err(format!("{count} of its nodes can run {count} to {cpus} tasks, not {total}"));
        }
        let mut tasks = vec![1; count];
        let mut left = total - count as u32;
        for ceiling in [|share: &Share| share.tasks, |share: &Share| share.cpus] {
            for (share, tasks) in shares.iter().zip(&mut tasks) {
                let more = left.min(ceiling(share).saturating_sub(*tasks));
                *tasks += more;
                left -= more;
            }
        }
        Ok(shares.iter().map(|share| share.node.clone()).zip(tasks).collect())
    }
}

impl Scheduler {
    pub fn exec(&mut self, write: &Write, id: AllocationId, layout: &StepLayout) -> Result<Written, Rejection> {
        self.once(write, |transaction, contacts| {
            // The command runs as the allocation's user, so not even an operator may start one for another.
            let allocation = Write { is_operator: false, ..write.clone() }.managed(transaction.ledger(), id)?;
            let refuse = |cause| Rejection::WrongState(format!("allocation {id} cannot run this command: {cause}"));
            let run = match &allocation.phase {
                Phase::Running(run) => run,
                Phase::Booked(placement) => return Err(refuse(format!("it starts at {}", placement.window.start))),
                _ => return Err(refuse(format!("it is {}", allocation.state()))),
            };
            if allocation.deadline().is_some_and(|deadline| deadline <= site(transaction).now) {
                return Err(refuse("its time is up, and its devices are being handed over".to_owned()));
            }
            let tasks = layout.tasks_on(&run.placement).map_err(refuse)?;
            let is_over = |node| contacts.report(node, &allocation).is_some_and(|report| report.released);
            if let Some((node, _)) = tasks.iter().find(|(node, _)| is_over(node)) {
                return Err(refuse(format!("it has finished on node {node}")));
            }
            transaction.update(id, Action::AddStep { tasks })?;
            Ok(Written { allocation: Some(id), step: run.last_step + 1 })
        })
    }
}
