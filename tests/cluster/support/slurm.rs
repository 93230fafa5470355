//! A cluster that is used from a shell, through the links to Slurm's commands that `berth shims` makes.

use std::process::Command;

use crate::harness::{Cluster, CommandOutput, Daemon, eventually};

pub struct SlurmShell {
    pub cluster: Cluster,
}

impl SlurmShell {
    pub fn start(controllers: usize, fleet: &str) -> Self {
        let cluster = Cluster::start(controllers, fleet);
        cluster.cli.ok("shims bin");
        Self { cluster }
    }

    /// A command that runs `script` with bash in the cluster's folder. It is killed if it hangs.
    pub fn command(&self, script: &str) -> Command {
        let (usual, mut command) = (self.cluster.cli.command(""), Command::new("timeout"));
        command
            .args(["600", "bash", "-c", script])
            .current_dir(self.cluster.path(""))
            .stdin(std::process::Stdio::null());
        command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.cluster.path("bin").display()));
        command
    }

    pub fn run(&self, script: &str) -> CommandOutput {
        CommandOutput::new(self.command(script).output().unwrap())
    }

    pub fn spawn(&self, name: &str, script: &str) -> Daemon {
        let mut process = Daemon::new(name, self.cluster.path(name), self.command(script));
        process.start();
        process
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let output = self.run(script);
        assert_eq!(output.status, Some(0), "{script}: {output:?}");
        output.stdout
    }

    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, cause: &str) {
        let output = self.run(script);
        assert!(output.status == Some(status) && output.stderr.contains(cause), "{script}: {output:?}");
    }

    #[track_caller]
    pub fn await_output(&self, script: &str, expected: &str) {
        eventually(&format!("`{script}` prints {expected:?}"), || self.run(script).stdout == expected);
    }
}
