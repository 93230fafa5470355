//! What a request would become if it were submitted now. Nothing is booked.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, AllocationRecord, ApplyError, Epoch, Explanation, Phase, Promise, Run, UserName,
};

use super::reason::explain;
use crate::admission::{SubmissionDraft, admit, check_booking_limits, first_placement};
use crate::error::SchedulerError;
use crate::placement::PlanContext;

/// No real allocation has this id.
const PREVIEW_ID: AllocationId = AllocationId(0);

/// The result has id 0. Dependencies and a hold are ignored, and an array is planned as its first task.
pub fn preview(
    context: PlanContext,
    user: UserName,
    is_operator: bool,
    mut draft: SubmissionDraft,
) -> Result<(Allocation, Explanation), SchedulerError> {
    draft.spec.validate()?;
    let options = &mut draft.spec.options;
    (options.dependencies, options.array, options.hold) = Default::default();
    let asked = draft.with_defaults(context, user, "preview".parse().expect("it is a valid key"), is_operator)?;
    let submission = admit(context, AllocationRecord::queued(PREVIEW_ID, asked, context.now), None)?;

    let mut record = AllocationRecord::queued(PREVIEW_ID, submission.clone(), context.now);
    let mut violation = None;
    if let Some(placement) = first_placement(context, &record, &|_| true)?.map(Arc::new) {
        violation = check_booking_limits(context, &record, &placement)?;
        if !submission.request.options.preemptible {
            record.promise = Some(Promise::first(&submission, placement.window));
        }
        if placement.window.start <= context.now {
            record.phase = Phase::Running(Run::starting(Epoch::default(), placement, context.now).into());
            record.attempt = 1;
        } else {
            record.phase = Phase::Booked(placement);
        }
    }
    let mut explanation = explain(context, &record);
    if let Some(violation) = violation {
        explanation.reason += &format!("; but it may be queued first, with no promise, since {violation}");
    }
    let allocation = Allocation::new(record).map_err(|cause| ApplyError::InvalidPlacement { id: PREVIEW_ID, cause })?;
    Ok((allocation, explanation))
}
