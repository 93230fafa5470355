//! An operator's orders about nodes and GPUs.

use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{AllocationId, Change, EndState, GpuUuid, Kind, Node, NodeName, Outcome, Time};

use crate::SchedulerError;
use crate::scheduler::idempotency::record_key;
use crate::scheduler::lifecycle::renewals;
use crate::scheduler::lifecycle::stop::stop;
use crate::scheduler::liveness::describe::edit_condition;
use crate::scheduler::windows::give_up_on_silent_nodes;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};

/// `gpu` is a UUID or an index; `None` means the whole node.
#[derive(Clone, Debug)]
pub enum NodeOperation {
    Drain {
        gpu: Option<String>,
        reason: String,
    },
    /// For a window only, which takes its place in the calendar. No `start` means now.
    DrainFor {
        gpu: Option<String>,
        reason: String,
        start: Option<Time>,
        until: Time,
    },
    Resume {
        gpu: Option<String>,
    },
    DeclareDead,
    Remove,
}

impl Scheduler {
    /// Returns the allocations that held the hardware.
    pub fn operate_on_node(
        &mut self,
        write: &WriteContext,
        name: &NodeName,
        order: NodeOperation,
    ) -> Result<Vec<AllocationId>, SchedulerError> {
        if self.ledger.idempotency_record(write.key_digest()).is_some() {
            return self.once(write, |_, _| Ok(WriteResult::default())).map(|_| Vec::new());
        }
        let checked = self.check_operation(name, &order);
        let (node, gpu) = match order {
            // Its one entry has the key, so a retry can be told its own cause.
            NodeOperation::DrainFor { .. } if checked.is_ok() => checked?,
            _ => self.unless_refused(write, |_, _| checked)?,
        };
        let one_gpu = gpu.is_some();
        let holds_it = |placement: &berth_ledger::Placement| {
            let mut gpus = placement.shares.iter().flat_map(|share| &share.gpus);
            gpu.as_ref().is_none_or(|uuid| gpus.any(|held| held.uuid == *uuid))
        };
        let holders =
            self.ledger.holders(name).filter(|holder| holder.placement().is_some_and(|placement| holds_it(placement)));
        let affected: Vec<_> = holders.map(|holder| holder.id).collect();

        // The key goes in the last entry, so that a retry finishes an order that a failover cut short.
        match order.clone() {
            NodeOperation::DrainFor { reason, start, until, .. } => {
                self.notices.push(format!("operator {} asks for node {name}: {order:?}", write.user));
                return self.book_maintenance(write, (&node, gpu.as_ref()), (start, until), &reason);
            }
            NodeOperation::Drain { reason, .. } => self.decide(|transaction, _| {
                edit_condition(transaction, name, |condition| condition.add_drain(gpu, &reason))
            })?,
            NodeOperation::Resume { .. } => self.decide(|transaction, _| {
                let now = transaction.ledger().header().time;
                edit_condition(transaction, name, |condition| match gpu {
                    Some(gpu) => {
                        condition.gpu_drains.remove(&gpu);
                        condition.resumed_gpus.insert(gpu, now);
                    }
                    None if is_planted(Fault::ResumeReturnsGpus) => {
                        (condition.drain, condition.gpu_drains) = Default::default()
                    }
                    None => (condition.drain, condition.clash) = Default::default(),
                })
            })?,
            NodeOperation::DeclareDead => {
                let (going_on, ending): (Vec<_>, Vec<_>) =
                    affected.iter().partition(|&&id| self.survives_node_death(id, name));
                self.declare_dead(name, &ending)?;
                self.reported.extend(going_on);
            }
            NodeOperation::Remove => self.declare_dead(name, &affected)?,
        }
        self.move_bookings_off(name, false);
        let finished = self.decide(|transaction, contacts| {
            if matches!(order, NodeOperation::Resume { .. }) {
                let is_under_way = |id: &&AllocationId| {
                    let window =
                        transaction.ledger().allocation(**id).filter(|it| it.submission.kind == Kind::Maintenance);
                    window.is_some_and(|it| {
                        it.run().is_some() && it.held_shares().all(|share| share.cores.is_empty() == one_gpu)
                    })
                };
                for &id in Vec::from_iter(affected.iter().filter(is_under_way)) {
                    stop(
                        transaction,
                        contacts,
                        id,
                        Outcome::new(EndState::Completed, format!("ended by {}", write.user)),
                    )?;
                }
            }
            if matches!(order, NodeOperation::Remove) {
                for id in Vec::from_iter(transaction.ledger().holders(name).map(|holder| holder.id)) {
                    let reason = format!("node {name} was removed, and no other had room in its window");
                    // It may have ended with its reservation.
                    if transaction.ledger().live(id)?.is_live() {
                        stop(transaction, contacts, id, Outcome::new(EndState::NodeFail, reason))?;
                    }
                }
                transaction.apply(Change::RemoveNode(name.clone()))?;
            }
            record_key(transaction, write, WriteResult::default())
        });
        finished
            .map_err(|cause| SchedulerError::Unfinished(format!("the order is carried out only in part: {cause}")))?;
        self.notices.push(format!("operator {} ordered for node {name}: {order:?}", write.user));
        Ok(affected)
    }

