//! The reasons that Berth gives for a job's state are true.

use serde_json::{Value, json};

use crate::harness::{Cli, Cluster, fleet, wait_for};
use crate::support::slurm::SlurmShell;

#[test]
fn a_reason_names_the_cap_that_is_full_in_words_and_as_data() {
    let policy = "[policy.user_caps]\ngpus = 6\n[policy.accounts.lab]\ncaps = { gpus = 2 }\n";
    let cluster = Cluster::start(1, &(fleet(4, 8) + policy));
    let first = cluster.start_job("--gpus 2 -A lab", "first", 0);
    assert_eq!(cluster.cli.show(first)["wait_reason"], Value::Null);
    for flags in ["", "--preemptible"] {
        let id = cluster.submit(&format!("--gpus 2 -A lab {flags}"), "true");
        let why = cluster.cli.json(&format!("why {id}"));
        assert!(why["reason"].as_str().unwrap().ends_with("account lab may hold 2 GPUs at once"), "{why}");
        let facts =
            json!({"user": null, "account": "lab", "rule": "caps.gpus", "limit": 2, "nodes": [], "partitions": []});
        assert_eq!((&why["wait_reason"], &why["wait_facts"]), (&json!("account_cap"), &facts));
    }
    cluster.cli.refuses("alloc --gpus 1 -A lab --at now+10m", 1, "account lab may hold 2 GPUs");
}

#[test]
fn the_calendar_frees_the_healthy_node_of_a_job_that_waits_for_a_silent_one() {
    let mut cluster = Cluster::start_tuned(1, &fleet(2, 1), "silent_after_s = 3");
    let wide = cluster.start_job("-N2 --gpus-per-node 1 -t 3-0", "wide", 0);
    cluster.agents[1].kill();
    cluster.await_node("n2", "silent");
    let why = cluster.cli.json(&format!("why {wide}"));
    assert_eq!((&why["wait_reason"], &why["wait_facts"]["nodes"]), (&json!("hardware"), &json!(["n2"])));
    cluster.cli.ok(&format!("cancel {wide}"));
    let next = cluster.start_job("-g1", "next", 0);

    let holders =
        |gpu: &Value| Vec::from_iter(gpu["allocations"].as_array().unwrap().iter().map(|it| it["id"].clone()));
    let calendar = cluster.cli.json("calendar");
    assert_eq!([0, 1].map(|gpu| holders(&calendar["gpus"][gpu])), [[json!(next)], [json!(wide)]]);
    let past = &cluster.cli.json(&format!("calendar --from {}", why["start"]))["gpus"][0]["allocations"];
    let instant = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(past[0]["id"] == wide && instant(&past[0]["end"]) <= instant(&past[1]["start"]), "{past}");
    let shown = wait_for("it is releasing", || Some(cluster.cli.show(wide)).filter(|it| it["wait_reason"] == "nodes"));
    assert_eq!([0, 1].map(|node| shown["nodes"][node]["released"].is_string()), [true, false]);
}

#[test]
fn list_and_show_give_the_gpus_that_a_queued_job_asks_for() {
    let cluster = Cluster::start(1, &fleet(2, 4));
    for (flags, gpus) in
        [("--gpus 3", "3"), ("-N2 --gres gpu:h100:3", "h100:6"), ("-n5 -g1", "5"), ("--array 0-9 --gpus 7", "7")]
    {
        let id = cluster.submit(&format!("--hold {flags}"), "true");
        let (shown, listed) = (cluster.cli.ok(&format!("show {id}")), cluster.cli.ok(&format!("list {id}")));
        assert!(shown.lines().any(|line| Vec::from_iter(line.split_whitespace()) == ["GPUs:", gpus]), "{shown}");
        let (header, row) = listed.split_once('\n').unwrap();
        assert!(row[header.find("GPUS").unwrap()..].starts_with(&format!("{gpus} ")), "{listed}");
    }
}

#[test]
fn every_command_says_at_once_that_a_dependency_can_never_be_met() {
    let slurm = SlurmShell::start(1, &fleet(1, 1));
    let cluster = &slurm.cluster;
    let failed = cluster.submit("", "false");
    cluster.cli.await_state(failed, "failed");
    let held = cluster.submit("--hold", "true");
    let (flag, never) =
        (format!("-d afterok:{failed}"), "its dependency can never be met: allocation 1 did not succeed");
    for (line, status) in [
        (format!("submit {flag} --wrap true"), 1),
        (format!("--json submit {flag} --array 0-3 --wrap true"), 1),
        (format!("alloc {flag}"), 1),
        (format!("run {flag} true"), 125),
        (format!("update {held} {flag}"), 1),
    ] {
        cluster.cli.refuses(&line, status, never);
    }
    assert_eq!(cluster.cli.show(held)["state"], "queued");
    let accepted = slurm.run(&format!("sbatch --parsable {flag} --wrap true"));
    assert!(accepted.status == Some(0) && accepted.stderr.contains(never), "{accepted:?}");
}

#[test]
fn arrays_when_and_salloc_all_report_a_dependency_that_has_failed() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let failed = cluster.submit("--array 0-2", "exit 1");
    cluster.cli.await_state(failed, "failed");
    cluster.cli.refuses(&format!("submit --array 0-2 -d aftercorr:{failed} --wrap true"), 1, "can never be met");
    assert!(cluster.cli.run(&format!("when -d afterok:{failed}")).stderr.contains("if its dependencies were met now"));
    cluster.cli.ok("shims bin");
    let salloc = Cli { program: cluster.path("bin/salloc"), ..cluster.cli.clone() };
    salloc.refuses(&format!("-d afterok:{failed} touch ran"), 1, "can never be met");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn a_run_whose_output_cannot_be_written_is_not_submitted() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    cluster.cli.refuses("run -o missing/out true", 125, "cannot write to missing/out");
    assert!(cluster.cli.rows("list --all").is_empty());
}

#[test]
fn a_preempted_jobs_log_does_not_blame_its_limit() {
    let cluster = Cluster::start(1, &(fleet(1, 1) + "[policy]\nhandover_s = 3\n"));
    cluster.start_job("--preemptible -g1 -t 10h -o filler.out", "filler", 0);
    cluster.cli.await_state(cluster.submit("-g1", "true"), "completed");
    let log = cluster.read("filler.out");
    assert!(log.contains("DUE TO PREEMPTION") && !log.contains("TIME LIMIT"), "{log}");
}
