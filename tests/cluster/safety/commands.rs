//! With their default flags, commands cancel no more than was asked, lose no work and show no secret.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use nix::sys::signal::Signal::{SIGHUP, SIGKILL, SIGTERM};
use serde_json::Value;

use crate::harness::{Cluster, CommandOutput, berth_binary, eventually, fleet, is_alive, wait_for};
use crate::support::slurm::SlurmShell;
use crate::support::terminal::Terminal;

fn start_shell(nodes: u32, gpus: u32) -> SlurmShell {
    let slurm = SlurmShell::start(1, &fleet(nodes, gpus));
    std::os::unix::fs::symlink(berth_binary(), slurm.cluster.path("bin/berth")).unwrap();
    slurm
}

#[track_caller]
fn await_job(cluster: &Cluster, id: u64) {
    eventually(&format!("job {id} is submitted"), || cluster.cli.rows("list --all").iter().any(|job| job["id"] == id));
}

fn states(cluster: &Cluster) -> Vec<String> {
    cluster.cli.rows("list --all").iter().map(|it| it["state"].as_str().unwrap().to_owned()).collect()
}

/// Two tasks, of which the second fails once the first runs. The first waits for the file `go`.
const RANKS: &str = "if [ $BERTH_RANK = 1 ]; then until [ -e up ]; do sleep 0.1; done; echo $$ >failed; exit 3; fi\n\
                     touch up; until [ -e go ]; do sleep 0.1; done; touch finished\n";

const TWO_TASKS: &str = "version: 1\nresources: [{type: node, count: 2, with: [{type: slot, label: t, count: 1, \
    with: [{type: core, count: 1}]}]}]\ntasks: [{command: [sh, ranks.sh], slot: t, count: {per_slot: 1}}]\n\
    attributes: {system: {duration: 600}}\n";

#[test]
fn assignments_before_a_command_go_to_its_environment() {
    let slurm = start_shell(1, 0);
    let show = "sh -c 'echo $TOKEN $B $0' C=d";
    assert_eq!(
        slurm.ok(&format!("berth run --export NONE TOKEN=se/cret B='a=b c' /bin/{show}")),
        "se/cret a=b c C=d\n"
    );
    slurm.ok("berth alloc --wait");
    assert_eq!(slurm.ok(&format!("berth exec 2 TOKEN=secret {show}")), "secret C=d\n");
    slurm.cluster.write("lr=0.1.sh", &format!("#!/bin/sh\nberth run B=step {show}\n"));
    slurm.ok("berth submit -W -o out TOKEN=secret lr=0.1.sh");
    assert_eq!(slurm.cluster.read("out"), "secret step C=d\n");
    assert_eq!(slurm.ok("sacct -XnPo JobName"), "sh\nreservation\nlr=0.1.sh\n");

    slurm.fails("berth run TOKEN=secret", 2, "give a command");
    slurm.fails("berth run TOKEN=secret -n2 true", 2, "put -n2 and the other flags before");
    for command in ["srun", "salloc", "sbatch"] {
        slurm.fails(&format!("{command} TOKEN=secret true"), 1, "TOKEN=... is not a program");
    }
    assert_eq!(states(&slurm.cluster).len(), 3);
}

#[test]
fn a_default_name_holds_no_more_than_a_programs_name() {
    let slurm = start_shell(1, 0);
    let commands =
        ["env TOKEN=secret true", "'python x.py --token secret'", "'TOKEN-1=a/secret'", "https://me:secret@host"];
    for way in ["berth run", "srun", "salloc"] {
        commands.iter().for_each(|command| _ = slurm.run(&format!("{way} {command}")));
    }
    slurm.ok("sbatch --wrap 'TOKEN=secret true' && berth submit --wrap 'TOKEN=secret true'");
    slurm.run("berth run TOKEN= secret true");
    assert_eq!(slurm.ok("sacct -XnPo JobName"), "env\njob\njob\njob\n".repeat(3) + "wrap\nwrap\njob\n");
}

