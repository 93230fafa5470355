//! Small traces through the replay, and through the baselines that it is measured against.

mod baselines;
mod bench;

use baselines::Baseline;
use berth_formats::fleet::FleetFile;
use berth_formats::trace::TracedJob;
use berth_ledger::{AllocationUnit, Span};

use super::scenario::fleet;
use crate::replay::{Capacity, Job, JobResult, JobRun, Replay, Summary};

fn jobs(fleet: &FleetFile, trace: &str) -> Vec<Job> {
    let whole_nodes = fleet.policy.as_ref().is_some_and(|policy| policy.unit == AllocationUnit::Node);
    let job = |job: TracedJob| Job {
        submit: job.submit,
        spec: job.request_spec(whole_nodes),
        user: job.user,
        run_time: job.actual,
    };
    berth_formats::trace::parse(trace).unwrap().jobs.into_iter().map(job).collect()
}

fn replay(fleet: &FleetFile) -> Replay {
    Replay::new(fleet.nodes(), Default::default(), fleet.policy.clone().unwrap_or_default()).unwrap()
}

/// Rows of `submit_s,nodes,requested_s,actual_s`, on four whole nodes.
fn on_four_nodes(rows: &str) -> (FleetFile, Vec<Job>) {
    let fleet = berth_formats::fleet::parse(&format!("[policy]\nunit = 'node'\n{}", fleet("n[1-4]", 0))).unwrap();
    let jobs = jobs(&fleet, &format!("submit_s,nodes,requested_s,actual_s\n{}", rows.replace(' ', "\n")));
    (fleet, jobs)
}

fn ran(result: &JobResult) -> JobRun {
    let JobResult::Ran(ran) = result else { panic!("{result:?}") };
    *ran
}

fn starts(results: &[JobResult]) -> Vec<u64> {
    results.iter().map(|result| ran(result).start.millis() / 1000).collect()
}

#[test]
fn a_job_is_promised_the_limit_before_it_and_starts_at_the_real_end() {
    let (fleet, jobs) = on_four_nodes("0,4,9000,600 10,2,100,500 20,5,100,100");
    let (capacity, mut done) = (replay(&fleet).capacity(), 0);
    let results = replay(&fleet).run(&jobs, |count| done = count).unwrap();
    let [booked, start_by, start, end] = [10, 9030, 600, 700].map(Span::from_secs);
    let held = Capacity { nodes: 2, cores: 16, gpus: 0 };
    assert_eq!(ran(&results[1]), JobRun { booked, start_by, start, end, timed_out: true, held });
    assert!(matches!(&results[2], JobResult::Refused(reason) if reason.contains("5 nodes")), "{:?}", results[2]);

    let summary = Summary::of(capacity, jobs.iter().zip(&results));
    assert_eq!((done, summary.refused, summary.timed_out, summary.broken_promises), (3, 1, 1, 0));
    assert_eq!((summary.mean_wait(), summary.wait_percentile(50), summary.wait_percentile(51)), (295.0, 0.0, 590.0));
    assert_eq!(summary.mean_bounded_slowdown, (1.0 + 6.9) / 2.0);
    assert_eq!((summary.utilisation.overall(), summary.utilisation_under_load.overall()), (2600.0 / 2800.0, 1.0));
}

#[test]
fn a_late_start_counts_as_a_broken_promise() {
    let (fleet, jobs) = on_four_nodes("0,1,100,100");
    let on_time = ran(&replay(&fleet).run(&jobs, drop).unwrap()[0]);
    let late = JobResult::Ran(JobRun { start: Span::from_millis(1), ..on_time });
    assert_eq!(Summary::of(Capacity::default(), [(&jobs[0], &late)]).broken_promises, 1);
}

#[test]
fn jobs_that_take_no_time_end_at_the_instant_that_they_start() {
    let (fleet, jobs) = on_four_nodes("0,4,,0 0,4,,0 0,4,,5");
    assert_eq!(starts(&replay(&fleet).run(&jobs, drop).unwrap()), [0, 0, 0]);
}

#[test]
fn easy_lets_a_job_pass_only_if_the_first_loses_nothing_by_it() {
    // Behind a job that needs three nodes at 1030: one too long for the gap, one for the spare node, and a short one.
    let (fleet, jobs) = on_four_nodes("0,2,1000,1000 1,3,1000,1000 2,2,5000,5000 3,1,5000,5000 4,1,500,500");
    assert_eq!(starts(&baselines::run(Baseline::Fcfs, &fleet, &jobs)), [0, 1000, 2000, 2000, 2000]);
    assert_eq!(starts(&baselines::run(Baseline::Easy, &fleet, &jobs)), [0, 1000, 2000, 3, 4]);
}

#[test]
fn a_wide_job_that_must_wait_takes_the_nodes_that_come_free_last_and_leaves_an_idle_one_to_a_long_job() {
    let (fleet, jobs) = on_four_nodes("0,2,1000,1000 1,3,1000,1000 2,1,5000,5000");
    assert_eq!(starts(&replay(&fleet).run(&jobs, drop).unwrap()), [0, 1000, 2]);
}

#[test]
fn a_node_that_frees_goes_to_the_oldest_booking_that_fits() {
    // The last job is booked before the wide one, and the long job after it.
    let (fleet, jobs) = on_four_nodes("0,2,1000,1000 0,1,200,200 0,1,2000,100 1,3,100,100 2,1,5000,5000 3,1,50,50");
    assert_eq!(starts(&replay(&fleet).run(&jobs, drop).unwrap())[4..], [100, 200]);
}