    /// Refuses as [`NodeOperation::Remove`] would, and changes no node. False for a retry of one that is done.
    pub fn check_removal(&mut self, write: &WriteContext, name: &NodeName) -> Result<bool, SchedulerError> {
        if self.ledger.idempotency_record(write.key_digest()).is_some() {
            return Ok(false);
        }
        let checked = self.check_operation(name, &NodeOperation::Remove);
        self.unless_refused(write, |_, _| checked).map(|_| true)
    }

    /// All that can refuse an order, since it takes several entries. Returns the node, and the GPU that it names.
    fn check_operation(
        &self,
        name: &NodeName,
        order: &NodeOperation,
    ) -> Result<(Arc<Node>, Option<GpuUuid>), SchedulerError> {
        let node = self.ledger.fleet().node(name.as_str()).ok_or_else(|| SchedulerError::UnknownNode(name.clone()))?;
        let gpu = match order {
            NodeOperation::Drain { gpu: Some(gpu), .. } | NodeOperation::DrainFor { gpu: Some(gpu), .. } => {
                Some(find_gpu(node, gpu)?)
            }
            // One that has left the node keeps its drain, in case it returns.
            NodeOperation::Resume { gpu: Some(gpu) } => {
                match node.condition.gpu_drains.keys().find(|it| it.as_str() == gpu) {
                    Some(drained) => Some(drained.clone()),
                    None => Some(find_gpu(node, gpu)?),
                }
            }
            NodeOperation::DeclareDead | NodeOperation::Remove if self.contacts.is_connected(name) => {
                let advice = format!("the agent of node {name} is connected; drain the node, and stop its agent first");
                return Err(SchedulerError::WrongState(advice));
            }
            _ => None,
        };
        Ok((node.clone(), gpu))
    }

    /// The agent has heard of the resume that was ordered `at` that time.
    pub fn confirm_resume(&mut self, name: &NodeName, gpu: &GpuUuid, at: Time) {
        let node = self.ledger.fleet().node(name.as_str());
        if node.is_some_and(|node| node.condition.resumed_gpus.get(gpu) == Some(&at)) {
            self.decide_or_report(|transaction, _| {
                edit_condition(transaction, name, |condition| _ = condition.resumed_gpus.remove(gpu))
            });
        }
    }

    /// A running reservation goes on with its other nodes.
    fn survives_node_death(&self, id: AllocationId, dying: &NodeName) -> bool {
        let is_left = |name: &NodeName| self.ledger.fleet().node(name.as_str()).is_some_and(|it| !it.condition.dead);
        self.ledger.allocation(id).is_some_and(|it| {
            renewals::running_reservation(it).is_some()
                && it.held_shares().any(|share| share.node != *dying && is_left(&share.node))
        })
    }

    fn declare_dead(&mut self, name: &NodeName, holders: &[AllocationId]) -> Result<(), SchedulerError> {
        self.decide(|transaction, contacts| {
            edit_condition(transaction, name, |condition| (condition.silent, condition.dead) = (true, true))?;
            holders.iter().try_for_each(|&id| give_up_on_silent_nodes(transaction, contacts, id))
        })?;
        self.contacts.forget(name);
        Ok(())
    }
}

fn find_gpu(node: &Node, wanted: &str) -> Result<GpuUuid, SchedulerError> {
    let gpu = node.spec.gpus.iter().find(|gpu| gpu.uuid.as_str() == wanted || wanted.parse() == Ok(gpu.index));
    let unknown =
        || SchedulerError::UnknownGpu { node: node.spec.name.clone(), gpu: wanted.chars().take(100).collect() };
    Ok(gpu.ok_or_else(unknown)?.uuid.clone())
}
