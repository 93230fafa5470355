//! The keeper's effects, for real.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Poll;
use std::time::Duration;
use std::{fs, thread};

use berth_client::Address;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use nix::libc::{ENOENT, ENXIO};
use nix::sys::signal::SIGKILL;
use prost::Message;
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::broadcast;

use super::event::Event;
use crate::Error;
use crate::devices::health::Severity;
use crate::devices::locks::GpuLock;
use crate::exec::hooks;
use crate::exec::launcher::{NodeConfig, plan, spawn};
use crate::exec::protocol::{self, Notification};
use crate::os::files::{self, Durability};
use crate::os::{clock, processes};
use crate::reconciler::{
    AttemptKey, AttemptRecord, Claimant, GpuFaults, Instruction, LockOwner, Machine, OrdersVersion, SupervisorState,
};
use crate::storage::{AgentState, AttemptFolder, DataFolder, LaunchPlan};

const SPOOL_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a failed job's ending waits for a look at its GPUs.
const GPU_CHECK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct LocalMachine {
    store: DataFolder,
    state: AgentState,
    pub config: NodeConfig,
    runtime: Handle,
    events: Sender<Event>,
    activity: broadcast::Sender<AttemptKey>,
    pending_claims: BTreeMap<Claimant, Receiver<Result<Vec<GpuLock>, GpuFaults>>>,
    locks: BTreeMap<Claimant, Vec<GpuLock>>,
    children: Vec<Child>,
    /// Those that a lost supervisor did not run.
    epilogs: BTreeMap<AttemptKey, Receiver<Result<(), Error>>>,
    /// The keeper tries again and again, and the log need not.
    last_failure: String,
    spool_fault: Option<String>,
    /// Since boot.
    next_spool_check: Duration,
}

impl LocalMachine {
    pub(super) fn new(
        store: DataFolder,
        state: AgentState,
        site: NodeConfig,
        events: Sender<Event>,
        activity: broadcast::Sender<AttemptKey>,
    ) -> Self {
        let (tries, locks, runtime) = (BTreeMap::new(), BTreeMap::new(), Handle::current());
        Self {
            store,
            state,
            config: site,
            runtime,
            events,
            activity,
            pending_claims: tries,
            locks,
            children: vec![],
            epilogs: BTreeMap::new(),
            last_failure: String::new(),
            spool_fault: None,
            next_spool_check: Duration::ZERO,
        }
    }

    pub fn reap(&mut self) {
        self.children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    }

    pub fn save_controllers(&mut self, controllers: Vec<Address>) {
        self.state.controllers = controllers;
        let _ = self.logged(self.store.save_state(&self.state));
    }

    pub fn new_identity(&mut self) {
        self.state.machine = uuid::Uuid::new_v4().to_string();
        let _ = self.logged(self.store.save_state(&self.state));
    }

    /// Checked at intervals, and at once after anything has gone wrong.
    pub fn spool_fault(&mut self) -> Option<String> {
        if clock::since_boot() >= self.next_spool_check {
            self.spool_fault = self.store.check_writable().err().map(|error| format!("its spool is unusable: {error}"));
            self.next_spool_check = clock::since_boot() + SPOOL_CHECK_INTERVAL;
        }
        self.spool_fault.clone()
    }

    /// Listens to a supervisor. If that fails, its endings are still found within a second.
    pub fn listen_to_supervisor(&self, attempt: AttemptKey) {
        let _context = self.runtime.enter();
        if let Ok(news) = pipe::OpenOptions::new().open_receiver(self.folder(attempt).notifications()) {
            self.runtime.spawn(relay_news(attempt, news, self.events.clone(), self.activity.clone()));
        }
    }

    fn folder(&self, attempt: AttemptKey) -> AttemptFolder {
        self.store.attempts().folder(attempt)
    }

    fn script(&self, attempt: AttemptKey) -> std::path::PathBuf {
        self.store.scripts().join(attempt.to_string())
    }