#[test]
fn users_text_shifts_no_column_and_forges_no_key() {
    let slurm = start_shell(1, 0);
    slurm.ok("mkdir 'a|b' && sbatch -H -J 'x|y,z JobState=DONE' --comment 'lr=1|2 bs=3' -D 'a|b' --wrap true");
    let fields = |command: &str, delimiter: &str| {
        let line = slurm.ok(command);
        Vec::from_iter(line.trim_end().split(delimiter).map(str::to_owned))
    };
    let columns = "-Xno JobName,Comment,WorkDir,StdOut,State";
    for (flags, delimiter) in [("", "|"), ("--delimiter ,", ","), ("--delimiter ' '", " "), ("--delimiter '|y'", "|y")]
    {
        assert_eq!(fields(&format!("sacct -P {flags} {columns}"), delimiter)[4..], ["PENDING"], "{flags}");
    }
    assert_eq!(
        slurm.ok("sacct -pXno JobName,ReqTRES"),
        "x\\u{7c}y,z JobState=DONE|".to_owned() + &slurm.ok("sacct -pXno ReqTRES")
    );
    for delimiter in ["|", ",", " "] {
        let format = ["%j", "%k", "%Z", "%T"].join(delimiter);
        assert_eq!(fields(&format!("squeue -ho '{format}'"), delimiter)[3..], ["PENDING"], "{format}");
    }
    assert_eq!(fields("squeue -hO 'name:|,stdout:|,state:'", "|")[2..], ["PENDING"]);
    assert_eq!(fields("squeue -o %all | tail -1", "|").len(), fields("squeue -o %all | head -1", "|").len());
    assert_eq!(slurm.ok("squeue -ho '%i %j'"), "1 x|y,z JobState=DONE\n");
    assert_eq!(slurm.ok("squeue -ho '%Z/%i.out'"), format!("{}/1.out\n", slurm.cluster.path("a|b").display()));
    for shown in ["scontrol show job", "scontrol -o show job"].map(|command| slurm.ok(command)) {
        assert!(shown.matches("JobState=").count() == 1 && shown.contains("Comment=lr=1|2 bs=3"), "{shown}");
    }
    slurm.ok("scontrol update NodeName=n1 State=DRAIN Reason='fan|2 State=IDLE'");
    assert_eq!(fields("sinfo -ho '%E|%N'", "|")[1..], ["n1"]);
    assert_eq!(slurm.ok("scontrol -o show node").matches("State=").count(), 1);
}

#[test]
fn users_text_reaches_no_terminal_or_log_raw() {
    const TEXT: &str = "a\u{7f}\u{9b}2J\u{202e}\u{200f}\u{200b}\u{e0041}é";
    let mut slurm = start_shell(1, 0);
    let is_raw = |output: &str| output.contains(|c: char| TEXT.contains(c) && !c.is_alphanumeric());
    let watches = ["watch", "--json watch"].map(|line| slurm.cluster.cli.spawn(line, &format!("{line} --after 0")));
    let id = slurm.cluster.submit(&format!("-J {TEXT} --comment {TEXT}"), &format!("echo {TEXT}"));
    slurm.ok("berth wait 1");
    for command in
        ["berth list -a", "berth show 1", "berth --json list -a", "berth --json why 1", "sacct -P", "scontrol show job"]
    {
        let output = slurm.ok(command);
        assert!(output.contains("2J") && !is_raw(&output), "{command}: {output:?}");
    }
    assert_eq!(slurm.cluster.cli.show(id)["name"], TEXT);
    let line = slurm.ok("berth --json logs 1");
    assert!(!is_raw(&line) && serde_json::from_str::<Value>(&line).unwrap()["text"] == format!("{TEXT}\n"), "{line:?}");
    for watch in watches {
        eventually("the watch shows the job", || watch.log().contains("2J"));
        assert!(!is_raw(&watch.log()), "{:?}", watch.log());
    }

    for format in ["text", "json"] {
        let controller = &mut slurm.cluster.controllers[0];
        controller.kill();
        controller.command.args(["--log-format", format]);
        controller.start();
        slurm
            .cluster
            .cli
            .ok(&format!("--timeout 60 drain n1 --reason '{TEXT}{format}' --why '{TEXT}{format}\nforged'"));
        let log = wait_for("it is logged", || {
            Some(slurm.cluster.controllers[0].log()).filter(|log| log.contains(&format!("é{format}")))
        });
        assert!(!is_raw(&log) && !log.contains("\nforged"), "{log:?}");
    }
}

