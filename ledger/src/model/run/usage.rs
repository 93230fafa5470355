//! What an attempt really used, as its nodes measured it.

use crate::base::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The peak memory use on the node where it was highest.
    pub peak_memory_mib: u64,
    pub cpu_time: Span,
    /// Of `gpu_watched`, the part in which a GPU was computing.
    pub gpu_busy: Span,
    /// How long its GPUs were measured, added up over them.
    pub gpu_watched: Span,
}

impl Usage {
    pub fn merged_with(self, other: Self) -> Self {
        Self {
            peak_memory_mib: self.peak_memory_mib.max(other.peak_memory_mib),
            cpu_time: self.cpu_time + other.cpu_time,
            gpu_busy: self.gpu_busy + other.gpu_busy,
            gpu_watched: self.gpu_watched + other.gpu_watched,
        }
    }
}
