//! Refusals as gRPC statuses: a standard code, a message for people, and a `google.rpc.ErrorInfo` for programs.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "berth";

/// The reasons that `docs/api.md` lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    NeverFits,
    /// Metadata: `earliest_start`, `earliest_end` and `blocked_by`, where known.
    WindowTaken,
    AgainstPolicy,
    WrongState,
    Busy,
    KeyReused,
    KeyRefused,
    NotFound,
    NotAllowed,
    RevisionGone,
    /// Metadata: `leader`, where known.
    NotLeader,
    NoQuorum,
    NotInitialised,
    AlreadyInitialised,
    WouldLoseQuorum,
    BadBackup,
    NodeUnreachable,
    NameTaken,
    ClonedAgent,
    SessionReplaced,
    BadCertificate,
    BadToken,
    /// Metadata: `limit`, the setting's name.
    OverLimit,
}

impl Reason {
    fn code_and_name(self) -> (Code, &'static str) {
        match self {
            Self::Malformed => (Code::InvalidArgument, "MALFORMED"),
            Self::NeverFits => (Code::FailedPrecondition, "NEVER_FITS"),
            Self::WindowTaken => (Code::FailedPrecondition, "WINDOW_TAKEN"),
            Self::AgainstPolicy => (Code::FailedPrecondition, "AGAINST_POLICY"),
            Self::WrongState => (Code::FailedPrecondition, "WRONG_STATE"),
            Self::Busy => (Code::FailedPrecondition, "BUSY"),
            Self::KeyReused => (Code::AlreadyExists, "KEY_REUSED"),
            Self::KeyRefused => (Code::FailedPrecondition, "KEY_REFUSED"),
            Self::NotFound => (Code::NotFound, "NOT_FOUND"),
            Self::NotAllowed => (Code::PermissionDenied, "NOT_ALLOWED"),
            Self::RevisionGone => (Code::OutOfRange, "REVISION_GONE"),
            Self::NotLeader => (Code::Unavailable, "NOT_LEADER"),
            Self::NoQuorum => (Code::Unavailable, "NO_QUORUM"),
            Self::NotInitialised => (Code::Unavailable, "NOT_INITIALISED"),
            Self::AlreadyInitialised => (Code::AlreadyExists, "ALREADY_INITIALISED"),
            Self::WouldLoseQuorum => (Code::FailedPrecondition, "WOULD_LOSE_QUORUM"),
            Self::BadBackup => (Code::InvalidArgument, "BAD_BACKUP"),
            Self::NodeUnreachable => (Code::Unavailable, "NODE_UNREACHABLE"),
            Self::NameTaken => (Code::AlreadyExists, "NAME_TAKEN"),
            Self::ClonedAgent => (Code::AlreadyExists, "CLONED_AGENT"),
            Self::SessionReplaced => (Code::Aborted, "SESSION_REPLACED"),
            Self::BadCertificate => (Code::Unauthenticated, "BAD_CERTIFICATE"),
            Self::BadToken => (Code::Unauthenticated, "BAD_TOKEN"),
            Self::OverLimit => (Code::ResourceExhausted, "OVER_LIMIT"),
        }
    }

    pub fn status(self, message: impl ToString) -> Status {
        self.status_with_metadata(message, [])
    }

    pub fn status_with_metadata(
        self,
        message: impl ToString,
        metadata: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Status {
        // Statuses travel in HTTP/2 trailers, which stock clients cap at 8 KiB. The text goes there twice, encoded.
        const MAX_MESSAGE_BYTES: usize = 1500;
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let (code, name) = self.code_and_name();
        let metadata: HashMap<_, _> = metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Status::with_error_details(code, message, ErrorDetails::with_error_info(name, DOMAIN, metadata))
    }

    pub fn matches(self, status: &Status) -> bool {
        details(status).0 == self.code_and_name().1
    }
}

/// A status's reason and metadata. Both are empty if it has none.
pub fn details(status: &Status) -> (String, HashMap<String, String>) {
    status.get_details_error_info().map(|info| (info.reason, info.metadata)).unwrap_or_default()
}