#[test]
fn scancels_filters_take_jobs_and_salloc_but_no_reservation() {
    let slurm = start_shell(1, 0);
    slurm.ok("berth alloc -J mine --wait && berth alloc -J mine --at now+2hours");
    for filter in ["--me", "-u $(id -un)", "-n mine", "-p all", "-t PD,R", "$(squeue --me -ho %i)"] {
        slurm.ok("sbatch -J mine -H --wrap true && salloc -J mine --no-shell");
        slurm.ok(&format!("scancel {filter}"));
        eventually("both jobs are cancelled", || states(&slurm.cluster)[2..].iter().all(|state| state == "cancelled"));
        assert_eq!(states(&slurm.cluster)[..2], ["running", "booked"], "{filter}");
    }
    slurm.ok("scancel 2");
    assert_eq!(states(&slurm.cluster)[..2], ["running", "cancelled"]);
}

#[test]
fn cancels_filters_take_nothing_that_they_do_not_match() {
    let cluster = Cluster::start(1, &fleet(2, 1));
    let cli = &cluster.cli;
    let array = cluster.start_job("-a 0-3%1", "array", 0);
    cli.ok("cancel --state queued");
    cluster.write("array.go", "");
    cli.run(&format!("wait {array}"));
    assert_eq!(cli.json(&format!("show {array}_0"))["state"], "completed");
    assert_eq!(cluster.read("array.runs").lines().count(), 1);

    let reservation = cli.id("alloc -J course -w n1 -t 2h --at now+1hour");
    let inside = cluster.submit(&format!("--in {reservation} -t 5"), "true");
    cli.refuses("cancel --name course", 1, &format!("job {inside} is inside it and does not match"));
    cli.refuses("cancel --state booked --array 0", 2, "--array");
    assert_eq!(cli.show(reservation)["state"], "booked");

    cli.ok("drain n2 --reason fan --at now+3hours --until now+4hours");
    let output = cli.run("cancel --state queued,booked");
    assert!(output.status == Some(0) && output.stderr.contains("is kept"), "{output:?}");
    assert_eq!(Vec::from_iter(cli.rows("list").iter().map(|it| it["kind"].clone())), ["maintenance"]);
}

#[test]
fn a_waiting_job_goes_with_its_command_however_that_ends() {
    let slurm = start_shell(1, 1);
    let mut id = slurm.cluster.cli.id("alloc --gpus 1 --wait");
    let named_by_flag = "env -u BERTH_CONFIG berth --config $BERTH_CONFIG run";
    for way in [named_by_flag, "srun", "salloc"] {
        for signal in [SIGHUP, SIGTERM, SIGKILL] {
            id += 1;
            let client = slurm.spawn(&format!("client{id}"), &format!("echo $$ >pid; exec {way} --gpus 1 true"));
            eventually("it says that it waits", || client.log().contains("is booked"));
            slurm.ok(&format!("kill -{} $(cat pid)", signal as i32));
            slurm.cluster.cli.await_state(id, "cancelled");
        }
    }
}

#[test]
fn a_running_step_or_job_goes_with_its_command_however_that_ends() {
    let slurm = start_shell(1, 0);
    slurm.ok("berth alloc --wait");
    for way in ["berth exec 1", "berth run", "salloc srun"] {
        for signal in [SIGHUP, SIGKILL] {
            slurm.cluster.write("task", "");
            let _client =
                slurm.spawn("client", &format!("echo $$ >pid; exec {way} sh -c 'echo $$ >task; exec sleep 600'"));
            let task = wait_for("it runs", || Some(slurm.cluster.read("task")).filter(|pid| pid.ends_with('\n')));
            slurm.ok(&format!("kill -{} $(cat pid)", signal as i32));
            eventually("only the reservation is left", || {
                !is_alive(&task) && slurm.cluster.cli.rows("list").len() == 1
            });
        }
    }
    assert_eq!(states(&slurm.cluster)[0], "running");
}

