//! Performs the reconciler's effects on the real disk, the real GPUs and real processes.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::Sender;
use std::task::Poll;
use std::time::Duration;

use berth_client::Address;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use nix::libc::{ENOENT, ENXIO};
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::broadcast;

use super::event::Event;
use super::leftovers::Leftovers;
use super::lock_requests::LockRequests;
use crate::Error;
use crate::devices::health::Severity;
use crate::exec::launcher::{self, NodeConfig};
use crate::exec::protocol::{self, Notification};
use crate::os::clock;
use crate::os::files::{self, Durability};
use crate::reconciler::{
    AttemptKey, AttemptRecord, GpuFaults, Instruction, LockOwner, LockRequester, Machine, OrdersVersion,
    SupervisorState,
};
use crate::storage::{AgentState, AttemptFolder, DataFolder};

const SPOOL_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a failed job's ending waits for a look at its GPUs.
const GPU_CHECK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct LocalMachine {
    data: DataFolder,
    state: AgentState,
    config: NodeConfig,
    runtime: Handle,
    events: Sender<Event>,
    activity: broadcast::Sender<AttemptKey>,
    lock_requests: LockRequests,
    leftovers: Leftovers,
    supervisors: Vec<Child>,
    /// The reconciler retries what fails, so a failure is logged only if it differs from the last.
    last_failure: String,
    spool_fault: Option<String>,
    /// When to test the data folder next, as time since boot.
    next_spool_check: Duration,
}

impl LocalMachine {
    pub(super) fn new(
        data: DataFolder,
        state: AgentState,
        config: NodeConfig,
        events: Sender<Event>,
        activity: broadcast::Sender<AttemptKey>,
    ) -> Self {
        let runtime = Handle::current();
        Self {
            lock_requests: LockRequests::new(config.gate.clone(), events.clone()),
            leftovers: Leftovers::new(config.gate.locks.clone(), runtime.clone()),
            data,
            state,
            config,
            runtime,
            events,
            activity,
            supervisors: Vec::new(),
            last_failure: String::new(),
            spool_fault: None,
            next_spool_check: Duration::ZERO,
        }
    }

    pub fn reap_supervisors(&mut self) {
        self.supervisors.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    }

    pub fn save_controllers(&mut self, controllers: Vec<Address>) {
        self.state.controllers = controllers;
        let _ = self.logged(self.data.save_state(&self.state));
    }

    pub fn new_identity(&mut self) {
        self.state.machine = uuid::Uuid::new_v4().to_string();
        let _ = self.logged(self.data.save_state(&self.state));
    }

    /// Why the data folder cannot be written. That is tested at intervals, and at once after anything has failed.
    pub fn spool_fault(&mut self) -> Option<String> {
        if clock::since_boot() >= self.next_spool_check {
            self.spool_fault = self.data.check_writable().err().map(|error| format!("its spool is unusable: {error}"));
            self.next_spool_check = clock::since_boot() + SPOOL_CHECK_INTERVAL;
        }
        self.spool_fault.clone()
    }

    /// Listens to a supervisor. If that fails, its endings are still found within a second.
    pub fn listen_to_supervisor(&self, attempt: AttemptKey) {
        let _context = self.runtime.enter();
        if let Ok(fifo) = pipe::OpenOptions::new().open_receiver(self.folder(attempt).notifications()) {
            self.runtime.spawn(relay_notifications(attempt, fifo, self.events.clone(), self.activity.clone()));
        }
    }

    fn folder(&self, attempt: AttemptKey) -> AttemptFolder {
        self.data.attempts().folder(attempt)
    }

    fn script_path(&self, attempt: AttemptKey) -> PathBuf {
        self.data.scripts().join(attempt.to_string())
    }

    fn ensure_folder(&self, attempt: AttemptKey) -> Result<AttemptFolder, Error> {
        let folder = self.folder(attempt);
        files::make_folder(&folder.0, Durability::SurvivesPowerCut).map(|()| folder)
    }

