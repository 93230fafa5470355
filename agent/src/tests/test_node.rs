//! The reconciler on this machine, with real supervisors and tasks. The test takes the leader's place.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use berth_proto::v1::{self, ending::Cause, output::Content};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use super::{TIMEOUT, eventually};
use crate::devices::discovery;
use crate::devices::gate::Gate;
use crate::exec::launcher::NodeConfig;
use crate::io::output;
use crate::node::{self, ReconcilerHandle};
use crate::os::clock;
use crate::storage::DataFolder;

const SUPERVISE: &str = "--be-a-supervisor";

/// Lets the test executable serve as a supervisor, before the test harness starts its threads.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn supervise_if_asked() {
        let line = fs::read("/proc/self/cmdline").unwrap_or_default();
        let words = line.split(|&byte| byte == 0).filter(|word| !word.is_empty());
        let mut arguments = words.skip(1).map(|word| OsString::from_vec(word.into()));
        if arguments.next().is_some_and(|first| first == SUPERVISE) {
            process::exit((crate::supervise(arguments.collect()) != ExitCode::SUCCESS).into());
        }
    }
    supervise_if_asked
};

pub struct TestNode {
    agent: Option<ReconcilerHandle>,
    runtime: Runtime,
    folder: TempDir,
    index: u64,
}

#[derive(Debug, Default)]
pub struct Read {
    pub stdout: String,
    pub stderr: String,
    pub end: v1::OutputEnd,
}

impl TestNode {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut node = Self { agent: None, runtime, folder, index: 0 };
        node.start_agent();
        node
    }

    pub fn stop_agent(&mut self) {
        self.agent = None;
    }

    pub fn start_agent(&mut self) {
        self.start_agent_with(supervisor_command());
    }

    pub fn start_agent_with(&mut self, supervisor: Vec<OsString>) {
        let (data, state) = eventually(|| DataFolder::open(&self.path("data")).ok());
        let config = NodeConfig {
            socket: None,
            spec: discovery::without_gpus("here".parse().unwrap(), None).unwrap(),
            gate: self.gate(),
            allowed_users: vec![own_name(), "nobody".into(), "root".into()],
            scripts: Default::default(),

            supervisor,
        };
        let _context = self.runtime.enter();
        self.agent = Some(node::start(data, state, config, tokio::sync::watch::channel(None).1).unwrap());
    }

    pub fn gate(&self) -> Gate {
        Gate::simulated(self.path("data/locks"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn step(&self, number: u32, arguments: &[&str]) -> v1::StepOrder {
        let (arguments, directory) =
            (berth_proto::convert::to_strings(arguments), self.folder.path().display().to_string());
        let work = Some(v1::Work { arguments, directory, ..Default::default() });
        v1::StepOrder { number, work, tasks: vec![v1::Task::default()], total_tasks: 1, ..Default::default() }
    }

    /// Allocation 7, on the first core and two GPUs.
    pub fn job(&self, shell: &str) -> v1::Assignment {
        let gpus = ["GPU-a", "GPU-b"].map(|uuid| v1::HeldGpu { uuid: uuid.into(), ..Default::default() }).into();
        v1::Assignment {
            id: Some(ID),
            user: own_name(),
            share: Some(v1::Share { name: "here".into(), tasks: 1, cores: vec![0], gpus, ..Default::default() }),
            nodes: vec!["here".into()],
            remaining_ms: 600_000,
            grace_ms: 100,
            steps: vec![self.step(0, &["sh", "-c", shell])],
            total_tasks: 1,
            ..Default::default()
        }
    }

    pub fn batch(&self, script: &str) -> v1::Assignment {
        let mut job = self.job("");
        let [stdout, stderr] = ["out", "err"].map(|name| self.path(name).display().to_string());
        job.steps[0].log_files = Some(v1::LogFiles { stdout, stderr, append: false });
        let work = work(&mut job);
        (work.script, work.arguments) = (script.into(), vec!["first".into()]);
        job
    }

    pub fn order(&mut self, assignment: Option<&v1::Assignment>) {
        self.index += 1;
        let orders = v1::Orders {
            epoch: 1,
            index: self.index,
            assignments: Vec::from_iter(assignment.cloned()),
            results_request: None,
        };
        self.agent.as_ref().unwrap().apply_orders(orders, clock::since_boot());
    }

    pub fn report(&self) -> Option<v1::AttemptReport> {
        self.agent.as_ref().unwrap().output.status.borrow().report.attempts.first().cloned()
    }

    /// Waits for the release, and gives the cause and status of each step.
    pub fn released(&self) -> Vec<(Cause, Option<u8>)> {
        let report = eventually(|| self.report().filter(|report| report.released));
        report.steps.into_iter().map(|step| outcome(&step.ending.unwrap())).collect()
    }

    pub fn run(&mut self, job: &v1::Assignment) -> Read {
        self.order(Some(job));
        self.follow(0)
    }

    pub fn follow(&self, step: u32) -> Read {
        self.read(v1::OutputRequest { step, follow: true, ..Default::default() })
    }

    pub fn read(&self, request: v1::OutputRequest) -> Read {
        self.collect(self.request(request))
    }

    pub fn request(&self, request: v1::OutputRequest) -> mpsc::Receiver<v1::Output> {
        let (sink, pieces) = mpsc::channel(1);
        let access = self.agent.as_ref().unwrap().output.clone();
        self.runtime.spawn(output::read(v1::OutputRequest { attempt: Some(ID), ..request }, access, sink));
        pieces
    }

    pub fn collect(&self, mut pieces: mpsc::Receiver<v1::Output>) -> Read {
        let mut read = Read::default();
        loop {
            let piece = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, pieces.recv()).await });
            match piece.unwrap().unwrap().content.unwrap() {
                Content::Stdout(bytes) => read.stdout += str::from_utf8(&bytes).unwrap(),
                Content::Stderr(bytes) => read.stderr += str::from_utf8(&bytes).unwrap(),
                Content::Dropped(bytes) => panic!("{bytes} bytes were dropped"),
                Content::End(end) => return Read { end, ..read },
            }
        }
    }

    /// Waits for a task to write a process id to the file.
    pub fn pid(&self, file: &str) -> Pid {
        Pid::from_raw(eventually(|| fs::read_to_string(self.path(file)).ok()?.strip_suffix('\n')?.trim().parse().ok()))
    }
}

impl Drop for TestNode {
    fn drop(&mut self) {
        self.stop_agent();
        let _ = crate::stop_jobs(&self.path("data"));
    }
}

const ID: v1::AttemptId = v1::AttemptId { epoch: 1, allocation: 7, number: 1 };

pub fn supervisor_command() -> Vec<OsString> {
    vec![std::env::current_exe().unwrap().into(), SUPERVISE.into()]
}

pub fn own_name() -> String {
    User::from_uid(Uid::effective()).unwrap().unwrap().name
}

pub fn work(job: &mut v1::Assignment) -> &mut v1::Work {
    job.steps[0].work.as_mut().unwrap()
}

pub fn outcome(ending: &v1::Ending) -> (Cause, Option<u8>) {
    (ending.cause(), ending.exit.and_then(v1::Exit::decode).map(berth_ledger::Exit::status))
}

pub fn is_alive(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
