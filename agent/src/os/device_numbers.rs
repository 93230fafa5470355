//! The major and minor numbers of GPUs' device files.

use std::fs;
use std::path::Path;

pub const NVIDIA_MAJOR: u32 = 195;
/// `/dev/nvidia-modeset` and `/dev/nvidiactl`, which belong to no single GPU, and which every job needs.
pub const NVIDIA_SHARED_MINORS: [u32; 2] = [254, 255];

/// The major number of `/dev/dri/*`.
pub const DRM_MAJOR: u32 = 226;

/// The major and minor number of a character device.
pub type DeviceNumber = (u32, u32);

/// The major number of `/dev/nvidia-caps/*`, which the kernel picks.
pub fn capability_major(root: &Path) -> Option<u32> {
    let devices = fs::read_to_string(root.join("proc/devices")).ok()?;
    devices.lines().find_map(|line| line.strip_suffix(" nvidia-caps")?.trim().parse().ok())
}
