//! `make replay-bench`: public traces under the scheduler and under the baselines. docs/replay.md has the figures.

use std::time::Instant;

use super::baselines::{self, Baseline};
use super::*;
use crate::tests::corpus;

fn compare(trace: &str, fleet: &str) {
    let traces = corpus("traces");
    let fleet = berth_formats::fleet::parse(fleet).unwrap();
    let jobs = jobs(&fleet, &std::fs::read_to_string(traces.join(trace)).unwrap());
    let capacity = replay(&fleet).capacity();
    println!("\n{trace} on {} nodes", capacity.nodes);
    println!("       mean wait   median      p99      max  slowdown  utilisation  under load  broken  at once   took");
    let measure = |name: &str, run: &dyn Fn() -> Vec<JobResult>| {
        let began = Instant::now();
        let (results, took) = (run(), began.elapsed().as_secs_f64());
        let summary = Summary::of(capacity, jobs.iter().zip(&results));
        let [median, p99, max] = [50, 99, 100].map(|percent| summary.wait_percentile(percent) / 3600.0);
        let [all, loaded] = [summary.utilisation, summary.utilisation_under_load].map(|it| it.overall() * 100.0);
        let (mean, slowdown, broken) =
            (summary.mean_wait() / 3600.0, summary.mean_bounded_slowdown, summary.broken_promises);
        let at_once = summary.promised_at_once * 100 / jobs.len();
        println!(
            "{name:5} {mean:8.2} h {median:6.2} h {p99:6.1} h {max:6.1} h {slowdown:9.1} {all:11.1}% {loaded:10.1}% \
             {broken:7} {at_once:7}% {took:4.1} s"
        );
        assert_eq!(summary.waits.len(), jobs.len(), "every job runs");
        summary
    };
    measure("FCFS", &|| baselines::run(Baseline::Fcfs, &fleet, &jobs));
    let easy = measure("EASY", &|| baselines::run(Baseline::Easy, &fleet, &jobs));
    let berth = measure("Berth", &|| replay(&fleet).run(&jobs, drop).unwrap());
    assert_eq!(berth.broken_promises, 0);
    assert!(berth.mean_wait() <= 1.1 * easy.mean_wait(), "the mean wait is more than 1.1 times EASY's");
    assert!(berth.utilisation.overall() >= easy.utilisation.overall() - 0.01, "utilisation is a point below EASY's");
}

fn nodes(count: u32, cores_per_socket: u32, gpus: u32) -> String {
    format!(
        "[[nodes]]\nnames = 'n[1-{count}]'\nsockets = 2\ncores_per_socket = {cores_per_socket}\nmemory_mib = 262144\n\
         gpus = [{{ type = 'gpu', count = {gpus} }}]\n"
    )
}

#[test]
#[ignore = "a benchmark"]
fn eagle_on_512_whole_nodes() {
    compare("eagle.csv", &format!("[policy]\nunit = 'node'\n{}", nodes(512, 18, 2)));
}

#[test]
#[ignore = "a benchmark"]
fn philly_on_120_nodes() {
    compare("philly.csv", &nodes(120, 16, 8));
}

#[test]
#[ignore = "a benchmark"]
fn philly_on_160_nodes() {
    compare("philly.csv", &nodes(160, 16, 8));
}
