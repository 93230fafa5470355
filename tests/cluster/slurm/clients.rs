//! Real clients of Slurm, unchanged. `make clients-test` installs them and runs these.

use crate::harness::fleet;
use crate::support::slurm::SlurmShell;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// Prefixes a script so that its PATH has Berth's links first, then the clients' programs, and then the system's.
fn with_clients(script: &str) -> String {
    let programs = std::env::var("BERTH_CLIENTS").expect("BERTH_CLIENTS names the folder of the clients' programs");
    format!("PATH=$PWD/bin:{programs}:$PATH; export PYTHONDONTWRITEBYTECODE=1; {script}")
}

fn assert_passes(slurm: &SlurmShell, program: &str) {
    let output = slurm.run(&with_clients(&format!("python {CLIENTS}/{program}")));
    assert_eq!(
        output.status,
        Some(0),
        "{}\n{}\n{}",
        output.stdout,
        output.stderr,
        slurm.ok("sacct; find . -name '*.err' | xargs tail")
    );
}

#[test]
#[ignore = "needs submitit"]
fn submitit_runs_an_array_spans_nodes_cancels_and_resumes_from_a_checkpoint() {
    assert_passes(&SlurmShell::start(1, &fleet(2, 2)), "with_submitit.py");
}

#[test]
#[ignore = "needs dask-jobqueue"]
fn dask_scales_up_computes_and_scales_down() {
    assert_passes(&SlurmShell::start(1, &fleet(2, 0)), "with_dask.py");
}

#[test]
#[ignore = "needs radical.saga"]
fn radical_saga_gets_a_whole_node_with_its_gpus() {
    let nodes = "names = 'n[1-2]'\nsockets = 2\ncores_per_socket = 20\nmemory_mib = 8192\ngpus = [{ type = 'v100', count = 4 }]";
    let slurm = SlurmShell::start(1, &format!("[policy]\nunit = 'node'\n[[nodes]]\n{nodes}"));
    assert_passes(&slurm, "with_saga.py");
    let job = slurm.cluster.cli.show(1);
    let node = &job["nodes"][0];
    assert!(job["state"] == "completed" && node["tasks"] == 40 && node["gpus"].as_array().unwrap().len() == 4, "{job}");
}

#[test]
#[ignore = "needs Snakemake"]
fn snakemake_runs_a_gpu_rule_and_reports_a_failing_one_across_a_killed_leader() {
    let mut slurm = SlurmShell::start(3, &format!("[policy.accounts.lab]\n{}", fleet(2, 2)));
    let mut workflow = slurm.spawn(
        "workflow",
        &with_clients(&format!(
            "snakemake --snakefile {CLIENTS}/Snakefile --executor slurm --jobs 4 --keep-going --latency-wait 1 \
             --default-resources slurm_account=lab runtime=10 mem_mb=1000 --slurm-init-seconds-before-status-checks 2"
        )),
    );
    slurm.ok("until [ -e started ]; do sleep 0.2; done");
    let leader = slurm.cluster.leader();
    slurm.cluster.controllers[leader].kill();
    slurm.cluster.write("go", "");
    slurm.ok("until grep -q '^Complete log' workflow.log; do sleep 0.2; done");

    assert_eq!(workflow.await_exit().code(), Some(1));
    let log = workflow.log();
    assert!(
        log.contains("Error in rule broken") && log.contains("'FAILED'") && !log.contains("Error in rule train"),
        "{log}"
    );
    assert_eq!(slurm.cluster.read("report.txt"), "GPUs: 2\n");
    assert_eq!(slurm.ok("sacct -nXPo state,account | sort"), "COMPLETED|lab\nCOMPLETED|lab\nFAILED|lab\n");
}
