//! From what a user asks to what the ledger keeps: the policy fills in the account, the partitions and the limit, or
//! refuses.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{
    JobName, Kind, Label, Limit, NodeSpec, Partition, Policy, RequestKey, Resources, Span, Submission, Terms, UserName,
    Wish,
};

use crate::{Rejection, Site};

/// A new allocation, as its user describes it.
#[derive(Clone, Debug)]
pub struct Draft {
    pub kind: Kind,
    pub name: JobName,
    pub wish: Wish,
}

fn refuse<T>(cause: String) -> Result<T, Rejection> {
    Err(Rejection::AgainstPolicy(cause))
}

impl Draft {
    pub(crate) fn submit(self, site: Site, user: UserName, key: RequestKey) -> Result<Arc<Submission>, Rejection> {
        let Self { kind, name, mut wish } = self;
        wish.validate()?;
        check_terms_suit(&kind, &wish.terms)?;
        wish.terms.account = account(site.policy, &user, wish.terms.account.take())?;
        if wish.terms.within.is_some() {
            enter_reservation(site, &user, &mut wish)?;
        } else {
            if wish.resources.partitions.is_empty() {
                let defaults = site.policy.sharing.partitions.iter().filter(|(_, rules)| rules.is_default);
                wish.resources.partitions.extend(defaults.map(|(name, _)| name.clone()));
            }
            limit_by_partition(site, &mut wish);
        }
        let mut request = wish.resolve(site.policy, site.now)?;
        if request.terms.within.is_none() {
            let closed = |rules: &Partition| match rules.max_limit.filter(|&most| request.limit > most) {
                _ if !rules.is_open_to(&user, request.terms.account.as_ref()) => Some(format!("is not open to {user}")),
                most => most.map(|most| format!("allows a limit of {most} at most, not {}", request.limit)),
            };
            keep_to_open_partitions(site, &mut request.resources, &closed)?;
            // That may have lengthened its lists.
            request.resources.validate()?;
        }
        Ok(Arc::new(Submission { kind, user, name, key, request: Arc::new(request) }))
    }
}

pub(crate) fn check_terms_suit(kind: &Kind, terms: &Terms) -> Result<(), Rejection> {
    let for_jobs = [
        (terms.within.is_some(), "lie inside another"),
        (terms.preemptible, "be preemptible"),
        (terms.array.is_some(), "be an array"),
        (terms.hold, "be held"),
    ];
    let cause = match for_jobs.into_iter().find(|(is_set, _)| *is_set && !kind.is_job()) {
        Some((_, what)) => format!("a reservation cannot {what}"),
        None if kind.is_job() && !terms.shared_with.is_empty() => "only a reservation can be shared".to_owned(),
        None => return Ok(()),
    };
    Err(berth_ledger::BadRequest::Contradiction(cause).into())
}

fn account(policy: &Policy, user: &UserName, asked: Option<Label>) -> Result<Option<Label>, Rejection> {
    let (accounts, own) = (&policy.sharing.accounts, policy.sharing.users.get(user));
    let open = accounts.iter().filter(|(_, account)| account.users.is_empty() || account.users.contains(user));
    let Some(asked) = asked else {
        let listing = accounts.iter().find(|(_, account)| account.users.contains(user));
        return Ok(own.and_then(|own| own.account.clone()).or(listing.map(|(name, _)| name.clone())));
    };
    let open: Vec<_> = open.map(|(name, _)| name.as_str()).collect();
    match open[..] {
        _ if accounts.is_empty() || open.contains(&asked.as_str()) => Ok(Some(asked)),
        [] => refuse(format!("{user} may not use the account {asked}, or any other; leave it out")),
        _ => refuse(format!(
            "{user} may not use the account {asked}; choose from: {}",
            open[..open.len().min(20)].join(", ")
        )),
    }
}

