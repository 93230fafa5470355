//! Submitting, running, signalling and changing jobs.

use serde_json::Value;

use crate::harness::{eventually, fleet};
use crate::support::prerequisites::require_corpus;
use crate::support::slurm::SlurmShell;

#[test]
fn a_script_gets_its_arguments_its_variables_and_steps_from_its_id_alone() {
    let slurm = SlurmShell::start(1, &fleet(2, 2));
    let script = "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1 -J script -o %x.out\n\
        echo $1 $KEPT/$LOST $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE $SLURM_CLUSTER_NAME\n#SBATCH -N9\n\
        srun -l printenv SLURMD_NODENAME | sort\n\
        env -i PATH=$PATH BERTH_CONFIG=$BERTH_CONFIG SLURM_JOB_ID=$SLURM_JOB_ID srun -n1 -w n2 printenv SLURM_STEP_NODELIST\n\
        exit 7\n";
    slurm.cluster.write("job.sh", &script.replace('\n', "\r\n"));
    slurm.fails(
        "KEPT=a LOST=b SBATCH_JOB_NAME=named sbatch -W --export=KEPT job.sh first",
        7,
        "line 4: #SBATCH is ignored",
    );
    assert_eq!(slurm.cluster.read("named.out"), "first a/ 2(x2) 2(x2) berth\n0: n1\n1: n1\n2: n2\n3: n2\nn2\n");
    slurm.ok("echo kept >step.out; sbatch -W --open-mode=append --wrap 'srun -o step.out echo added'");
    assert_eq!(slurm.cluster.read("step.out"), "kept\nadded\n");
    assert_eq!(
        slurm.ok("printf '#!/bin/sh\\necho piped' | sbatch -W --parsable -o piped.out; cat piped.out"),
        "3\npiped\n"
    );
}

#[test]
fn a_script_finds_its_own_path_and_one_with_nowhere_to_write_does_not_look_like_a_success() {
    let slurm = SlurmShell::start(1, &fleet(1, 0));
    slurm
        .cluster
        .write("job.sh", "#!/bin/sh\n#SBATCH -o logs/out\nscontrol show job $SLURM_JOB_ID | sed -n 's/^ *Command=//p'");
    slurm.fails("sbatch -W job.sh", 1, "there is no folder");
    assert_eq!(slurm.ok("sacct -nXPo state,exitcode"), "FAILED|1:0\n");
    assert_eq!(slurm.ok("mkdir logs; sbatch -QW job.sh; cat logs/out"), slurm.ok("realpath job.sh"));
}

#[test]
fn srun_and_salloc_end_their_jobs_with_their_commands_status() {
    let slurm = SlurmShell::start(1, &fleet(2, 1));
    let output = slurm.run("echo in | srun -N2 sh -c 'cat; exit 3'");
    assert_eq!((output.status, &*output.stdout), (Some(3), "in\nin\n"), "{output:?}");
    let output = slurm.run("salloc -N2 sh -c 'printenv SLURM_JOB_NODELIST; srun printenv SLURM_PROCID | sort; exit 4'");
    assert_eq!((output.status, &*output.stdout), (Some(4), "n[1-2]\n0\n1\n"), "{output:?}");
    slurm.await_output("sacct -nXPo state,exitcode", "FAILED|3:0\nFAILED|4:0\n");

    slurm.ok("salloc --no-shell -N2 --gres gpu:1");
    slurm.fails("srun --immediate --gpus 1 true", 1, "Requested nodes are busy");
    let mut waiting = slurm.spawn("waiting", "salloc --gpus 1 true");
    slurm.await_output("squeue -ht PD -o '%i %r'", "5 Resources\n");
    slurm.ok("scancel 3");
    assert!(waiting.await_exit().success(), "{}", waiting.log());
    slurm.await_output("sacct -nXPj 5 -o state", "COMPLETED\n");
}

