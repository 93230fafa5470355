//! Real clients of Slurm, unchanged. `make clients-test` installs them and runs these.

use crate::harness::fleet;
use crate::support::slurm::Site;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// The links go before the clients' programs, and those before the system's.
fn with_clients(script: &str) -> String {
    let programs = std::env::var("BERTH_CLIENTS").expect("BERTH_CLIENTS names the folder of the clients' programs");
    format!("PATH=$PWD/bin:{programs}:$PATH; export PYTHONDONTWRITEBYTECODE=1; {script}")
}

fn passes(site: &Site, program: &str) {
    let ran = site.run(&with_clients(&format!("python {CLIENTS}/{program}")));
    assert_eq!(
        ran.status,
        Some(0),
        "{}\n{}\n{}",
        ran.stdout,
        ran.stderr,
        site.ok("sacct; find . -name '*.err' | xargs tail")
    );
}

#[test]
#[ignore = "needs submitit"]
fn submitit_runs_an_array_spans_nodes_cancels_and_resumes_from_a_checkpoint() {
    passes(&Site::start(1, &fleet(2, 2)), "with_submitit.py");
}

#[test]
#[ignore = "needs dask-jobqueue"]
fn dask_scales_up_computes_and_scales_down() {
    passes(&Site::start(1, &fleet(2, 0)), "with_dask.py");
}

#[test]
#[ignore = "needs radical.saga"]
fn radical_saga_gets_a_whole_node_with_its_gpus() {
    let nodes = "names = 'n[1-2]'\nsockets = 2\ncores_per_socket = 20\nmemory_mib = 8192\ngpus = [{ type = 'v100', count = 4 }]";
    let site = Site::start(1, &format!("[policy]\nunit = 'node'\n[[nodes]]\n{nodes}"));
    passes(&site, "with_saga.py");
    let job = site.0.cli.show(1);
    let node = &job["nodes"][0];
    assert!(job["state"] == "completed" && node["tasks"] == 40 && node["gpus"].as_array().unwrap().len() == 4, "{job}");
}

#[test]
#[ignore = "needs Snakemake"]
fn snakemake_runs_a_gpu_rule_and_reports_a_failing_one_across_a_killed_leader() {
    let mut site = Site::start(3, &format!("[policy.accounts.lab]\n{}", fleet(2, 2)));
    let mut workflow = site.spawn(
        "workflow",
        &with_clients(&format!(
            "snakemake --snakefile {CLIENTS}/Snakefile --executor slurm --jobs 4 --keep-going --latency-wait 1 \
             --default-resources slurm_account=lab runtime=10 mem_mb=1000 --slurm-init-seconds-before-status-checks 2"
        )),
    );
    site.ok("until [ -e started ]; do sleep 0.2; done");
    let leader = site.0.leader();
    site.0.controllers[leader].kill();
    site.0.write("go", "");
    site.ok("until grep -q '^Complete log' workflow.log; do sleep 0.2; done");

    assert_eq!(workflow.await_exit().code(), Some(1));
    let log = workflow.log();
    assert!(
        log.contains("Error in rule broken") && log.contains("'FAILED'") && !log.contains("Error in rule train"),
        "{log}"
    );
    assert_eq!(site.0.read("report.txt"), "GPUs: 2\n");
    assert_eq!(site.ok("sacct -nXPo state,account | sort"), "COMPLETED|lab\nCOMPLETED|lab\nFAILED|lab\n");
}