#[test]
fn a_waiting_job_goes_with_its_terminal_or_its_connection() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    cluster.cli.ok("alloc --gpus 1 --wait");
    let mut terminal = Terminal::open(&cluster.cli, "run -g1 --pty sh");
    terminal.expect("is booked");
    assert_eq!(terminal.close(), Some(129));
    cluster.cli.await_state(2, "cancelled");

    // Neither of these gets a signal: the terminal is not the command's own, and a pipe sends none.
    let pty = openpty(None, None).unwrap();
    fcntl(&pty.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    for (id, near, far) in [(3, pty.master, pty.slave), (4, reader.into(), writer.into())] {
        let mut command = cluster.cli.command("run -g1 true");
        let mut client = command.stdout(far.try_clone().unwrap()).stderr(far).process_group(0).spawn().unwrap();
        await_job(&cluster, id);
        drop(near);
        cluster.cli.await_state(id, "cancelled");
        assert_eq!(client.wait().unwrap().code(), Some(129));
    }
}

#[test]
fn under_nohup_a_job_outlives_a_hang_up() {
    let slurm = start_shell(1, 1);
    for way in ["berth run", "srun", "salloc"] {
        slurm.ok("rm -f up go");
        let reservation = slurm.cluster.cli.id("alloc --gpus 1 --wait");
        let task = "sh -c 'touch up; until [ -e go ]; do sleep 0.1; done; echo done'";
        let mut shell = slurm.command(&format!("echo $$ >pid; exec nohup {way} --gpus 1 {task}"));
        let client =
            shell.stdout(Stdio::piped()).stderr(File::create(slurm.cluster.path("said")).unwrap()).spawn().unwrap();
        await_job(&slurm.cluster, reservation + 1);
        slurm.ok(&format!("kill -HUP $(cat pid) && berth cancel {reservation}"));
        eventually("it runs", || slurm.cluster.path("up").exists());
        slurm.ok("kill -HUP $(cat pid) && touch go");
        let output = CommandOutput::new(client.wait_with_output().unwrap());
        assert_eq!((output.status, &*output.stdout), (Some(0), "done\n"), "{way}: {}", slurm.cluster.read("said"));
    }
}

#[test]
fn a_failed_task_ends_its_step() {
    let slurm = start_shell(2, 0);
    slurm.cluster.write("ranks.sh", RANKS);
    slurm.cluster.write("job.yaml", TWO_TASKS);
    slurm.ok("berth alloc -N2 --wait");
    for (command, status, cause) in [
        ("berth run -N2 sh ranks.sh", 3, "job 2 was stopped, because one of its tasks failed"),
        ("berth exec 1 -N2 sh ranks.sh", 3, "was stopped, because one of its tasks failed"),
        ("berth submit -W -N2 --wrap 'berth run sh ranks.sh'", 1, "has failed with status 3"),
        ("berth submit -W job.yaml", 1, "job 4"),
    ] {
        slurm.fails(&format!("rm -f up; timeout 80 {command}"), status, cause);
    }
    assert!(!slurm.cluster.path("finished").exists());
    assert_eq!(states(&slurm.cluster), ["running", "failed", "failed", "failed"]);
    let alone = slurm.run("berth exec 1 false");
    assert_eq!((alone.status, &*alone.stderr), (Some(1), ""));
    slurm.fails("berth run --kill-on-bad-exit=no true", 2, "\"no\" is not 0 or 1");
}

