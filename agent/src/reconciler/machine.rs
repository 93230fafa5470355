//! What the reconciler asks of the machine that it runs on. The agent, the simulator and the tests each implement it.

use std::collections::BTreeMap;
use std::fmt;
use std::task::Poll;
use std::time::Duration;

use berth_proto::v1;

use super::record::{AttemptKey, AttemptRecord, OrdersVersion};

/// What the agent tells a supervisor. Repeating an instruction changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Start(u32),
    /// Stops one step. If it has not started, it gets an ending all the same.
    Stop(u32),
    StopAll,
    /// The new deadline, as time since boot.
    Deadline(Duration),
    /// Replaces any earlier warning. The signal 0 means no warning.
    Warn(v1::Warning),
    /// Whether the deadline is a preemption.
    Preempted(bool),
}

/// What has become of a launched attempt's supervisor.
#[derive(Clone, Debug, PartialEq)]
pub enum SupervisorState {
    Running,
    /// It left no process and no lock, and stored an ending for each step that it started. Other steps get this ending.
    Finished(v1::Ending),
    /// It is gone without finishing, and its tasks may live on.
    Lost,
}

/// Who asks at the gate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockRequester {
    Attempt(AttemptKey),
    /// A test of whether this quarantined GPU may return.
    Probe(String),
}

/// Who holds a device, which decides with whom it may be shared. The default shares with nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LockOwner {
    pub allocation: u64,
    /// The reservation that it runs inside, or 0.
    pub within: u64,
}

impl LockOwner {
    pub fn of(assignment: &v1::Assignment) -> Self {
        Self { allocation: assignment.id.unwrap_or_default().allocation, within: assignment.within }
    }

    /// Only a reservation and a job inside it may hold the same device.
    pub fn shares_with(self, other: Self) -> bool {
        let is_inside = |job: Self, reservation: Self| job.within != 0 && job.within == reservation.allocation;
        is_inside(self, other) || is_inside(other, self)
    }
}

/// Why each of some GPUs cannot be used, by UUID.
pub type GpuFaults = BTreeMap<String, String>;

/// The reconciler's only access to the world. What the `store_` methods write survives a power cut.
pub trait Machine {
    /// Why an effect failed. Its text becomes the detail of the endings that it causes.
    type Error: fmt::Display;

    fn store_orders_version(&mut self, version: OrdersVersion) -> Result<(), Self::Error>;
    fn store_record(&mut self, record: &AttemptRecord) -> Result<(), Self::Error>;
    fn store_ending(&mut self, attempt: AttemptKey, step: u32, ending: &v1::Ending) -> Result<(), Self::Error>;
    /// The ending that the reconciler or the supervisor has stored.
    fn load_ending(&mut self, attempt: AttemptKey, step: u32) -> Result<Option<v1::Ending>, Self::Error>;
    /// Drops the record, if there is one. Output and endings stay, and so does `result`, which is its last report.
    fn forget(&mut self, attempt: AttemptKey, result: v1::AttemptReport);
    /// The last reports of forgotten attempts from before `epoch`: `wanted` first, then as many of the newest as a
    /// report holds.
    fn results(&mut self, epoch: u64, wanted: &[AttemptKey]) -> Vec<v1::AttemptReport>;

    /// One try at the gate, which locks the GPUs and proves them empty. While it is pending, the reconciler asks again
    /// in each pass. If it finds no fault, the locks are held until `launch` or `unlock_gpus`.
    fn lock_gpus(&mut self, requester: &LockRequester, owner: LockOwner, gpus: &[String]) -> Poll<GpuFaults>;
    /// Abandons a try, or drops its locks.
    fn unlock_gpus(&mut self, requester: &LockRequester);

    /// Leaves a step and its work where the supervisor will look when told to start it.
    fn stage_step(&mut self, attempt: AttemptKey, step: &v1::StepOrder) -> Result<(), Self::Error>;
    /// Leaves a marker that says that no supervisor has run yet. It lasts until one does, or until the node reboots.
    fn prepare_launch(&mut self, attempt: AttemptKey) -> Result<(), Self::Error>;
    /// If that marker proves that nothing ran, removes all traces of the launch and returns true. The launch can then
    /// be made again.
    fn undo_launch(&mut self, attempt: AttemptKey) -> bool;
    /// Spawns the supervisor, and hands it the attempt's locks. After an error, no supervisor is running.
    fn launch(&mut self, record: &AttemptRecord) -> Result<(), Self::Error>;
    /// After an error, the reconciler sends it again in its next pass.
    fn send_instruction(&mut self, attempt: AttemptKey, instruction: Instruction) -> Result<(), Self::Error>;
    fn supervisor_state(&mut self, attempt: AttemptKey) -> SupervisorState;
    /// Kills whatever is left of an attempt. True once there is nothing.
    fn kill_leftovers(&mut self, attempt: AttemptKey) -> bool;
    /// The longest that a supervisor may spend in the site's prolog and epilog.
    fn max_hook_time(&self) -> Duration {
        Duration::ZERO
    }
}
