//! What one user may ask of one controller.

use std::fmt::Debug;

use berth_proto::MAX_REQUEST_BYTES;

use super::error::{InvalidSetting, check_range};

#[derive(Clone, Copy, Debug, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub request_mib: u32,
    /// A batch counts as one request. A whole second's worth may come at once.
    pub requests_per_s: u32,
    /// Calls that await their answer.
    pub open_calls: u32,
    pub open_streams: u32,
    /// Streams of output or input. Each takes a connection from an agent.
    pub open_relays: u32,
    pub connections: u32,
    /// Of requests that await their answer, and replies that have not been read.
    pub buffered_mib: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_mib: (MAX_REQUEST_BYTES >> 20) as u32,
            requests_per_s: 50_000,
            open_calls: 4096,
            open_streams: 32_768,
            open_relays: 4096,
            connections: 16_384,
            buffered_mib: 256,
        }
    }
}

impl Limits {
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        check_range("limits.request_mib", self.request_mib.into(), 2..=64)?;
        check_range("limits.requests_per_s", self.requests_per_s.into(), 1..=100_000_000)?;
        check_range("limits.open_calls", self.open_calls.into(), 1..=100_000_000)?;
        check_range("limits.open_streams", self.open_streams.into(), 1..=100_000_000)?;
        check_range("limits.open_relays", self.open_relays.into(), 1..=100_000_000)?;
        check_range("limits.buffered_mib", self.buffered_mib.into(), u64::from(self.request_mib)..=1_000_000)?;
        check_range("limits.connections", self.connections.into(), 1..=100_000_000)
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        (self.buffered_mib as usize) << 20
    }

    pub(crate) fn request_bytes(&self) -> usize {
        (self.request_mib as usize) << 20
    }
}