    fn logged<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error) = &result {
            self.next_spool_check = Duration::ZERO;
            let failure = error.to_string();
            if failure != self.last_failure {
                tracing::error!("{failure}");
                self.last_failure = failure;
            }
        }
        result
    }

    /// If a job has failed and so has one of its GPUs, returns an ending that blames the node. The GPUs are read
    /// afresh, because a program usually dies of a failed GPU before the monitor notices.
    fn blame_failed_gpu(&self, attempt: AttemptKey, ending: &v1::Ending) -> Option<v1::Ending> {
        let failed = ending.cause() == Cause::Exited && ending.exit?.decode()?.status() != 0;
        let gpus = self.config.gate.gpus.as_ref().filter(|_| failed)?;
        let (plan, scan) = (self.folder(attempt).read_plan().ok()??, gpus.last_scan());
        let held: Vec<_> = plan.gpus.iter().filter_map(|gpu| scan.device(&gpu.uuid)).collect();
        let detail = held.iter().zip(gpus.read(&held, GPU_CHECK_TIMEOUT)).find_map(|(device, reading)| {
            let fault = reading.fault.filter(|fault| fault.severity > Severity::Unknown)?;
            Some(format!("{} failed: {}", device.gpu.uuid, fault.reason))
        })?;
        Some(v1::Ending { cause: Cause::NodeFault.into(), detail, ..ending.clone() })
    }
}

/// Wakes readers of output at every notification, and the reconciler only at an ending or when the FIFO closes.
async fn relay_notifications(
    attempt: AttemptKey,
    mut fifo: pipe::Receiver,
    events: Sender<Event>,
    activity: broadcast::Sender<AttemptKey>,
) {
    let mut bytes = [0; 1024];
    loop {
        let count = tokio::io::AsyncReadExt::read(&mut fifo, &mut bytes).await.unwrap_or(0);
        let _ = activity.send(attempt);
        if count == 0 {
            let _ = events.send(Event::Wake);
            return;
        }
        let has_ending = bytes[..count].contains(&(Notification::Ending as u8));
        if has_ending && events.send(Event::Wake).is_err() {
            return;
        }
    }
}

impl Machine for LocalMachine {
    type Error = Error;

    fn store_orders_version(&mut self, version: OrdersVersion) -> Result<(), Self::Error> {
        self.state.orders_version = version;
        self.logged(self.data.save_state(&self.state))
    }

    fn store_record(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| files::store(&folder.record(), record, Durability::SurvivesPowerCut);
        self.logged(self.ensure_folder(record.key()).and_then(write))
    }

    fn store_ending(&mut self, attempt: AttemptKey, step: u32, ending: &v1::Ending) -> Result<(), Self::Error> {
        self.logged(self.folder(attempt).store_ending(step, ending))
    }

    fn load_ending(&mut self, attempt: AttemptKey, step: u32) -> Result<Option<v1::Ending>, Self::Error> {
        let mut ending = self.logged(self.folder(attempt).ending(step))?;
        if step == 0
            && let Some(blamed) = ending.as_ref().and_then(|ending| self.blame_failed_gpu(attempt, ending))
        {
            let _ = self.store_ending(attempt, step, &blamed);
            ending = Some(blamed);
        }
        if ending.as_ref().is_some_and(|ending| ending.cause() == Cause::NodeFault) {
            self.next_spool_check = Duration::ZERO;
        }
        Ok(ending)
    }

    fn forget(&mut self, attempt: AttemptKey, result: v1::AttemptReport) {
        let folder = self.folder(attempt);
        let supervisor_log = fs::read_to_string(folder.log()).unwrap_or_default();
        if !supervisor_log.is_empty() {
            tracing::warn!(allocation = attempt.allocation, "its supervisor said: {:?}", supervisor_log.trim_end());
        }
        // A step runner that was killed leaves its script behind.
        let _ = fs::remove_file(self.script_path(attempt));
        let _ = self.logged(self.data.attempts().store_result(attempt, &result));
        let _ = self.logged(folder.forget());
    }

