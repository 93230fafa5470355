//! Admits a new policy, and keeps the nodes in the partitions that it lists them in.

use std::collections::BTreeSet;

use berth_ledger::{Change, InvalidPolicy, Label, Ledger, NodeName, NodeSpec, Policy};

use crate::SchedulerError;
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};

impl Scheduler {
    pub fn set_policy(&mut self, write: &WriteContext, policy: Policy) -> Result<WriteResult, SchedulerError> {
        self.capacity_freed = true;
        let regroups = policy.sharing.partitions != self.ledger.policy().sharing.partitions;
        let changes_access = policy.sharing != self.ledger.policy().sharing;
        let written = self.once(write, |transaction, contacts| {
            policy.validate()?;
            check_nodes(transaction.ledger(), contacts, &policy)?;
            transaction.apply(Change::SetPolicy(policy.with_changed_keys_set()))?;
            Ok(WriteResult::default())
        })?;
        if changes_access {
            self.troubled.extend(self.ledger.fleet().nodes().map(|node| node.spec.name.clone()));
        }
        if regroups {
            self.review_all();
            // A node that is out of reach is described again when its agent returns.
            let nodes = self.ledger.fleet().nodes().filter(|node| !node.condition.silent);
            for name in Vec::from_iter(nodes.map(|node| node.spec.name.clone())) {
                // The policy has taken effect, so this is no answer for its caller.
                if let Err(cause) = self.describe_node(&name) {
                    self.notices.push(format!("node {name} keeps its earlier partitions: {cause}"));
                }
            }
        }
        Ok(written)
    }
}

fn check_nodes(ledger: &Ledger, contacts: &NodeSessions, policy: &Policy) -> Result<(), InvalidPolicy> {
    ledger.fleet().nodes().try_for_each(|node| {
        let name = &node.spec.name;
        let own =
            contacts.session(name).map(|session| session.inventory.spec.partitions.clone()).unwrap_or_else(|| {
                &node.spec.partitions - &BTreeSet::from_iter(ledger.policy().sharing.partitions_of(name))
            });
        partitions_under(policy, name, own).map(drop).map_err(|cause| InvalidPolicy { key: "partitions".into(), cause })
    })
}

/// A node's own partitions and those that the policy lists it in, or why they are too many.
pub(crate) fn partitions_under(
    policy: &Policy,
    node: &NodeName,
    mut own: BTreeSet<Label>,
) -> Result<BTreeSet<Label>, String> {
    let (named_itself, most) = (own.len(), NodeSpec::MAX_LABELS as usize);
    own.extend(policy.sharing.partitions_of(node));
    match own.len() {
        count if count > most.max(named_itself) => Err(format!(
            "with the {named_itself} in its own settings, the policy puts node {node} in {count} partitions; \
             a node may be in up to {most}"
        )),
        _ => Ok(own),
    }
}
