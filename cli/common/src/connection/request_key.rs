//! Request keys, which make it safe to retry a write.

use berth_client::CallError;
use berth_proto::refusal::Reason;

use crate::failure::Failure;

pub fn fresh_key() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Turns a failed write into a failure. If the outcome is unknown, the message says how to retry safely.
pub fn write_failure(error: CallError, key: &str) -> Failure {
    let advice = match &error {
        CallError::Unanswered(_) => {
            format!("it may have taken effect, and is safe to retry if you repeat the command with --key {key}")
        }
        CallError::Refused(status) if Reason::KeyReused.matches(status) => {
            "a retry needs the same flags, folder and environment, and a fixed time in place of one such as now+2h"
                .into()
        }
        CallError::Refused(_) => return error.into(),
    };
    Failure::from(error).with_advice(advice)
}
