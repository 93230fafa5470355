//! Jobs that really run, under the real agent.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use berth_harness::{Cluster, eventually};
use berth_proto::v1;

use crate::figures::{Samples, Target, best_of, report, report_against};
use crate::load::{block_on, timed};
use crate::peers::slurm::Slurm;
use crate::requests::{self, create_all};

const ROUNDS: usize = 3;

fn round_trips(mut command: Command) -> Samples {
    let once = |_| {
        sleep(Duration::from_millis(100));
        timed(|| assert!(command.status().unwrap().success()))
    };
    (0..50).map(once).collect()
}

/// Returns the jobs a second, from the first submit until all have completed.
fn berth_throughput(cluster: &Cluster) -> f64 {
    const JOBS: usize = 1000;
    let mut stub = requests::connect(cluster, cluster.leader(), &requests::operator(cluster));
    let job = |_| {
        let limit = Some(v1::request::Limit::TimeLimit(Duration::from_mins(1).try_into().unwrap()));
        let request = Some(v1::Request { limit, ..Default::default() });
        requests::running("true", "/", v1::CreateRequest { key: crate::load::new_key(), request, ..Default::default() })
    };
    let run_all = async {
        let states = [v1::State::Completed, v1::State::Failed, v1::State::Timeout, v1::State::NodeFail];
        let filter = Some(v1::Filter { states: states.map(Into::into).into(), ..Default::default() });
        let mut events = stub.watch(v1::WatchRequest { after: None, filter }).await.unwrap().into_inner();
        let mut left = create_all(&mut stub, (0..JOBS).map(job).collect()).await.len();
        while left > 0 {
            if let Some(ended) = events.message().await.unwrap().unwrap().allocation {
                assert_eq!(ended.state(), v1::State::Completed, "{ended:?}");
                left -= 1;
            }
        }
    };
    JOBS as f64 / timed(|| block_on(run_all)).as_secs_f64()
}

/// Returns the jobs a second, from the first start until all have completed. Slurm may wait a second before that start.
fn slurm_throughput(slurm: &Slurm, jobs: usize) -> f64 {
    assert!(!slurm.output(&format!("sbatch --array=1-{jobs} -o %a.out job.sh")).is_empty());
    let log = |index| slurm.path(&format!("{index}.out"));
    eventually("Slurm has begun", || log(1).exists());
    // Asking Slurm all the while would slow it down.
    let time =
        timed(|| eventually("Slurm has run them", || log(jobs).exists() && slurm.output("squeue -h").is_empty()));
    jobs as f64 / time.as_secs_f64()
}

pub fn measure() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let slurm = Slurm::start(cores);
    let srun = round_trips(slurm.command("srun true")).report("Slurm: srun true", "ms");
    drop(slurm);
    // Slurm may run more jobs at once than there are cores, if that suits it. Berth runs one on each.
    let throughput = |cpus, jobs| slurm_throughput(&Slurm::start(cpus), jobs);
    let cpus = best_of("Slurm: short jobs at once", &[cores, cores * 4, cores * 16], |cpus| throughput(cpus, 150));
    let by_slurm =
        Samples::from_iter((0..ROUNDS).map(|_| throughput(cpus, 500))).report("Slurm: short jobs", "a second");

    let mut cluster = Cluster::start(3, "");
    cluster.add_agent("n1", "").start();
    cluster.await_agents();
    let run = round_trips(cluster.cli.command("run true")).report("Berth: berth run true", "ms");
    report_against("  to Slurm", run / srun, "times", Target::AtMost(0.5));
    let jobs =
        Samples::from_iter((0..ROUNDS).map(|_| berth_throughput(&cluster))).report("Berth: short jobs", "a second");
    report_against("  median", jobs, "a second", Target::AtLeast(100.0));
    report("  to Slurm", jobs / by_slurm, "times");
}