/// A job that names no limit may use what is left of the reservation.
fn enter_reservation(site: Site, user: &UserName, wish: &mut Wish) -> Result<(), Rejection> {
    let Some(id) = wish.terms.within else { return Ok(()) };
    let reservation = site.ledger.allocation(id).ok_or(Rejection::NotLive(id))?;
    let Submission { kind, user: owner, request, .. } = &*reservation.submission;
    let wrong_state = |cause: String| Err(Rejection::WrongState(format!("allocation {id} cannot take jobs: {cause}")));
    if *kind != Kind::Reservation {
        return wrong_state("it is not a reservation".into());
    }
    if owner != user && !request.terms.shared_with.contains(user) {
        return Err(Rejection::NotOwner { id, owner: owner.clone() });
    }
    if reservation.outcome().is_some() || reservation.placement().is_none() {
        return wrong_state(format!("it is {}", reservation.state()));
    }
    if matches!(wish.limit, Limit::Default | Limit::Longest) {
        let usual = if wish.limit == Limit::Default { site.policy.default_limit } else { site.policy.max_limit };
        wish.limit = Limit::Exactly(usual.min(request.limit));
        wish.terms.least_time.get_or_insert(Span::from_secs(1));
    }
    Ok(())
}

/// Where the request leaves the limit open, the partitions that it could run in decide: the most generous of them.
fn limit_by_partition(site: Site, wish: &mut Wish) {
    let policy = site.policy;
    let limit_in = |name: Option<&Label>| {
        let rules = name.and_then(|name| policy.sharing.partitions.get(name));
        let longest = rules.and_then(|rules| rules.max_limit).unwrap_or(policy.max_limit);
        match wish.limit {
            Limit::Default => {
                Some(rules.and_then(|rules| rules.default_limit).unwrap_or(policy.default_limit).min(longest))
            }
            Limit::Longest => Some(longest),
            Limit::Exactly(_) | Limit::Until(_) => None,
        }
    };
    let of_node = |node: &'_ NodeSpec| {
        node.partitions.iter().map(Some).chain(node.partitions.is_empty().then_some(None)).filter_map(limit_in).max()
    };
    let limit = match wish.resources.partitions.is_empty() {
        true => site.fleet.classes().filter_map(|class| of_node(&class.sample)).max(),
        false => wish.resources.partitions.iter().map(Some).filter_map(limit_in).max(),
    };
    wish.limit = limit.map_or(wish.limit, Limit::Exactly);
}

/// A request that names no partition may use any node but those whose partitions are all closed to it.
fn keep_to_open_partitions(
    site: Site,
    resources: &mut Resources,
    closed: &dyn Fn(&Partition) -> Option<String>,
) -> Result<(), Rejection> {
    let why_closed =
        |name: &Label| Some(format!("partition {name} {}", closed(site.policy.sharing.partitions.get(name)?)?));
    let samples = || site.fleet.classes().map(|class| &class.sample);
    let candidates: BTreeSet<&Label> = match resources.partitions.is_empty() {
        true => samples().flat_map(|node| &node.partitions).collect(),
        false => resources.partitions.iter().collect(),
    };
    let causes: Vec<_> = candidates.iter().filter_map(|name| why_closed(name)).collect();
    if causes.is_empty() {
        return Ok(());
    }
    let is_open = |name: &&Label| why_closed(name).is_none();
    for node in resources.named_nodes.iter().filter_map(|name| site.fleet.node(name.as_str())) {
        let asked = Vec::from_iter(node.spec.partitions.iter().filter(|name| candidates.contains(name)));
        if !asked.is_empty() && !asked.iter().any(is_open) {
            let causes = Vec::from_iter(asked.into_iter().filter_map(why_closed));
            return refuse(format!("node {} cannot be used: {}", node.spec.name, causes.join("; ")));
        }
    }
    if resources.partitions.is_empty() && samples().any(|node| node.partitions.is_empty()) {
        let nodes = site.fleet.nodes().map(|node| &node.spec);
        let barred =
            nodes.filter(|node| !node.partitions.is_empty() && !node.partitions.iter().any(|name| is_open(&name)));
        resources.excluded_nodes.extend(barred.map(|node| node.name.clone()));
        return Ok(());
    }
    resources.partitions = candidates.into_iter().filter(is_open).cloned().collect();
    if resources.partitions.is_empty() { refuse(causes.join("; ")) } else { Ok(()) }
}
