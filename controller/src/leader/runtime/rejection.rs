//! Turns the scheduler's refusal into the status, and the reason, that gRPC callers match on.

use berth_ledger::{AllocationId, ApplyError};
use berth_planner::SchedulerError;
use berth_proto::refusal::Reason;
use tonic::Status;

pub fn rejection_status(rejection: SchedulerError) -> Status {
    let reason = match &rejection {
        SchedulerError::WindowTaken { earliest, blocked_by, .. } => {
            let window =
                earliest.iter().flat_map(|window| [("earliest_start", window.start), ("earliest_end", window.end)]);
            let blockers = Vec::from_iter(blocked_by.iter().map(AllocationId::to_string)).join(",");
            let facts = window.map(|(fact, time)| (fact, time.to_string())).chain([("blocked_by", blockers)]);
            return Reason::WindowTaken.status_with_metadata(&rejection, facts);
        }
        SchedulerError::InvalidRequest(bad) if bad.is_malformed() => Reason::Malformed,
        SchedulerError::InvalidRequest(_) | SchedulerError::AgainstPolicy(_) => Reason::AgainstPolicy,
        SchedulerError::NeverFits(_) | SchedulerError::NotInReservation { .. } => Reason::NeverFits,
        SchedulerError::KeyReused { .. } => Reason::KeyReused,
        SchedulerError::NotLive(_) | SchedulerError::UnknownNode(_) | SchedulerError::UnknownGpu { .. } => {
            Reason::NotFound
        }
        SchedulerError::UnknownTarget(_) | SchedulerError::UnknownTask { .. } => Reason::NotFound,
        SchedulerError::NotOwner { .. } => Reason::NotAllowed,
        SchedulerError::NameTaken(_) => Reason::NameTaken,
        SchedulerError::ClonedAgent { .. } => Reason::ClonedAgent,
        SchedulerError::SessionInUse(_) => return Status::unavailable(rejection.to_string()),
        SchedulerError::Superseded(_) => Reason::SessionReplaced,
        SchedulerError::Refused(ApplyError::InvalidNode { .. })
        | SchedulerError::InvalidPolicy(_)
        | SchedulerError::InvalidGraph(_) => Reason::Malformed,
        SchedulerError::Refused(ApplyError::StepDevicesBusy(_)) | SchedulerError::TooManySteps { .. } => Reason::Busy,
        SchedulerError::KeyRefused(_) => Reason::KeyRefused,
        SchedulerError::Unfinished(cause) => return Status::unavailable(cause.to_string()),
        SchedulerError::WrongState(_) | SchedulerError::Refused(_) => Reason::WrongState,
    };
    reason.status(rejection)
}
