//! Why a command did not succeed, and the exit status that says so.

use std::fmt::Display;

use berth_client::CallError;
use berth_formats::slurm::CommandLineError;
use tonic::Code;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The exit status of `run` and `exec` when Berth itself fails, so that there is no status of the user's command.
pub const OWN_FAILURE_STATUS: u8 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The command failed, or this fleet or policy refuses the request.
    Failed,
    /// The usage is wrong, or the request would be malformed on any fleet.
    Usage,
    /// No controller answered in time, so the outcome is unknown.
    Unknown,
    /// Berth itself failed under `run` or `exec`, where the usual statuses belong to the user's command.
    OwnFailure,
    /// Nobody reads the output any more.
    ClosedPipe,
}

/// How a command ends when it does not succeed: the message for the user, and the kind that picks the exit status.
///
/// This is the last stop for errors. Code that must tell causes apart matches the typed error before converting it.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(FailureKind::Usage, message)
    }

    /// Bad usage if the request is `malformed`, and otherwise a plain failure.
    pub fn usage_if(malformed: bool, message: impl Display) -> Self {
        Self::new(if malformed { FailureKind::Usage } else { FailureKind::Failed }, message)
    }

    /// Prefixes the message with the file, flag or action that it concerns.
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }

    pub fn with_advice(self, advice: impl Display) -> Self {
        Self::new(self.kind, format_args!("{}; {advice}", self.message))
    }

    /// Adds the advice only if the outcome is unknown.
    pub fn with_advice_if_unknown(self, advice: impl Display) -> Self {
        if self.kind == FailureKind::Unknown { self.with_advice(advice) } else { self }
    }

    /// Under `run` and `exec`, the statuses 1 and 3 belong to the user's command, so these failures exit with 125.
    pub fn into_own_failure(self) -> Self {
        match self.kind {
            FailureKind::Failed | FailureKind::Unknown => Self { kind: FailureKind::OwnFailure, ..self },
            FailureKind::Usage | FailureKind::OwnFailure | FailureKind::ClosedPipe => self,
        }
    }

    pub fn status(&self) -> u8 {
        match self.kind {
            FailureKind::ClosedPipe => 0,
            FailureKind::Failed => 1,
            FailureKind::Usage => 2,
            FailureKind::Unknown => 3,
            FailureKind::OwnFailure => OWN_FAILURE_STATUS,
        }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match &error {
            CallError::Refused(status) => Self::usage_if(status.code() == Code::InvalidArgument, error),
            CallError::Unanswered(_) => Self::new(FailureKind::Unknown, error),
        }
    }
}

pub trait Context<T> {
    /// Turns an error into a plain failure that reads "`doing`: cause".
    fn context(self, doing: impl Display) -> Result<T>;
    /// Turns an error into bad usage that reads "`place`: cause".
    fn malformed(self, place: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Failure::failed(cause).at(doing))
    }

    fn malformed(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Failure::usage(cause).at(place))
    }
}

impl From<CommandLineError> for Failure {
    fn from(error: CommandLineError) -> Self {
        Self::usage_if(!matches!(error, CommandLineError::Refused(..)), error)
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::refusal::Reason;

    use super::*;

    #[test]
    fn each_answer_has_its_status_and_run_keeps_only_bad_usage() {
        for (error, plain, under_run) in [
            (CallError::Refused(Reason::NeverFits.status("too large")), 1, 125),
            (CallError::Refused(Reason::Malformed.status("no count")), 2, 2),
            (CallError::Unanswered(vec![]), 3, 125),
        ] {
            let failure = Failure::from(error);
            assert_eq!(failure.status(), plain);
            assert_eq!(failure.into_own_failure().status(), under_run);
        }
    }
}
