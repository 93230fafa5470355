//! The partitions that are open to a request, by its user, its account and its time limit.

use std::collections::BTreeSet;

use berth_ledger::{InvalidRequest, Label, NodeSpec, Request, Resources, UserName};

use crate::error::{ClosedPartition, PolicyError, SchedulerError};
use crate::placement::PlanContext;

pub(super) struct Partitions<'a> {
    pub context: PlanContext<'a>,
    pub user: &'a UserName,
    pub request: &'a Request,
}

impl Partitions<'_> {
    fn why_closed(&self, name: &Label) -> Option<ClosedPartition> {
        let (policy, account) = (self.context.policy, self.request.options.account.as_ref());
        if policy.sharing.partitions.get(name).is_some_and(|rules| !rules.is_open_to(self.user, account)) {
            return Some(ClosedPartition::NotOpenToUser { partition: name.clone(), user: self.user.clone() });
        }
        let (asked, max) = (self.request.limit, policy.max_limit_in(Some(name)));
        (asked > max).then(|| ClosedPartition::LimitTooLong { partition: name.clone(), max, asked })
    }

    /// The error, if its limit is too long for the nodes that are in no partition.
    fn too_long_outside(&self) -> Option<InvalidRequest> {
        let (asked, most) = (self.request.limit, self.context.policy.max_limit_in(None));
        (asked > most).then_some(InvalidRequest::LimitTooLong { asked, most })
    }

    /// Refuses a limit that no partition allows.
    pub fn check_limit(&self) -> Result<(), InvalidRequest> {
        let (policy, asked) = (self.context.policy, self.request.limit);
        if self.too_long_outside().is_none() {
            return Ok(());
        }
        let limits = policy.sharing.partitions.keys().map(|name| policy.max_limit_in(Some(name)));
        let most = limits.fold(policy.max_limit_in(None), Ord::max);
        if asked > most { Err(InvalidRequest::LimitTooLong { asked, most }) } else { Ok(()) }
    }

    /// A node may be used through any one of its partitions that the request allows.
    pub fn check_node(&self, node: &NodeSpec) -> Result<(), SchedulerError> {
        let asked = &self.request.resources.partitions;
        let mut closed = Vec::new();
        for name in node.partitions.iter().filter(|name| asked.is_empty() || asked.contains(*name)) {
            let Some(cause) = self.why_closed(name) else { return Ok(()) };
            closed.push(cause);
        }
        if closed.is_empty() {
            return self.too_long_outside().map_or(Ok(()), |cause| Err(cause.into()));
        }
        Err(PolicyError::NodeClosed { node: node.name.clone(), partitions: closed }.into())
    }

    /// The resources, kept to the open partitions, if any is closed. A request that names no partition may use any
    /// node but those whose partitions are all closed to it.
    pub fn narrowed(&self) -> Result<Option<Resources>, SchedulerError> {
        let (fleet, asked) = (self.context.fleet, &self.request.resources);
        let samples = || fleet.classes().map(|class| &class.sample);
        let candidates: BTreeSet<&Label> = if asked.partitions.is_empty() {
            samples().flat_map(|node| &node.partitions).collect()
        } else {
            asked.partitions.iter().collect()
        };
        let closed = Vec::from_iter(candidates.iter().filter_map(|name| self.why_closed(name)));
        let too_long_outside = self.too_long_outside();
        if closed.is_empty() && too_long_outside.is_none() {
            return Ok(None);
        }
        for node in asked.named_nodes.iter().filter_map(|name| fleet.node(name.as_str())) {
            self.check_node(&node.spec)?;
        }

        let mut resources = Resources::clone(asked);
        let is_open = |name: &Label| self.why_closed(name).is_none();
        let may_use_nodes_outside = asked.partitions.is_empty()
            && too_long_outside.is_none()
            && samples().any(|node| node.partitions.is_empty());
        if may_use_nodes_outside {
            // A list of partitions would shut those nodes out, so the closed nodes are excluded by name instead.
            let is_closed = |node: &&NodeSpec| !node.partitions.is_empty() && !node.partitions.iter().any(is_open);
            let closed_nodes = fleet.nodes().map(|node| &node.spec).filter(is_closed);
            resources.excluded_nodes.extend(closed_nodes.map(|node| node.name.clone()));
        } else {
            resources.partitions = candidates.into_iter().filter(|name| is_open(name)).cloned().collect();
            if resources.partitions.is_empty() {
                return Err(match too_long_outside {
                    Some(cause) if closed.is_empty() => cause.into(),
                    _ => PolicyError::NoPartitionOpen(closed).into(),
                });
            }
        }
        // Its lists may have grown too long.
        resources.validate()?;
        Ok(Some(resources))
    }
}
