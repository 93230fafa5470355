//! The file in which the agent tells a supervisor how to run its attempt.

use berth_ledger::Thread;
use berth_proto::v1;
use prost::Message;

use crate::devices::locks::LockHolder;
use crate::isolation::Cgroup;
use crate::os::processes::ProcessMark;
use crate::reconciler::LockOwner;

/// All that a supervisor needs to know, except its steps. An agent may read one that an older release wrote.
#[derive(Clone, PartialEq, Message)]
pub struct LaunchPlan {
    #[prost(message, required, tag = "1")]
    pub assignment: v1::Assignment,
    /// The deadline, as time since boot.
    #[prost(uint64, tag = "2")]
    pub deadline_ms: u64,
    #[prost(fixed64, tag = "3")]
    pub mark: u64,
    /// The kernel's ids of the CPUs to pin tasks to. Empty on a simulated node.
    #[prost(uint32, repeated, tag = "4")]
    pub cpus: Vec<u32>,
    #[prost(string, repeated, tag = "5")]
    pub allowed_users: Vec<String>,
    /// The core of each of `cpus`.
    #[prost(uint32, repeated, tag = "6")]
    pub core_of_cpu: Vec<u32>,
    #[prost(message, required, tag = "13")]
    pub cgroup: Cgroup,
    /// The share's GPUs, in the order in which their runtimes count them.
    #[prost(message, repeated, tag = "7")]
    pub gpus: Vec<NamedGpu>,
    #[prost(bool, tag = "8")]
    pub node_has_amd: bool,
    /// The folder that has `limits.conf`.
    #[prost(string, tag = "9")]
    pub limits_folder: String,
    #[prost(string, optional, tag = "10")]
    pub prolog: Option<String>,
    #[prost(string, optional, tag = "11")]
    pub epilog: Option<String>,
    #[prost(uint64, tag = "12")]
    pub script_limit_ms: u64,
    /// Where the job gets its certificate.
    #[prost(string, optional, tag = "30")]
    pub socket: Option<String>,
}

impl LaunchPlan {
    /// The CPUs to pin a task to. A task that names no cores and no threads gets all of the job's.
    pub fn cpus_of(&self, task: &v1::Task) -> Vec<u32> {
        if task.cores.is_empty() && task.threads.is_empty() {
            return self.cpus.clone();
        }
        let is_own = |&position: &usize| {
            let core = self.core_of_cpu[position];
            let first_of_core = self.core_of_cpu.partition_point(|&other| other < core);
            let thread = Thread::new(core, (position - first_of_core) as u32);
            let has_core = task.cores.is_empty() || task.cores.contains(&core);
            has_core && (task.threads.is_empty() || task.threads.contains(&thread.0))
        };
        (0..self.core_of_cpu.len()).filter(is_own).map(|position| self.cpus[position]).collect()
    }

    pub fn holder(&self) -> LockHolder {
        LockHolder { mark: ProcessMark(self.mark), owner: LockOwner::of(&self.assignment) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct NamedGpu {
    #[prost(string, tag = "1")]
    pub uuid: String,
    /// What the job must call it in `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES`.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bool, tag = "3")]
    pub is_amd: bool,
}