#[test]
fn steps_side_by_side_get_their_own_gpus_and_the_one_too_many_waits() {
    let slurm = SlurmShell::start(1, &fleet(2, 2));
    let task = "echo $SLURMD_NODENAME $SLURM_STEP_GPUS $BERTH_CORES $CUDA_VISIBLE_DEVICES $MASTER_PORT >got$SLURM_STEP_ID\n\
        until [ -e go ]; do sleep 0.1; done";
    slurm.cluster.write("task.sh", task);
    slurm.ok("sbatch -N2 -n4 -c2 --gres=gpu:2 -o out \
        --wrap 'for i in 1 2 3 4 5; do srun -n1 --gpus=1 --exact sh task.sh & done; wait'");
    slurm.await_output("cat got* | wc -l; grep -c 'temporarily disabled' out", "4\n1\n");
    assert_eq!(slurm.ok("cut -d' ' -f1,2 got[0-3] | sort | xargs"), "n1 0 n1 1 n2 0 n2 1\n");
    assert_eq!(slurm.ok("for field in 3 4 5; do cut -d' ' -f1,$field got* | sort -u | wc -l; done"), "4\n4\n4\n");
    assert_eq!(slurm.ok("sacct -nPj 1.0,1.3 -o jobid,ncpus"), "1.0|2\n1.3|2\n");

    slurm.fails("srun --jobid=1 -n1 --immediate true", 1, "Requested nodes are busy");
    slurm.fails("srun --jobid=1 -n1 --gpus=3 true", 1, "1 to 2 GPUs, not 3");
    slurm.ok("scancel 1.2");
    slurm.await_output("cmp got2 got4 && echo same", "same\n");
    assert_eq!(slurm.ok("srun --jobid=1 -n1 --overlap printenv SLURM_GPUS_ON_NODE SLURM_STEP_ID"), "2\n5\n");
    slurm.ok("touch go");
    slurm.await_output("sacct -nXPo state", "COMPLETED\n");
}

#[test]
fn a_step_ends_at_its_first_failure_or_its_own_limit_if_it_asks_to() {
    let slurm = SlurmShell::start(1, &fleet(2, 0));
    slurm.cluster.write("task.sh", "[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 6000");
    slurm.fails("srun -N2 --ntasks-per-node=2 -K sh task.sh", 3, "");
    slurm.await_output("sacct -nXPo state", "FAILED\n");
    slurm.ok("salloc --no-shell -N2 --ntasks-per-node=2");
    slurm.fails("srun --jobid=2 --kill-on-bad-exit=1 sh task.sh", 3, "step 2.0 was stopped, because one of its tasks");
    slurm.fails("srun --jobid=2 -K0 -t 2s sh task.sh || exit 1", 1, "step 2.1 CANCELLED DUE TO TIME LIMIT");
    assert_eq!(slurm.ok("srun --jobid=2 -K true; squeue -ho %T"), "RUNNING\n");
}

#[test]
fn gpu_bind_chooses_what_each_task_is_shown_and_details_name_the_devices() {
    let slurm = SlurmShell::start(1, &fleet(1, 2));
    slurm.cluster.write("count.sh", "echo $CUDA_VISIBLE_DEVICES | tr , '\\n' | wc -l");
    slurm.ok("sbatch -W -n2 -c4 --mem=1G --gpus-per-task=1 --gpu-bind=none -o out --wrap 'srun sh count.sh; \
        srun --gpu-bind=closest sh count.sh; scontrol show job -d $SLURM_JOB_ID | grep GRES='");
    let devices = "   JOB_GRES=gpu:h100:2\n     Nodes=n1 CPU_IDs=0-7 Mem=1024 GRES=gpu:h100:2(IDX:0-1)\n";
    assert_eq!(slurm.cluster.read("out"), format!("2\n2\n1\n1\n{devices}"));
    let shown =
        |rule| slurm.ok(&format!("srun -ln2 -G2 --gpu-bind={rule} printenv CUDA_VISIBLE_DEVICES | sort | cut -c4-"));
    assert!(shown("single:1").lines().eq(shown("map_gpu:1,0").lines().rev()));
    slurm.fails("sbatch --gpu-bind=near --wrap true", 255, "--gpu-bind");
}

