//! One attempt's folder: where the agent, the supervisor and readers of output meet.

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use berth_ledger::Thread;
use berth_proto::v1;
use prost::Message;

use super::spool::Spool;
use crate::Error;
use crate::devices::gate::LockHolder;
use crate::isolation::Cgroup;
use crate::os::files::{self, Durability};
use crate::os::processes::ProcessMark;
use crate::reconciler::LockOwner;

/// All that a supervisor needs to know, but its steps.
#[derive(Clone, PartialEq, Message)]
pub struct LaunchPlan {
    #[prost(message, required, tag = "1")]
    pub assignment: v1::Assignment,
    /// Since boot.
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
    /// The share's, in the order in which their runtimes count them.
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
    pub fn cpus_of(&self, task: &v1::Task) -> Vec<u32> {
        let is_own = |&at: &usize| {
            let core = self.core_of_cpu[at];
            let thread = Thread::new(core, (at - self.core_of_cpu.partition_point(|&other| other < core)) as u32);
            (task.cores.is_empty() || task.cores.contains(&core))
                && (task.threads.is_empty() || task.threads.contains(&thread.0))
        };
        match task.cores.is_empty() && task.threads.is_empty() {
            true => self.cpus.clone(),
            false => (0..self.core_of_cpu.len()).filter(is_own).map(|at| self.cpus[at]).collect(),
        }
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

/// Where a step's output is. It is written once the step's files are open, so readers never see an older job's text.
#[derive(Clone, PartialEq, Message)]
pub struct OutputSource {
    #[prost(string, tag = "1")]
    pub user: String,
    /// Unset if the output is spooled.
    #[prost(message, optional, tag = "2")]
    pub files: Option<v1::LogFiles>,
}

#[derive(Clone)]
pub struct AttemptFolder(pub PathBuf);

impl AttemptFolder {
    /// Present until the attempt is forgotten.
    pub fn record(&self) -> PathBuf {
        self.0.join("record")
    }

    pub fn plan(&self) -> PathBuf {
        self.0.join("plan")
    }

    /// Names the boot, from before a launch is recorded until the supervisor begins. A power cut can bring it back.
    pub fn unspawned_marker(&self) -> PathBuf {
        self.0.join("unspawned")
    }

    /// A FIFO that carries instructions. It has a reader for as long as the supervisor lives.
    pub fn instructions(&self) -> PathBuf {
        self.0.join("instructions")
    }

    /// A FIFO that wakes the agent.
    pub fn notifications(&self) -> PathBuf {
        self.0.join("news")
    }

    /// The supervisor's own errors.
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// The supervisor's last word: the ending of each step that it did not start.
    pub fn finished(&self) -> PathBuf {
        self.0.join("finished")
    }

    /// Present while a login may join the cgroup: after the prolog, and until the job begins to end.
    pub fn open_to_logins(&self) -> PathBuf {
        self.0.join("open")
    }

    /// What the job used of the host, and whether a script failed. It is written before [`finished`](Self::finished).
    pub fn exit_report(&self) -> PathBuf {
        self.0.join("aftermath")
    }

    /// The agent's count of GPU use so far.
    pub fn gpu_use(&self) -> PathBuf {
        self.0.join("gpu-use")
    }

    /// The socket on which a running step takes input.
    pub fn input(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.input"))
    }

    /// The step with its work. It is removed once read, since an environment may hold secrets.
    pub fn order(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.order"))
    }

    pub fn source(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.source"))
    }

    pub fn spool(&self, step: u32) -> Spool {
        Spool::at(self.0.join(format!("{step}.spool")), self.throttled())
    }

    /// One byte, which says whether its deadline is a preemption. Without it, the plan still holds.
    pub fn preempted_marker(&self) -> PathBuf {
        self.0.join("gives-way")
    }

    /// Present if the disk had no room for the end of the step's output. It is empty, so it needs no room itself.
    pub fn cut_output(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.cut"))
    }

    /// Present while its user's running steps have too much output on this node.
    pub fn throttled(&self) -> PathBuf {
        self.0.join("throttled")
    }

    /// Holds the highest number of a step whose files were removed to make room.
    pub fn evicted(&self) -> PathBuf {
        self.0.join("evicted")
    }

    pub fn last_evicted_step(&self) -> u32 {
        files::number(&self.evicted()).unwrap_or(0)
    }

    pub fn ending(&self, step: u32) -> Result<Option<v1::Ending>, Error> {
        let mut ending = files::load(&self.ending_file(step))?;
        ending.iter_mut().for_each(v1::Ending::sanitize);
        Ok(ending)
    }

    pub fn store_ending(&self, step: u32, ending: &v1::Ending) -> Result<(), Error> {
        files::replace(&self.ending_file(step), &ending.encode_to_vec(), Durability::SurvivesPowerCut)
    }

    pub fn ending_file(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.ending"))
    }

    /// `None` if no supervisor was spawned. A plan is damaged only by a power cut, which leaves no process either.
    pub fn read_plan(&self) -> Result<Option<LaunchPlan>, Error> {
        let path = self.plan();
        let bytes = files::if_present(std::fs::read(&path)).map_err(Error::at("read", &path))?;
        let plan = bytes.and_then(|bytes| LaunchPlan::decode(bytes.as_slice()).ok());
        Ok(plan.filter(|plan| plan.mark != 0))
    }

    /// For a copy of an agent's folder, which must not kill or launch again what the original runs on the same host.
    pub fn disown_processes(&self) -> Result<(), Error> {
        let fifo = std::fs::File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(self.instructions());
        let has_supervisor = fifo.is_ok();
        if has_supervisor { Ok(()) } else { remove([self.plan(), self.unspawned_marker()]) }
    }

    /// Leaves only output and endings.
    pub fn forget(&self) -> Result<(), Error> {
        let is_spent = |path: &PathBuf| path.extension().is_some_and(|end| end == "order" || end == "partial");
        let spent = files::entries(&self.0)?.into_iter().filter(is_spent);
        remove([self.record(), self.unspawned_marker(), self.open_to_logins()].into_iter().chain(spent))?;
        self.forget_launch()
    }

    pub fn forget_launch(&self) -> Result<(), Error> {
        remove([self.plan(), self.instructions(), self.notifications()])
    }
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) -> Result<(), Error> {
    for path in paths {
        files::if_present(std::fs::remove_file(&path)).map_err(Error::at("remove", &path))?;
    }
    Ok(())
}
