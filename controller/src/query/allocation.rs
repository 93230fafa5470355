//! One allocation, as callers see it.

use berth_ledger::{Allocation, Explanation, Ledger, UserName};
use berth_planner::{
    Alternative, PlanContext, SchedulerError, SubmissionDraft, alternatives, explain_without_search, preview,
};
use berth_proto::convert::timestamp;
use berth_proto::v1;

use super::times;

pub(super) fn describe_with(ledger: &Ledger, allocation: &Allocation, explanation: Explanation) -> v1::Allocation {
    let wire = v1::Allocation::describe(allocation, ledger.fleet(), explanation);
    times::allocation_in_utc(ledger.header(), allocation, wire)
}

/// `None` if only a search can say why it waits. That is work for a [`Reader`](super::Reader).
pub fn describe_without_search(ledger: &Ledger, allocation: &Allocation) -> Option<v1::Allocation> {
    let explanation = explain_without_search(PlanContext::of(ledger, ledger.header().time), allocation)?;
    Some(describe_with(ledger, allocation, explanation))
}

/// Where a request would go if it were submitted now, and what would let it start sooner.
pub fn describe_plan(
    context: PlanContext,
    user: UserName,
    is_operator: bool,
    draft: SubmissionDraft,
) -> Result<v1::Allocation, SchedulerError> {
    let offset = context.ledger.header().clock_offset;
    let (allocation, explanation) = preview(context, user, is_operator, draft).map_err(|error| error.in_utc(offset))?;
    let describe =
        |Alternative { flags, start }| v1::Alternative { flags, start: Some(timestamp(offset.to_utc(start))) };
    let alternatives = alternatives(context, &allocation).into_iter().map(describe).collect();
    Ok(v1::Allocation { key: String::new(), alternatives, ..describe_with(context.ledger, &allocation, explanation) })
}
