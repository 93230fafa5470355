//! Running work: `run`, `submit`, `exec`, `logs`, `wait` and `cancel`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Cluster, eventually, fleet, is_alive};

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn run_returns_its_commands_output_and_status() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let output = cluster.cli.run("run sh -c 'echo out; echo err >&2; exit 7'");
    assert_eq!((output.status, output.stdout.as_str(), output.stderr.lines().next()), (Some(7), "out\n", Some("err")));
    let job = cluster.cli.show(1);
    assert_eq!((&job["state"], &job["exit_code"]), (&json!("failed"), &json!(7)));
    assert_eq!(cluster.cli.ok("logs 1"), "out\n");

    assert_eq!(cluster.cli.run("run sh -c 'kill -9 $$'").status, Some(137));
    cluster.cli.refuses("run no-such-command", 127, "no-such-command");
    assert_eq!(cluster.cli.ok("run printf '[%s]' '$HOME' 'a b' '' --json"), "[$HOME][a b][][--json]");
    assert_eq!(cluster.cli.ok("run head -c 5000000 /dev/zero").len(), 5_000_000);
}

#[test]
fn tasks_run_on_every_node_each_with_its_own_gpu() {
    let cluster = Cluster::start(1, &fleet(2, 2));
    let output = cluster.cli.ok("run -N2 -n4 -g1 sh -c 'echo $SLURM_PROCID $BERTH_NODE $CUDA_VISIBLE_DEVICES'");
    let gpus = cluster.cli.rows("gpus");
    let expected =
        gpus.iter().enumerate().map(|(rank, gpu)| format!("{rank} {} {}", gpu["node"], gpu["uuid"]).replace('"', ""));
    assert_eq!(sorted_lines(&output), Vec::from_iter(expected));

    let mut cpu_job = cluster.cli.command("run sh -c 'echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"'");
    assert_eq!(cpu_job.env("CUDA_VISIBLE_DEVICES", "0").output().unwrap().stdout, b"[]\n");
}

#[test]
fn a_batch_script_runs_as_its_directives_say_however_it_was_saved() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    let script = "#!/bin/bash\n\n#SBATCH -J fit --gres=gpu:h100:2 # both\n#SBATCH --mem=2G -t 1:30:00\n#SBATCH -o %x-%j.out\n\
                  #SBATCH --mail-type=END\necho $SLURM_JOB_ID $SLURM_JOB_NAME $1\n";
    for (id, text) in [(1, script.to_owned()), (2, format!("\u{feff}{}", script.replace('\n', "\r\n")))] {
        cluster.write("fit.sh", &text);
        let output = cluster.cli.run("submit -t 20 fit.sh argument");
        assert_eq!(output.stdout, format!("Submitted batch job {id}\n"));
        assert!(output.stderr.contains("--mail-type"), "{output:?}");
        let job = cluster.cli.json(&format!("wait {id}"));
        let share = &job["nodes"][0];
        assert_eq!(
            (&job["time_limit_s"], &share["memory_mib"], &share["gpus"][1]["index"]),
            (&json!(1200), &json!(2048), &json!(1))
        );
        assert_eq!(cluster.read(&format!("fit-{id}.out")), format!("{id} fit argument\n"));
        assert_eq!(cluster.cli.ok(&format!("logs {id}")), format!("{id} fit argument\n"));
    }
}

#[test]
fn a_job_is_stopped_at_its_limit_with_all_that_it_started() {
    let cluster = Cluster::start(1, &format!("[policy]\nhandover_s = 6\n{}", fleet(1, 1)));
    let script = "setsid sh -c 'trap \"\" TERM; echo $$ >escapee; sleep 600' & trap 'exit 0' TERM; sleep 600 & wait";
    let first = cluster.submit("-g1 -t5s", script);
    let next = cluster.submit("-g1", "test -s escapee && ! kill -0 $(cat escapee)");
    assert_eq!(cluster.cli.run(&format!("wait {first}")).status, Some(1));
    assert_eq!(cluster.cli.show(first)["state"], "timeout");
    cluster.cli.ok(&format!("wait {next}"));
}

#[test]
fn a_command_that_waits_says_what_for_and_an_interrupt_cancels_it() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let holder = cluster.start_job("-g1", "holder", 0);
    let mut run = cluster.cli.spawn("run", "run -g1 sh -c 'echo $$ >pid; echo started; sleep 600'");
    eventually("it says what it waits for", || run.log().contains("waits for allocation 1"));
    cluster.cli.ok(&format!("cancel {holder}"));
    eventually("it starts early", || run.log().contains("started"));
    assert_eq!(cluster.cli.show(holder)["state"], "cancelled");

    run.signal(Signal::SIGINT);
    assert!(!run.await_exit().success());
    assert_eq!(cluster.cli.show(2)["state"], "cancelled");
    assert!(!is_alive(&cluster.read("pid")));
}

#[test]
fn exec_runs_on_a_reservations_own_devices_until_it_is_released() {
    let cluster = Cluster::start(1, &fleet(2, 2));
    cluster.cli.ok("alloc -w n2 -g1");
    let reservation = cluster.cli.json("alloc -N2 --gres gpu:1 --wait");
    let own = reservation["nodes"][1]["gpus"][0]["uuid"].as_str().unwrap();
    assert_eq!(cluster.cli.ok("exec 2 -w n2 printenv CUDA_VISIBLE_DEVICES").trim(), own);
    assert_eq!(sorted_lines(&cluster.cli.ok("exec 2 -N2 printenv BERTH_NODE")), ["n1", "n2"]);
    assert_eq!(cluster.cli.run("exec 2 sh -c 'exit 5'").status, Some(5));

    cluster.cli.ok("release 2");
    cluster.cli.await_state(2, "completed");
    cluster.cli.refuses("exec 2 true", 125, "it is completed");
}

#[test]
fn a_job_name_stays_text() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let name = "\u{1b}[2J$(touch pwned)\nnext";
    let id = cluster.submit(&format!("-J '{name}'"), "printf %s \"$SLURM_JOB_NAME\" >name");
    assert_eq!(cluster.cli.json(&format!("wait {id}"))["name"], name);
    assert_eq!(cluster.read("name"), name);
    assert!(!cluster.path("pwned").exists());
    assert!(!(cluster.cli.ok("list --all") + &cluster.cli.ok("show 1")).contains('\u{1b}'));
    assert_eq!(cluster.cli.ok("list --all").lines().count(), 2);
}

#[test]
fn a_running_job_is_requeued_under_its_id() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let id = cluster.start_job("-g1", "job", 0);
    cluster.cli.ok(&format!("requeue {id}"));
    eventually("it runs again", || cluster.read("job.runs").lines().count() == 2);
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.json(&format!("wait {id}"))["attempt"], 2);
    cluster.cli.refuses(&format!("requeue {}", cluster.cli.id("alloc")), 1, "fixed");
}
