//! A share: an allocation's part of one node.

use crate::base::{BitSet, GpuType, GpuUuid, NameLengthError, NodeName, check_lengths};
use crate::model::fleet::NodeSpec;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldGpu {
    pub uuid: GpuUuid,
    pub kind: GpuType,
    /// The GPU's index when it was booked.
    pub index: u32,
}

/// An allocation's part of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: NodeName,
    pub tasks: u32,
    /// Hardware threads.
    pub cpus: u32,
    pub cores: BitSet,
    pub memory_mib: u64,
    pub gpus: Vec<HeldGpu>,
    /// Where a nested request's tasks run, in order of rank. Empty for a flat one.
    pub task_groups: Vec<TaskGroup>,
    pub binding: Binding,
}

impl Share {
    /// Checks the lengths of its names. It is for admission, when an agent reports a share.
    pub fn check_names(&self) -> Result<(), NameLengthError> {
        check_lengths("name", [&self.node])?;
        check_lengths("gpus.uuid", self.gpus.iter().map(|gpu| &gpu.uuid))?;
        check_lengths("gpus.type", self.gpus.iter().map(|gpu| &gpu.kind))
    }
}

/// A hardware thread, by a number that a reboot cannot change: 16 times its core's index, plus its position in that
/// core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread(pub u32);

impl Thread {
    pub fn new(core: u32, place: u32) -> Self {
        Self(core * NodeSpec::MAX_THREADS_PER_CORE + place)
    }

    pub fn core(self) -> u32 {
        self.0 / NodeSpec::MAX_THREADS_PER_CORE
    }

    pub fn place(self) -> u32 {
        self.0 % NodeSpec::MAX_THREADS_PER_CORE
    }
}

/// Where a flat request's tasks run inside a share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// All the threads that the job may use, beginning with each task's own in order of rank. Empty means every thread
    /// of the share's cores.
    pub threads: Vec<Thread>,
    /// How many threads each task has to itself. 0 if every task may use them all.
    pub threads_per_task: u32,
    /// The cores that `--core-spec` keeps idle. They are held so that no other job uses them.
    pub specialized_cores: BitSet,
}

impl Binding {
    pub(crate) fn threads_of(&self, local_rank: u32) -> &[Thread] {
        match self.threads_per_task as usize {
            0 => &self.threads,
            each => self.threads.chunks(each).nth(local_rank as usize).unwrap_or(&self.threads),
        }
    }
}

/// Tasks of one command that share some of a node's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskGroup {
    pub command: u32,
    pub tasks: u32,
    pub cores: BitSet,
    /// Positions in the share's GPUs.
    pub gpus: BitSet,
}
