//! One attempt's folder, through which the agent, the supervisor and readers of output communicate.

use std::path::PathBuf;

use berth_proto::v1;
use prost::Message;

use super::launch_plan::LaunchPlan;
use super::spool::Spool;
use crate::Error;
use crate::os::files::{self, Durability};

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
    /// The reconciler's record of the attempt. It is present until the attempt is forgotten.
    pub fn record(&self) -> PathBuf {
        self.0.join("record")
    }

    pub fn plan(&self) -> PathBuf {
        self.0.join("plan")
    }

    /// Holds the boot id, from just before a launch is recorded until the supervisor begins. If an agent finds it with
    /// no supervisor, nothing has run. A power cut can bring the file back, which the boot id reveals.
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

    /// The supervisor writes it last. It holds the ending for each step that the supervisor did not start.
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

    /// A step with its work. It is removed once it has been read, because an environment may hold secrets.
    pub fn order(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.order"))
    }

    pub fn source(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.source"))
    }

    pub fn spool(&self, step: u32) -> Spool {
        Spool::at(self.0.join(format!("{step}.spool")), self.throttled())
    }

    /// One byte, which says whether the deadline is a preemption. While the file is missing, the plan says that.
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
        files::read_number(&self.evicted()).unwrap_or(0)
    }

    pub fn ending(&self, step: u32) -> Result<Option<v1::Ending>, Error> {
        let mut ending = files::load(&self.ending_file(step))?;
        ending.iter_mut().for_each(v1::Ending::sanitize);
        Ok(ending)
    }

    pub fn store_ending(&self, step: u32, ending: &v1::Ending) -> Result<(), Error> {
        files::store(&self.ending_file(step), ending, Durability::SurvivesPowerCut)
    }

    pub fn ending_file(&self, step: u32) -> PathBuf {
        self.0.join(format!("{step}.ending"))
    }

    /// `None` if no supervisor was spawned. A plan is damaged only by a power cut, which leaves no process either.
    pub fn read_plan(&self) -> Result<Option<LaunchPlan>, Error> {
        let path = self.plan();
        let bytes = files::if_present(std::fs::read(&path)).map_err(Error::file("read", &path))?;
        let plan = bytes.and_then(|bytes| LaunchPlan::decode(bytes.as_slice()).ok());
        Ok(plan.filter(|plan| plan.mark != 0))
    }

    /// In a copy of an agent's data folder, removes what would let the copy kill or relaunch the jobs that the original
    /// runs on the same host.
    pub fn disown_processes(&self) -> Result<(), Error> {
        let has_supervisor = files::fifo_writer().open(self.instructions()).is_ok();
        if has_supervisor { Ok(()) } else { remove([self.plan(), self.unspawned_marker()]) }
    }

    /// Removes all but the output and the endings.
    pub fn forget(&self) -> Result<(), Error> {
        let is_temporary = |path: &PathBuf| path.extension().is_some_and(|end| end == "order" || end == "partial");
        let temporary = files::entries(&self.0)?.into_iter().filter(is_temporary);
        remove([self.record(), self.unspawned_marker(), self.open_to_logins()].into_iter().chain(temporary))?;
        self.forget_launch()
    }

    pub fn forget_launch(&self) -> Result<(), Error> {
        remove([self.plan(), self.instructions(), self.notifications()])
    }
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) -> Result<(), Error> {
    paths.into_iter().try_for_each(|path| files::remove_if_present(&path))
}
