//! `berth replay`: running a recorded trace of jobs through the scheduler.

use serde_json::json;

use crate::harness::{Cli, fleet};

const TRACE: &str = "submit_s,user,nodes,gpus,cpus,requested_s,actual_s\n\
    0,ana,1,4,,7200,3600\n600,@bo,1,2,,,1800\n600,ana,1,2,,1800,9999\n700,ana,1,5,,60,60\n800,ana,1,1,,60,\n";

fn offline(files: &[(&str, &str)]) -> (tempfile::TempDir, Cli) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fleet.toml"), fleet(1, 4)).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let cli = Cli::in_folder(folder.path());
    (folder, cli)
}

#[test]
fn a_trace_is_replayed_with_its_waits_refusals_and_assumptions() {
    let (folder, cli) = offline(&[("trace.csv", TRACE)]);
    let report = cli.json("replay --fleet fleet.toml --per-job jobs.csv trace.csv");
    let expected = json!({
        "jobs": 4, "started": 3, "refused": 1, "timed_out": 1, "skipped_rows": 1, "assumed_limits": 1,
        "mean_wait_s": 2000.0, "max_wait_s": 3000.0, "makespan_s": 5400.0, "utilisation": 1.0, "broken_promises": 0,
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&report[field], value, "{field}"));
    assert_eq!(report["refusals"][0]["first_line"], 5);
    let per_job = std::fs::read_to_string(folder.path().join("jobs.csv")).unwrap();
    assert_eq!(per_job.lines().nth(2), Some("3,'@bo,completed,600,600,7230,3600,5400,"));

    let output = cli.run("replay --fleet fleet.toml trace.csv");
    assert!(
        output.stdout.contains("mean 33m20s") && output.stdout.contains("1 job had no requested time"),
        "{output:?}"
    );
    assert!(output.stdout.contains("5 GPUs"), "{output:?}");
    assert_eq!(output.stderr, "", "the progress bar is for terminals");
}

#[test]
fn another_policy_can_be_tried_on_a_trace_in_the_standard_workload_format() {
    let job = |number| format!("{number} 0 0 100 2 -1 -1 2 200 -1 1 7 1 -1 1 -1 -1 -1\n");
    let trace = format!("; Two small jobs\n{}{}", job(1), job(2));
    let (_folder, cli) = offline(&[("trace.swf", &trace), ("whole.toml", "unit = 'node'\n")]);
    assert_eq!(cli.json("replay --fleet fleet.toml trace.swf")["mean_wait_s"], 0.0);
    assert_eq!(cli.json("replay --fleet fleet.toml --policy whole.toml trace.swf")["mean_wait_s"], 50.0);
}

#[test]
fn a_slurm_sites_accounting_is_replayed() {
    let job = |id| format!("{id}|ana|2027-01-04T09:00:00|01:00:00|00:10:00|cpu=2,gres/gpu=3,node=1\n");
    let history = format!("JobID|User|Submit|Timelimit|Elapsed|AllocTRES\n{}{}{}", job("1"), job("1.0"), job("2"));
    let (_folder, cli) = offline(&[("history.txt", &history)]);
    let report = cli.json("replay --fleet fleet.toml history.txt");
    assert_eq!(json!([report["jobs"], report["mean_wait_s"], report["gpu_utilisation"]]), json!([2, 300.0, 0.75]));
}

#[test]
fn a_bad_trace_is_refused_with_its_line() {
    let (_folder, cli) = offline(&[("trace.csv", &TRACE.replace("9999", "soon"))]);
    cli.refuses("replay --fleet fleet.toml trace.csv", 2, "trace.csv: line 4: actual_s is \"soon\"");
    cli.refuses("replay --fleet fleet.toml missing.csv", 2, "cannot read missing.csv");
}