    fn made_folder(&self, attempt: AttemptKey) -> Result<AttemptFolder, Error> {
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

    /// The plan goes to disk before the cgroup is made, so that whoever finds it can clear up.
    fn spawn(&self, record: &AttemptRecord, locks: Vec<GpuLock>) -> Result<Child, Error> {
        let (folder, (plan, limits)) = (self.folder(record.key()), plan::plan(&self.config, record)?);
        files::replace(&folder.plan(), &plan.encode_to_vec(), Durability::SurvivesRestart)?;
        [folder.exit_report(), folder.finished()].iter().try_for_each(|path| files::reserve(path))?;
        let cgroup = self.config.gate.isolation.create(&plan.holder().cgroup_name(), &limits)?;
        let spawned =
            spawn::supervisor(&self.config.supervisor, &folder, &self.script(record.key()), plan.holder(), &locks);
        spawned.inspect_err(|_| {
            cgroup.remove();
            locks.into_iter().for_each(GpuLock::release_clean);
        })
    }

    /// A program usually dies of a failed GPU before the monitor's next look. The GPU is then to blame.
    fn blame_failed_gpu(&self, attempt: AttemptKey, ending: &v1::Ending) -> Option<v1::Ending> {
        let failed = ending.cause() == Cause::Exited && ending.exit?.decode()?.status() != 0;
        let gpus = self.config.gate.gpus.as_ref().filter(|_| failed)?;
        let (plan, survey) = (self.folder(attempt).read_plan().ok()??, gpus.last_scan());
        let held: Vec<_> = plan.gpus.iter().filter_map(|gpu| survey.device(&gpu.uuid)).collect();
        let detail = held.iter().zip(gpus.read(&held, GPU_CHECK_TIMEOUT)).find_map(|(device, reading)| {
            let ailment = reading.fault.filter(|ailment| ailment.severity > Severity::Unknown)?;
            Some(format!("{} failed: {}", device.gpu.uuid, ailment.reason))
        })?;
        Some(v1::Ending { cause: Cause::NodeFault.into(), detail, ..ending.clone() })
    }

    fn kill_and_clean_up(&mut self, attempt: AttemptKey, plan: &LaunchPlan) -> Result<bool, Error> {
        let left = processes::marked(&[plan.holder().mark]).map_err(Error::system("list processes"))?;
        processes::signal(&left, SIGKILL);
        let is_clear = plan.cgroup.destroy() && left.is_empty() && self.run_missing_epilog(attempt, plan)?;
        plan.gpus
            .iter()
            .filter(|_| is_clear)
            .for_each(|gpu| self.config.gate.locks.clear_holder(&gpu.uuid, plan.holder()));
        Ok(is_clear)
    }

    /// Starts it if it has not.
    fn run_missing_epilog(&mut self, attempt: AttemptKey, plan: &LaunchPlan) -> Result<bool, Error> {
        let folder = self.folder(attempt);
        if let Some(running) = self.epilogs.get(&attempt) {
            let Ok(ended) = running.try_recv() else { return Ok(false) };
            self.epilogs.remove(&attempt);
            return ended.map(|()| true);
        } else if plan.epilog.is_none() || folder.exit_report().exists() {
            return Ok(true);
        }
        let (plan, (ended, running)) = (plan.clone(), std::sync::mpsc::channel());
        self.runtime.spawn_blocking(move || ended.send(hooks::epilog_and_report(&plan, &folder, None, None)));
        self.epilogs.insert(attempt, running);
        Ok(false)
    }
}

async fn relay_news(
    attempt: AttemptKey,
    mut news: pipe::Receiver,
    events: Sender<Event>,
    activity: broadcast::Sender<AttemptKey>,
) {
    let mut bytes = [0; 1024];
    loop {
        let count = tokio::io::AsyncReadExt::read(&mut news, &mut bytes).await.unwrap_or(0);
        let _ = activity.send(attempt);
        let for_keeper = count == 0 || bytes[..count].contains(&(Notification::Ending as u8));
        if for_keeper && events.send(Event::Wake).is_err() || count == 0 {
            return;
        }
    }
}

impl Machine for LocalMachine {
    type Error = Error;

    fn store_orders_version(&mut self, stamp: OrdersVersion) -> Result<(), Self::Error> {
        self.state.stamp = stamp;
        self.logged(self.store.save_state(&self.state))
    }

    fn store_record(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| {
            files::replace(&folder.record(), &record.encode_to_vec(), Durability::SurvivesPowerCut)
        };
        self.logged(self.made_folder(record.key()).and_then(write))
    }

    fn store_ending(&mut self, attempt: AttemptKey, step: u32, ending: &v1::Ending) -> Result<(), Self::Error> {
        self.logged(self.folder(attempt).store_ending(step, ending))
    }

    fn load_ending(&mut self, attempt: AttemptKey, step: u32) -> Result<Option<v1::Ending>, Self::Error> {
        let mut ending = self.logged(self.folder(attempt).ending(step))?;
        if let Some(blamed) =
            ending.as_ref().filter(|_| step == 0).and_then(|ending| self.blame_failed_gpu(attempt, ending))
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
        let complaint = fs::read_to_string(folder.log()).unwrap_or_default();
        if !complaint.is_empty() {
            tracing::warn!(allocation = attempt.allocation, "its supervisor said: {:?}", complaint.trim_end());
        }
        // A shepherd that was killed leaves its script behind.
        let _ = fs::remove_file(self.script(attempt));
        let _ = self.logged(self.store.attempts().store_result(attempt, &result));
        let _ = self.logged(folder.forget());
    }

    fn results(&mut self, epoch: u64, wanted: &[AttemptKey]) -> Vec<v1::AttemptReport> {
        self.store.attempts().results(epoch, wanted)
    }

