//! Loads a jobspec's YAML or JSON, within limits that keep a small file from expanding into a huge one.

use serde_json::Value;

use crate::encoding::decode;
use crate::flux::error::{FluxError, Result, error_at};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 20_000;

/// JSON is YAML too. The limits count what aliases expand to.
pub(super) fn load(bytes: &[u8]) -> Result<Value> {
    if bytes.len() > MAX_BYTES {
        return Err(error_at("the jobspec", format_args!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = decode(bytes)?;
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: 2 * MAX_BYTES,
            max_recorded_anchor_events: 50_000,
            max_recorded_anchor_bytes: 4 * MAX_BYTES,
        },
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| match error.location() {
        Some(location) if is_past_a_limit(&error) => FluxError::Syntax {
            line: location.line(),
            column: location.column(),
            cause: format!(
                "the jobspec is too large; with its aliases expanded it may have {MAX_VALUES} values, nested \
                 {MAX_DEPTH} deep, and {} MiB of text",
                (2 * MAX_BYTES) >> 20
            ),
        },
        _ => error_at("not valid YAML or JSON", error),
    })
}

fn is_past_a_limit(error: &serde_saphyr::Error) -> bool {
    match error {
        serde_saphyr::Error::AliasError { error, .. } => is_past_a_limit(error),
        other => matches!(other, serde_saphyr::Error::Budget { .. }),
    }
}
