//! One Slurm controller and one node, with no authentication and no accounting, tuned for many short jobs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use berth_harness::{CommandOutput, Daemon, eventually, wait_for};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::UnixStream;

use super::http::{CallError, Connection, require_number};
use super::{JOB_MEMORY_MIB, JOB_SCRIPT};
use crate::load::block_on;

/// `slurmrestd` will not run as root.
const NOBODY: u32 = 65_534;
/// The settings that Slurm's guide to high throughput names.
const THROUGHPUT: &str = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,max_rpc_cnt=400\n\
    MaxJobCount=200000\nMinJobAge=10\nSlurmctldDebug=error\nSlurmdDebug=error\n";
/// Without an epilog, the CPU of a job that has ended mostly waits for the controller's next look, once a second. The
/// end of an epilog makes it schedule at once.
const SCHEDULE_AT_EACH_END: &str = "Epilog=/bin/true\n";

pub struct Slurm {
    daemons: Vec<Daemon>,
    folder: TempDir,
}

impl Slurm {
    /// Starts Slurm with one node that claims `cpus` CPUs, however many the machine has.
    pub fn start(cpus: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let (at, host) = (folder.path().display(), nix::unistd::gethostname().unwrap().into_string().unwrap());
        let host = host.split('.').next().unwrap();
        let settings = format!(
            "ClusterName=bench\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\n\
             AuthType=auth/none\nCredType=cred/none\nProctrackType=proctrack/linuxproc\nMpiDefault=none\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\n\
             StateSaveLocation={at}/state\nSlurmdSpoolDir={at}/spool\nMailProg=/bin/true\n\
             SlurmctldPidFile={at}/slurmctld.pid\nSlurmdPidFile={at}/slurmd.pid\n{THROUGHPUT}{SCHEDULE_AT_EACH_END}\
             NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=1048576\n\
             PartitionName=all Nodes=n1 Default=YES\n"
        );
        fs::write(folder.path().join("slurm.conf"), settings).unwrap();
        fs::write(folder.path().join("job.sh"), JOB_SCRIPT).unwrap();
        let mut slurm = Self { daemons: Vec::new(), folder };
        for (name, line) in [("slurmctld", "slurmctld -D"), ("slurmd", "slurmd -D -N n1")] {
            slurm.daemons.push(super::start(slurm.folder.path(), name, slurm.command(line)));
        }
        eventually("Slurm's node is idle", || slurm.output("sinfo -h -o %t").trim() == "idle");
        slurm
    }

    /// A file in the folder in which its commands and jobs start.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/bin");
        command.env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        command
    }

    /// Submits the same job as [`submit`].
    pub fn sbatch(&self) -> Command {
        self.command(&format!("sbatch -Q --begin=now+1day -c1 --mem={JOB_MEMORY_MIB} -t60 -o /dev/null job.sh"))
    }

    pub fn output(&self, line: &str) -> String {
        CommandOutput::new(self.command(line).output().unwrap()).stdout
    }

    /// Starts the REST daemon, which spares each submit the start of a process.
    pub fn rest_connections(&mut self, count: usize) -> Vec<Connection> {
        let socket = self.folder.path().join("rest.socket");
        let mut rest = self.command(&format!("slurmrestd -s v0.0.38 -a rest_auth/local unix:{}", socket.display()));
        rest.env("SLURMRESTD_DEBUG", "2").uid(NOBODY).gid(NOBODY);
        self.daemons.push(super::start(self.folder.path(), "slurmrestd", rest));
        let stream = || wait_for("slurmrestd listens", || block_on(UnixStream::connect(&socket)).ok());
        (0..count).map(|_| block_on(Connection::over(stream()))).collect()
    }
}

/// Submits a job that begins tomorrow, so that Slurm spends nothing on running it.
pub async fn submit(connection: &mut Connection) -> Result<(), CallError> {
    let job = json!({
        "environment": { "PATH": "/usr/bin:/bin" }, "current_working_directory": "/", "standard_output": "/dev/null",
        "begin_time": "now+1day", "time_limit": 60, "cpus_per_task": 1, "memory_per_node": JOB_MEMORY_MIB,
    });
    let body = json!({ "script": JOB_SCRIPT, "job": job }).to_string();
    let answer = connection.call("POST", "/slurm/v0.0.38/job/submit", body).await?;
    require_number(answer, "job_id")
}