    fn claim(&mut self, claimant: &Claimant, standing: LockOwner, gpus: &[String]) -> Poll<GpuFaults> {
        let answer = match self.pending_claims.entry(claimant.clone()) {
            Entry::Occupied(pending) => pending.into_mut(),
            Entry::Vacant(new) => {
                let (reply, answer) = mpsc::channel();
                let (gate, gpus, events) = (self.config.gate.clone(), gpus.to_vec(), self.events.clone());
                // If the thread cannot start, `reply` is dropped, and that is the answer.
                let _ = thread::Builder::new().name("gate".into()).spawn(move || {
                    let _ = reply.send(gate.claim(&gpus, standing));
                    let _ = events.send(Event::Wake);
                });
                new.insert(answer)
            }
        };
        let faults = match answer.try_recv() {
            Err(TryRecvError::Empty) => return Poll::Pending,
            Err(TryRecvError::Disconnected) => {
                gpus.iter().map(|gpu| (gpu.clone(), "the agent could not run its check".into())).collect()
            }
            Ok(Err(faults)) => faults,
            Ok(Ok(locks)) => {
                self.locks.insert(claimant.clone(), locks);
                GpuFaults::new()
            }
        };
        self.pending_claims.remove(claimant);
        Poll::Ready(faults)
    }

    fn release_claim(&mut self, claimant: &Claimant) {
        self.pending_claims.remove(claimant);
        self.locks.remove(claimant);
    }

    fn stage_step(&mut self, attempt: AttemptKey, step: &v1::StepOrder) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| {
            files::reserve(&folder.ending_file(step.number))?;
            files::replace(&folder.order(step.number), &step.encode_to_vec(), Durability::SurvivesRestart)
        };
        self.logged(self.made_folder(attempt).and_then(write))
    }

    fn prepare_launch(&mut self, attempt: AttemptKey) -> Result<(), Self::Error> {
        let write = |folder: AttemptFolder| {
            files::replace(&folder.unspawned_marker(), clock::boot_id().as_bytes(), Durability::SurvivesRestart)
        };
        self.logged(self.made_folder(attempt).and_then(write))
    }

    fn undo_launch(&mut self, attempt: AttemptKey) -> bool {
        let folder = self.folder(attempt);
        // In this order, because a living supervisor may remove the note at any moment.
        self.supervisor_state(attempt) == SupervisorState::Lost
            && fs::read_to_string(folder.unspawned_marker())
                .is_ok_and(|boot| !boot.is_empty() && boot == clock::boot_id())
            && self.kill_leftovers(attempt)
            && self.logged(folder.forget_launch()).is_ok()
    }

    fn launch(&mut self, record: &AttemptRecord) -> Result<(), Self::Error> {
        let attempt = record.key();
        let locks = self.locks.remove(&Claimant::Attempt(attempt)).unwrap_or_default();
        let child = self.logged(self.spawn(record, locks))?;
        tracing::debug!(allocation = attempt.allocation, supervisor = child.id(), "launched");
        self.children.push(child);
        self.listen_to_supervisor(attempt);
        Ok(())
    }

    fn send_instruction(&mut self, attempt: AttemptKey, instruction: Instruction) -> Result<(), Self::Error> {
        // Opened for reading too, so that a supervisor's death just now raises no SIGPIPE.
        let fifo = spawn::fifo().read(true).open(self.folder(attempt).instructions());
        fifo.and_then(|mut fifo| fifo.write_all(&protocol::encode(instruction)))
            .map_err(Error::system("instruct a supervisor"))
    }

    fn supervisor_state(&mut self, attempt: AttemptKey) -> SupervisorState {
        let folder = self.folder(attempt);
        let no_reader = |error: io::Error| matches!(error.raw_os_error(), Some(ENXIO | ENOENT));
        // In this order, because it writes its last word before it goes.
        let gone = spawn::fifo().open(folder.instructions()).is_err_and(no_reader);
        match files::load::<v1::Ending>(&folder.finished()) {
            // A power cut can leave the file empty.
            Ok(Some(closure)) if closure != v1::Ending::default() => SupervisorState::Finished(closure),
            _ if gone => SupervisorState::Lost,
            _ => SupervisorState::Running,
        }
    }

    fn kill_leftovers(&mut self, attempt: AttemptKey) -> bool {
        let plan = self.folder(attempt).read_plan();
        let is_clear = plan.and_then(|plan| plan.map_or(Ok(true), |plan| self.kill_and_clean_up(attempt, &plan)));
        self.logged(is_clear).unwrap_or(false)
    }

    fn max_hook_time(&self) -> Duration {
        let scripts = &self.config.scripts;
        scripts.limit * scripts.prolog.iter().chain(&scripts.epilog).count() as u32
    }
}
