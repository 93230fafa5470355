//! A fleet of stand-in agents in processes of their own, since one process may not open a socket for each.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};

use berth_harness::Cluster;

use crate::fleet::{Census, StandInFleet};

/// The first argument with which this program is such a process.
pub const ARGUMENT: &str = "--stand-ins";
const AGENTS_PER_PROCESS: usize = 15_000;

/// Runs agents until its input ends, and answers each line of that with their census.
pub fn serve(arguments: &[String]) -> ExitCode {
    let [folder, first, end, controllers @ ..] = arguments else { panic!("{ARGUMENT} is for the benchmark's own use") };
    berth_client::trust::install_crypto_provider();
    let fleet = StandInFleet::start(Path::new(folder), controllers, first.parse().unwrap()..end.parse().unwrap());
    for _ in std::io::stdin().lines() {
        let Census { sessions, held } = fleet.census();
        println!("{}", serde_json::json!([sessions, held]));
    }
    ExitCode::SUCCESS
}

pub struct FleetProcesses(Vec<(Child, Lines<BufReader<ChildStdout>>)>);

impl FleetProcesses {
    /// Does not wait for the agents to connect.
    pub fn start(cluster: &Cluster, size: usize) -> Self {
        let start = |first: usize| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let bounds = [first, size.min(first + AGENTS_PER_PROCESS)].map(|bound| bound.to_string());
            command.arg(ARGUMENT).arg(cluster.path("")).args(bounds).args(cluster.addresses());
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let answers = BufReader::new(child.stdout.take().unwrap()).lines();
            (child, answers)
        };
        Self((0..size).step_by(AGENTS_PER_PROCESS).map(start).collect())
    }

    pub fn census(&mut self) -> Census {
        let mut total = Census::default();
        for (child, answers) in &mut self.0 {
            writeln!(child.stdin.as_mut().unwrap()).unwrap();
            let (sessions, held): (usize, Vec<usize>) =
                serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap();
            total.sessions += sessions;
            total.held.resize(held.len(), 0);
            total.held.iter_mut().zip(held).for_each(|(total, held)| *total += held);
        }
        total
    }
}

impl Drop for FleetProcesses {
    fn drop(&mut self) {
        for (child, _) in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