#[test]
fn requeuehold_keeps_a_running_or_ended_job_waiting_until_it_is_released() {
    let slurm = SlurmShell::start(1, &fleet(1, 0));
    slurm.ok("sbatch --wrap 'echo run >>runs; [ -e done ] || sleep 600'");
    slurm.await_output("cat runs", "run\n");
    for runs in ["2\n", "3\n"] {
        slurm.ok("scontrol requeuehold 1");
        slurm.await_output("squeue -ho '%t %r'", "PD JobHeldUser\n");
        slurm.ok("touch done; scontrol release 1");
        slurm.await_output("sacct -nXPo state", "COMPLETED\n");
        assert_eq!(slurm.ok("wc -l <runs"), runs);
    }
}

#[test]
fn each_cause_of_a_wait_has_slurms_name() {
    let slurm = SlurmShell::start(1, &fleet(2, 0));
    slurm.ok(
        "scontrol update nodename=n2 state=drain reason=fan; for flags in -a0-1%1 -wn2 -dafterok:1 -bnow+1hour; do \
        sbatch -J$flags $flags --wrap 'sleep 600'; done",
    );
    slurm
        .await_output("squeue -ht PD -o %r | sort | xargs", "BeginTime Dependency JobArrayTaskLimit ReqNodeNotAvail\n");
    slurm.ok("scancel 1");
    slurm.await_output("squeue -ht all --name=-dafterok:1 -o %r", "DependencyNeverSatisfied\n");
}

#[test]
fn arrays_are_listed_and_cancelled_in_slurms_notation() {
    let slurm = SlurmShell::start(1, &fleet(1, 2));
    slurm.ok("sbatch -a 0-9 --gpus 1 --wrap 'sleep 600'");
    slurm.await_output("squeue -ho '%i %t'", "1_[2-9] PD\n1_0 R\n1_1 R\n");
    assert_eq!(
        slurm.ok("scancel '1_[3-4,9]'; squeue -ht PD -o %i; sacct -nXPj 1_5,1_1 -o jobid"),
        "1_[2,5-8]\n1_5\n1_1\n"
    );
    assert_eq!(slurm.ok("scancel -t PD 1; squeue -ho %i"), "1_0\n1_1\n");
    slurm.ok("scancel 1");
    slurm.await_output("sacct -nXPj 1 -o state | cut -c1-9 | uniq -c | xargs", "10 CANCELLED\n");
}

#[test]
fn signals_reach_steps_or_the_script_and_scontrol_changes_a_job() {
    let slurm = SlurmShell::start(1, &fleet(1, 0));
    slurm.cluster.write("step.sh", "trap 'echo step >>got' USR1; echo $$ >ready; while :; do sleep 0.1; done");
    slurm.ok("sbatch -H --wrap 'trap \"echo script >>got\" USR1; echo ${SLURM_RESTART_COUNT-0} >>runs; \
        srun sh step.sh & while :; do sleep 0.1; done'");
    slurm.ok("scontrol update jobid=1 TimeLimit=10 JobName=renamed && scontrol release name=renamed");
    eventually("the step runs", || !slurm.cluster.read("ready").is_empty());
    slurm.ok("scancel 1 --signal USR1");
    slurm.await_output("cat got", "step\n");
    slurm.ok("scancel -b -s SIGUSR1 1");
    slurm.await_output("cat got", "step\nscript\n");

    let is_stopped = "grep -c 'State:.T' /proc/$(cat ready)/status";
    slurm.ok("scontrol suspend 1");
    slurm.await_output(is_stopped, "1\n");
    slurm.ok("scontrol resume 1");
    slurm.await_output(is_stopped, "0\n");
    assert_eq!(slurm.ok("scontrol update job 1 timelimit=+5 && squeue -ho '%j %l'"), "renamed 15:00\n");
    slurm.ok("scontrol requeue 1");
    slurm.await_output("cat runs", "0\n1\n");
    assert_eq!(slurm.ok("scontrol update nodename=n1 state=drain reason=fan; sinfo -hRo '%t %E'"), "drng fan\n");
}

