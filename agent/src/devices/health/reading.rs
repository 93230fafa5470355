//! What one look at a GPU finds: its processes, its load and any fault.

use std::collections::BTreeMap;

/// Below this a GPU counts as unused.
const BUSY_PERCENT: u32 = 5;

/// One look at one GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuReading {
    pub fault: Option<HealthFault>,
    /// Each process, with the MiB that it has there if that is known.
    pub processes: BTreeMap<u32, Option<u64>>,
    pub used_mib: Option<u64>,
    pub busy_percent: Option<u32>,
    pub power_w: Option<u32>,
}

impl GpuReading {
    /// A MIG instance or a partition reports no load, so it is idle when it has no process.
    pub(super) fn is_idle(&self) -> bool {
        self.fault.is_none() && self.busy_percent.map_or(self.processes.is_empty(), |busy| busy < BUSY_PERCENT)
    }

    pub(super) fn failed(severity: Severity, reason: impl ToString) -> Self {
        Self { fault: Some(HealthFault { reason: reason.to_string(), severity }), ..Self::default() }
    }
}

/// Why a GPU must take no work.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct HealthFault {
    pub reason: String,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, serde::Deserialize, serde::Serialize)]
pub enum Severity {
    /// The GPU could not be read, which says nothing about a job on it.
    Unknown,
    /// A job on it may go on. If that job fails, the GPU is to blame.
    Damaged,
    /// The GPU is gone, and a job on it is ended.
    Lost,
}
