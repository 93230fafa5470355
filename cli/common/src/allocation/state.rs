//! Answers simple questions about an allocation's state and options.

use berth_proto::v1::{self, State};

pub fn has_ended(allocation: &v1::Allocation) -> bool {
    allocation.state().end_state().is_some()
}

pub fn is_waiting(allocation: &v1::Allocation) -> bool {
    matches!(allocation.state(), State::Queued | State::Booked)
}

/// Whether it was cancelled in the instant of its creation, as when a dependency had failed already.
pub fn could_never_run(allocation: &v1::Allocation) -> bool {
    allocation.state() == State::Cancelled && allocation.attempt == 0 && allocation.ended == allocation.submitted
}

/// The options in its request, such as its account and its dependencies.
pub fn job_options(allocation: &v1::Allocation) -> v1::Terms {
    allocation.request.as_ref().and_then(|request| request.terms.clone()).unwrap_or_default()
}