#[test]
fn an_unset_variable_cancels_nothing_and_a_held_job_is_in_the_default_partition() {
    let slurm = SlurmShell::start(1, &(fleet(1, 0) + "partitions = ['main']\n"));
    slurm.ok("sbatch -H --wrap true");
    for words in ["--me -n ''", "--me ''", "-t PD ' '", "--me -p ,", "--me -t ''", "-t PD -u ''", "--me -w ''"] {
        slurm.fails(&format!("scancel {words}"), 1, "nothing is cancelled");
    }
    assert_eq!(slurm.ok("squeue -hp main -o '%i %P'"), "1 main\n");
}

#[test]
fn a_killed_srun_takes_its_work_with_it_and_every_ending_is_explained() {
    let slurm = SlurmShell::start(1, &fleet(1, 1));
    let killed = "rm -f ran; srun sh -c 'touch ran; sleep 600' & until [ -e ran ]; do sleep 0.1; done; kill -9 $!";
    slurm.ok(killed);
    slurm.await_output("sacct -nXPo state | cut -d' ' -f1", "CANCELLED\n");
    slurm.cluster.write("job.sh", &format!("#!/bin/sh\n{killed}\nsrun touch next\nexec sleep 600"));
    slurm.ok("sbatch -o out job.sh");
    slurm.await_output("ls next", "next\n");
    slurm.ok("scancel 2");
    slurm.await_output("grep -c 'JOB 2 ON n1 CANCELLED AT' out", "1\n");
    slurm.fails("srun -n2 sh -c 'exit $((3 * SLURM_PROCID))'", 3, "srun: error: n1: task 1: Exited with exit code 3\n");
}

mod needs_corpus {
    use super::*;

    /// The parser's own test has every key; this shows that `sbatch` carries them to the cluster.
    #[test]
    #[ignore = "needs the corpus"]
    fn real_scripts_are_submitted_with_their_meanings() {
        let folder = require_corpus("sbatch");
        let scripts: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let scripts = scripts.as_object().unwrap();
        let of_each = |key| Vec::from_iter(scripts.values().filter_map(|expected| expected[key].as_str()));
        let kinds = std::collections::BTreeSet::from_iter(of_each("gpu_type"));
        let gpus = Vec::from_iter(kinds.iter().map(|kind| format!("{{ type = '{kind}', count = 8 }}"))).join(",");
        let node = format!(
            "sockets = 2\ncores_per_socket = 64\nmemory_mib = 2000000\npartitions = {:?}",
            of_each("partition")
        );
        let slurm = SlurmShell::start(1, &format!("[[nodes]]\nnames = 'n[1-4]'\n{node}\ngpus = [{gpus}]"));
        slurm.ok("for id in $(seq 102); do sbatch -H --wrap true & [ $((id % 8)) != 0 ] || wait; done; wait");
        for (file, expected) in scripts {
            let line = format!("sbatch -H --parsable {}", folder.join(file).display());
            if !expected["reject"].is_null() && file != "crlf.sh" {
                slurm.fails(&line, 255, "exclude each other");
                continue;
            }
            let id = slurm.ok(&line);
            let fields = "name:|,numnodes:|,numtasks:|,cpus-per-task:|,partition:|,tres-alloc:";
            let shown = slurm.ok(&format!("squeue -hj {} -O '{fields}'", id.trim()));
            let shown = Vec::from_iter(shown.trim_end().split('|'));
            let gpus = shown[5].split_once("gres/gpu=").map_or("0", |(_, count)| count);
            let limit = slurm.cluster.cli.show(id.trim().parse().unwrap())["time_limit_s"].to_string();
            let keys = ["name", "nodes", "ntasks", "cpus_per_task", "partition", "gpus_total", "time_s"];
            for (key, found) in keys.into_iter().zip(shown[..5].iter().copied().chain([gpus, limit.as_str()])) {
                assert!(
                    expected[key].is_null() || expected[key].to_string().trim_matches('"') == found,
                    "{file}: {key} is {found}"
                );
            }
        }
    }
}
