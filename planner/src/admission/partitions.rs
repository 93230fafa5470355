//! The partitions that are open to a request, by its user, its account and its limit.

use std::collections::BTreeSet;

use berth_ledger::{InvalidRequest, Label, NodeSpec, Request, Resources, UserName};

use super::refuse;
use crate::{PlanContext, SchedulerError};

pub(super) struct Partitions<'a> {
    pub site: PlanContext<'a>,
    pub user: &'a UserName,
    pub request: &'a Request,
}

impl Partitions<'_> {
    fn why_closed(&self, name: &Label) -> Option<String> {
        let (policy, user, Request { limit, options: terms, .. }) = (self.site.policy, self.user, self.request);
        let most = policy.max_limit_in(Some(name));
        match policy.sharing.partitions.get(name) {
            Some(rules) if !rules.is_open_to(user, terms.account.as_ref()) => {
                Some(format!("partition {name} is not open to {user}"))
            }
            _ => (*limit > most).then(|| format!("partition {name} allows a limit of {most} at most, not {limit}")),
        }
    }

    fn too_long_outside(&self) -> Option<InvalidRequest> {
        let (asked, most) = (self.request.limit, self.site.policy.max_limit_in(None));
        (asked > most).then_some(InvalidRequest::LimitTooLong { asked, most })
    }

    /// Refuses a limit that no partition allows.
    pub fn check_limit(&self) -> Result<(), SchedulerError> {
        let (policy, asked) = (self.site.policy, self.request.limit);
        if self.too_long_outside().is_none() {
            return Ok(());
        }
        let longest = policy.sharing.partitions.keys().map(|name| policy.max_limit_in(Some(name)));
        let most = longest.fold(policy.max_limit_in(None), Ord::max);
        if asked > most { Err(InvalidRequest::LimitTooLong { asked, most }.into()) } else { Ok(()) }
    }

    pub fn check_node(&self, node: &NodeSpec) -> Result<(), SchedulerError> {
        let asked = &self.request.resources.partitions;
        let through = node.partitions.iter().filter(|name| asked.is_empty() || asked.contains(*name));
        match through.map(|name| self.why_closed(name)).collect::<Option<Vec<_>>>() {
            None => Ok(()),
            Some(causes) if causes.is_empty() => self.too_long_outside().map_or(Ok(()), |cause| Err(cause.into())),
            Some(causes) => refuse(format!("node {} cannot be used: {}", node.name, causes.join("; "))),
        }
    }

    /// The resources, kept to the open partitions, if any is closed. A request that names no partition may use any
    /// node but those whose partitions are all closed to it.
    pub fn narrowed(&self) -> Result<Option<Resources>, SchedulerError> {
        let (fleet, asked) = (self.site.fleet, &self.request.resources);
        let samples = || fleet.classes().map(|class| &class.sample);
        let candidates: BTreeSet<&Label> = match asked.partitions.is_empty() {
            true => samples().flat_map(|node| &node.partitions).collect(),
            false => asked.partitions.iter().collect(),
        };
        let causes: Vec<_> = candidates.iter().filter_map(|name| self.why_closed(name)).collect();
        let too_long_outside = self.too_long_outside();
        if causes.is_empty() && too_long_outside.is_none() {
            return Ok(None);
        }
        let mut named = asked.named_nodes.iter().filter_map(|name| fleet.node(name.as_str()));
        named.try_for_each(|node| self.check_node(&node.spec))?;
        let (mut resources, is_open) = (asked.clone(), |name: &&Label| self.why_closed(name).is_none());
        if asked.partitions.is_empty() && too_long_outside.is_none() && samples().any(|node| node.partitions.is_empty())
        {
            let nodes = fleet.nodes().map(|node| &node.spec);
            let barred =
                nodes.filter(|node| !node.partitions.is_empty() && !node.partitions.iter().any(|name| is_open(&name)));
            resources.excluded_nodes.extend(barred.map(|node| node.name.clone()));
        } else {
            resources.partitions = candidates.into_iter().filter(is_open).cloned().collect();
            match too_long_outside.filter(|_| causes.is_empty()) {
                _ if !resources.partitions.is_empty() => {}
                Some(cause) => return Err(cause.into()),
                None => return refuse(causes.join("; ")),
            }
        }
        // Its lists may have grown.
        resources.validate()?;
        Ok(Some(resources))
    }
}
