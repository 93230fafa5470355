//! A cluster that is used from a shell, through the links to Slurm's commands that `berth shims` makes.

use std::process::Command;

use crate::harness::{Cluster, CommandOutput, Daemon, eventually};

pub struct Site(pub Cluster);

impl Site {
    pub fn start(controllers: usize, fleet: &str) -> Self {
        let cluster = Cluster::start(controllers, fleet);
        cluster.cli.ok("shims bin");
        Self(cluster)
    }

    /// A shell in the cluster's folder. It is ended if it hangs.
    pub fn shell(&self, script: &str) -> Command {
        let (usual, mut command) = (self.0.cli.command(""), Command::new("timeout"));
        command.args(["600", "bash", "-c", script]).current_dir(self.0.path("")).stdin(std::process::Stdio::null());
        command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.0.path("bin").display()));
        command
    }

    pub fn run(&self, script: &str) -> CommandOutput {
        CommandOutput::new(self.shell(script).output().unwrap())
    }

    pub fn spawn(&self, name: &str, script: &str) -> Daemon {
        let mut process = Daemon::new(name, self.0.path(name), self.shell(script));
        process.start();
        process
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.status, Some(0), "{script}: {ran:?}");
        ran.stdout
    }

    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, cause: &str) {
        let ran = self.run(script);
        assert!(ran.status == Some(status) && ran.stderr.contains(cause), "{script}: {ran:?}");
    }

    #[track_caller]
    pub fn awaits(&self, script: &str, expected: &str) {
        eventually(&format!("`{script}` prints {expected:?}"), || self.run(script).stdout == expected);
    }
}
