//! Turns what a user describes into a submission. The policy fills in the partitions and the time limit.

use std::sync::Arc;

use berth_ledger::{
    JobName, Kind, Label, NodeSpec, RequestKey, RequestSpec, Span, Start, Submission, TimeLimit, UserName,
};

use crate::error::SchedulerError;
use crate::placement::PlanContext;

/// A new allocation, as its user describes it.
#[derive(Clone, Debug)]
pub struct SubmissionDraft {
    pub kind: Kind,
    pub name: JobName,
    pub spec: RequestSpec,
    /// The size of its script, arguments and environment.
    pub work_bytes: u32,
}

impl SubmissionDraft {
    /// For an allocation that has no command to store.
    pub fn new(kind: Kind, name: JobName, spec: RequestSpec) -> Self {
        Self { kind, name, spec, work_bytes: 0 }
    }

    /// The result has yet to be [admitted](super::admit::admit).
    pub(crate) fn with_defaults(
        self,
        context: PlanContext,
        user: UserName,
        key: RequestKey,
        by_operator: bool,
    ) -> Result<Arc<Submission>, SchedulerError> {
        let Self { kind, name, mut spec, work_bytes } = self;
        if spec.options.within.is_some() {
            limit_by_reservation(context, &mut spec);
        } else {
            if spec.resources.partitions.is_empty() {
                let defaults = context.policy.sharing.partitions.iter().filter(|(_, rules)| rules.is_default);
                spec.resources.partitions.extend(defaults.map(|(name, _)| name.clone()));
            }
            limit_by_partition(context, &mut spec);
        }
        let request = Arc::new(spec.resolve(context.policy, context.now)?);
        Ok(Arc::new(Submission { kind, user, name, key, request, by_operator, work_bytes }))
    }
}

/// A job that names no limit may use what is left of the reservation, or of the time until its deadline.
fn limit_by_reservation(context: PlanContext, spec: &mut RequestSpec) {
    let reservation = spec.options.within.and_then(|id| context.ledger.allocation(id)?.placement());
    let (Some(reservation), TimeLimit::Default | TimeLimit::Longest) = (reservation, spec.limit) else { return };
    let asked = if let Start::At(time) | Start::NotBefore(time) = spec.start { time } else { context.now };
    let first = asked.max(context.now).max(reservation.window.start);
    let left_s = reservation.window.end.since(first).millis().div_ceil(1000);
    let until_deadline_s = spec.options.deadline.map_or(u64::MAX, |deadline| deadline.since(first).millis() / 1000);
    spec.limit = TimeLimit::Exactly(Span::from_secs(left_s.min(until_deadline_s).max(1)));
    spec.options.least_time.get_or_insert(Span::from_secs(1));
}

/// Where the request leaves the limit open, the partitions that it could run in decide: the most generous of them.
fn limit_by_partition(context: PlanContext, spec: &mut RequestSpec) {
    let policy = context.policy;
    let limit_in = |name: Option<&Label>| match spec.limit {
        TimeLimit::Default => {
            let usual = name.and_then(|name| policy.sharing.partitions.get(name)?.default_limit);
            Some(usual.unwrap_or(policy.default_limit).min(policy.max_limit_in(name)))
        }
        TimeLimit::Longest => Some(policy.max_limit_in(name)),
        TimeLimit::Exactly(_) | TimeLimit::Until(_) => None,
    };
    let of_node = |node: &'_ NodeSpec| {
        node.partitions.iter().map(Some).chain(node.partitions.is_empty().then_some(None)).filter_map(limit_in).max()
    };
    let limit = match spec.resources.partitions.is_empty() {
        true => context.fleet.classes().filter_map(|class| of_node(&class.sample)).max(),
        false => spec.resources.partitions.iter().map(Some).filter_map(limit_in).max(),
    };
    spec.limit = limit.map_or(spec.limit, TimeLimit::Exactly);
}