    fn results(&mut self, epoch: u64, wanted: &[AttemptKey]) -> Vec<v1::AttemptReport> {
        self.data.attempts().results(epoch, wanted)
    }

    fn lock_gpus(&mut self, requester: &LockRequester, owner: LockOwner, gpus: &[String]) -> Poll<GpuFaults> {
        self.lock_requests.poll(requester, owner, gpus)
    }

    fn unlock_gpus(&mut self, requester: &LockRequester) {
        self.lock_requests.release(requester);
    }

    fn stage_step(&mut self, attempt: AttemptKey, step: &v1::StepOrder) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| {
            files::reserve(&folder.ending_file(step.number))?;
            files::store(&folder.order(step.number), step, Durability::SurvivesRestart)
        };
        self.logged(self.ensure_folder(attempt).and_then(write))
    }

    fn prepare_launch(&mut self, attempt: AttemptKey) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| {
            files::replace(&folder.unspawned_marker(), clock::boot_id().as_bytes(), Durability::SurvivesRestart)
        };
        self.logged(self.ensure_folder(attempt).and_then(write))
    }

    fn undo_launch(&mut self, attempt: AttemptKey) -> bool {
        let folder = self.folder(attempt);
        let is_of_this_boot = |boot: String| !boot.is_empty() && boot == clock::boot_id();
        // The supervisor is checked before the marker, because one that is alive may remove the marker at any moment.
        self.supervisor_state(attempt) == SupervisorState::Lost
            && fs::read_to_string(folder.unspawned_marker()).is_ok_and(is_of_this_boot)
            && self.kill_leftovers(attempt)
            && self.logged(folder.forget_launch()).is_ok()
    }

    fn launch(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        let attempt = record.key();
        let locks = self.lock_requests.take_locks(&LockRequester::Attempt(attempt));
        let spawned = launcher::launch(&self.config, record, &self.folder(attempt), &self.script_path(attempt), locks);
        let child = self.logged(spawned)?;
        tracing::debug!(allocation = attempt.allocation, supervisor = child.id(), "launched");
        self.supervisors.push(child);
        self.listen_to_supervisor(attempt);
        Ok(())
    }

    fn send_instruction(&mut self, attempt: AttemptKey, instruction: Instruction) -> Result<(), Self::Error> {
        // Opened for reading too, so that a supervisor's death just now raises no SIGPIPE.
        let fifo = files::fifo_writer().read(true).open(self.folder(attempt).instructions());
        fifo.and_then(|mut fifo| fifo.write_all(&protocol::encode(instruction)))
            .map_err(Error::system("instruct a supervisor"))
    }

    fn supervisor_state(&mut self, attempt: AttemptKey) -> SupervisorState {
        let folder = self.folder(attempt);
        let no_reader = |error: io::Error| matches!(error.raw_os_error(), Some(ENXIO | ENOENT));
        // The FIFO is checked before the file, because a supervisor writes the file just before it exits.
        let gone = files::fifo_writer().open(folder.instructions()).is_err_and(no_reader);
        match files::load::<v1::Ending>(&folder.finished()) {
            // A power cut can leave the file empty.
            Ok(Some(close_reason)) if close_reason != v1::Ending::default() => SupervisorState::Finished(close_reason),
            _ if gone => SupervisorState::Lost,
            _ => SupervisorState::Running,
        }
    }

    fn kill_leftovers(&mut self, attempt: AttemptKey) -> bool {
        let is_clean = self.leftovers.clean_up(attempt, self.folder(attempt));
        self.logged(is_clean).unwrap_or(false)
    }

    fn max_hook_time(&self) -> Duration {
        let scripts = &self.config.scripts;
        scripts.limit * scripts.prolog.iter().chain(&scripts.epilog).count() as u32
    }
}
