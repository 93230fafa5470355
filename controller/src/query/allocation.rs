//! One allocation, as callers see it.

use berth_ledger::{Allocation, Explanation, Ledger, UserName};
use berth_planner::{Alternative, PlanContext, SchedulerError, SubmissionDraft, alternatives, explain, preview};
use berth_proto::convert::timestamp;
use berth_proto::v1;

use super::times;

fn describe_with(context: PlanContext, allocation: &Allocation, explanation: Explanation) -> v1::Allocation {
    let wire = v1::Allocation::describe(allocation, context.fleet, explanation);
    times::allocation_in_utc(context.ledger.header(), allocation, wire)
}

pub fn describe_allocation(ledger: &Ledger, allocation: &Allocation) -> v1::Allocation {
    let context = PlanContext::of(ledger, ledger.header().time);
    describe_with(context, allocation, explain(context, allocation))
}

/// Where a request would go if it were submitted now, and what would let it start sooner.
pub fn describe_plan(
    context: PlanContext,
    user: UserName,
    is_operator: bool,
    draft: SubmissionDraft,
) -> Result<v1::Allocation, SchedulerError> {
    let (allocation, explanation) = preview(context, user, is_operator, draft)?;
    let offset = context.ledger.header().clock_offset;
    let describe =
        |Alternative { flags, start }| v1::Alternative { flags, start: Some(timestamp(offset.to_utc(start))) };
    let alternatives = alternatives(context, &allocation).into_iter().map(describe).collect();
    Ok(v1::Allocation { key: String::new(), alternatives, ..describe_with(context, &allocation, explanation) })
}
