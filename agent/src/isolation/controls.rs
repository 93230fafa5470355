//! What the kernel can enforce on a job, and the limits that one job gets.

use super::device_filter::DeviceRule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Devices,
    Memory,
    Cpus,
    Processes,
    /// The scheduler weighs the job as a whole, so its threads, however many, cannot starve the agent.
    CpuWeight,
    /// Counting CPU time. On cgroup v2 it needs no controller, and brings `cgroup.kill` with it.
    Accounting,
}

impl Control {
    pub const ALL: [Self; 6] =
        [Self::Devices, Self::Memory, Self::Cpus, Self::Processes, Self::CpuWeight, Self::Accounting];

    pub(super) fn v1_controller(self) -> &'static str {
        match self {
            Self::Devices => "devices",
            Self::Memory => "memory",
            Self::Cpus => "cpuset",
            Self::Processes => "pids",
            Self::CpuWeight => "cpu",
            Self::Accounting => "cpuacct",
        }
    }
}

#[derive(Default)]
pub struct CgroupLimits {
    /// The kernel's ids of the CPUs that it may use.
    pub cpus: Vec<u32>,
    /// 0 means no limit.
    pub memory_mib: u64,
    /// How many cores it holds, which sets its part of the host's processes and CPU time.
    pub cores: u64,
    pub device_rules: Vec<DeviceRule>,
}