#[test]
fn the_other_tasks_go_on_if_the_user_asks_and_under_srun() {
    let slurm = start_shell(2, 0);
    slurm.cluster.write("ranks.sh", RANKS);
    slurm.ok("berth alloc -n2 --wait");
    // The tasks share a node, where any signal to the others would be sent at once when the failed task is reaped.
    for way in ["berth run --kill-on-bad-exit=0", "berth exec 1 --kill-on-bad-exit=0", "srun"] {
        slurm.ok("rm -f up go failed finished");
        let mut client = slurm.spawn("client", &format!("{way} -N1 -n2 sh ranks.sh"));
        let failed = wait_for("one fails", || Some(slurm.cluster.read("failed")).filter(|pid| pid.ends_with('\n')));
        eventually("it is reaped", || !std::path::Path::new("/proc").join(failed.trim()).exists());
        slurm.ok("berth list && touch go");
        assert!(client.await_exit().code() == Some(3) && slurm.cluster.path("finished").exists(), "{way}");
    }
}

#[test]
fn every_command_warns_of_a_path_that_the_job_cannot_use() {
    let slurm = start_shell(2, 0);
    slurm
        .cluster
        .write("job.yaml", &TWO_TASKS.replace("600", "600, shell: {options: {output: {stdout: {path: gone/out}}}}"));
    slurm.ok("mkdir -p logs/fit logs/0 && berth alloc --wait");
    let missing = |folder: &str| format!("there is no folder {} here", slurm.cluster.path(folder).display());
    let warns = |command: &str, warning: &str| {
        let message = slurm.run(command).stderr;
        assert!(
            if warning.is_empty() { !message.contains("warning") } else { message.contains(warning) },
            "{command}: {message}"
        );
    };
    for way in ["berth submit -H", "sbatch -H", "sbatch --test-only"] {
        for (flags, warning) in [
            ("-o gone/%j.out", missing("gone")),
            ("-e gone/%N/err", missing("gone")),
            ("-D gone", missing("gone")),
            ("-a 0-1 -o logs/%a/out", missing("logs/1")),
            ("-J other -o logs/%x/%j", missing("logs/other")),
            ("-a 0-1 -o logs/%A/%a.out", "no folder for logs/%A/%a.out".into()),
            ("-o logs", "logs is a folder".into()),
            ("-J fit -a 0-1 -o logs/%x/%A_%a.out -e logs/%N/err", String::new()),
            ("-o /dev/null", String::new()),
        ] {
            warns(&format!("{way} {flags} --wrap true"), &warning);
        }
    }
    for way in ["berth run", "srun", "BERTH_JOB_ID=1 berth run", "srun --jobid 1"] {
        warns(&format!("{way} -o gone/%t.out true"), &missing("gone"));
        warns(&format!("{way} -o logs/%j.out true"), "");
    }
    warns("berth submit -H job.yaml", &missing("gone"));
    warns("salloc -D gone true", "there is no folder gone");
}

#[test]
fn a_flag_means_the_same_and_earns_the_same_warning_in_every_command() {
    let slurm = start_shell(2, 0);
    for (id, way) in [(1, "berth submit"), (2, "sbatch")] {
        slurm.ok(&format!("{way} -H -o none --wrap true"));
        assert_eq!(slurm.cluster.cli.show(id)["stdout"], "/dev/null");
    }
    slurm.fails("berth update 1 -N2 -n1", 0, "--nodes is lowered");
    slurm.fails("scontrol update JobId=2 NumNodes=2 NumTasks=1", 0, "--nodes is lowered");
    slurm.ok("berth alloc --wait");
    for way in ["BERTH_JOB_ID=3 berth run", "srun --jobid 3"] {
        ["-p other", "-A other", "-H"]
            .iter()
            .for_each(|flag| slurm.fails(&format!("{way} {flag} true"), 0, "is ignored"));
    }
}

#[test]
fn a_step_keeps_what_it_wrote_in_its_jobs_last_run() {
    let slurm = start_shell(1, 0);
    let print = "printenv BERTH_ATTEMPT";
    let steps = format!("berth run -o run {print}; srun -o srun {print}; srun --open-mode truncate -o last {print}");
    slurm.ok(&format!("berth submit -W --wrap '{steps}' && berth requeue 1 && berth wait 1"));
    assert_eq!(["run", "srun", "last"].map(|file| slurm.cluster.read(file)), ["1\n2\n", "1\n2\n", "2\n"]);
}
