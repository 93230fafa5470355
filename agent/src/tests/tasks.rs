//! What tasks are given, and what becomes of their output.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use berth_proto::v1::{self, ending::Cause};
use nix::unistd::{Uid, User};

use super::eventually;
use super::test_node::{TestNode, outcome, work};

#[test]
fn output_and_ending_stay_readable_after_the_attempt_is_forgotten() {
    let mut node = TestNode::new();
    let job = node.job("echo out; echo err >&2; cat; kill -KILL 0");
    let live = node.run(&job);
    node.order(None);
    eventually(|| node.report().is_none().then_some(()));
    for read in [live, node.read(v1::OutputRequest::default())] {
        assert_eq!((read.stdout.as_str(), read.stderr.as_str()), ("out\n", "err\n"));
        assert_eq!(outcome(&read.end.ending.unwrap()), (Cause::Exited, Some(137)));
    }
    let unknown = node.read(v1::OutputRequest { step: 5, ..Default::default() });
    assert_eq!(unknown.end.error, "the node keeps nothing of step 5 of allocation 7");
}

#[test]
fn each_task_has_its_rank_and_gpus_and_nothing_of_the_submitting_job() {
    let mut node = TestNode::new();
    let mut job = node.job(
        "echo $SLURM_PROCID $BERTH_LOCAL_RANK $CUDA_VISIBLE_DEVICES $BERTH_GPUS $SLURM_JOBID $SLURM_NTASKS \
         $BERTH_CONFIG ${SLURM_ARRAY_TASK_ID-unset}; exit $BERTH_RANK",
    );
    let inherited =
        [("BERTH_CONFIG", "c"), ("SLURM_ARRAY_TASK_ID", "3"), ("SLURM_JOBID", "1"), ("CUDA_VISIBLE_DEVICES", "0")];
    work(&mut job).environment = inherited.map(|(name, value)| (name.into(), value.into())).into();
    (job.total_tasks, job.share.as_mut().unwrap().tasks) = (4, 2);
    let task = |rank, gpu: &str| v1::Task { rank, gpus: vec![gpu.into()], ..Default::default() };
    (job.steps[0].tasks, job.steps[0].total_tasks) = (vec![task(2, "GPU-a"), task(3, "GPU-b")], 4);
    let read = node.run(&job);
    let mut lines: Vec<_> = read.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["2 0 GPU-a GPU-a,GPU-b 7 4 c unset", "3 1 GPU-b GPU-a,GPU-b 7 4 c unset"]);
    assert_eq!(outcome(&read.end.ending.unwrap()), (Cause::Exited, Some(3)));
}

#[test]
fn a_cpu_job_sees_no_gpu_and_is_pinned_to_its_core() {
    let mut node = TestNode::new();
    let mut job = node.job(r#"echo "[${CUDA_VISIBLE_DEVICES-unset}]"; grep Cpus_allowed_list /proc/self/status"#);
    work(&mut job).environment.insert("CUDA_VISIBLE_DEVICES".into(), "0".into());
    job.share.as_mut().unwrap().gpus.clear();
    let stdout = node.run(&job).stdout;
    let pinned = stdout.strip_prefix("[]\nCpus_allowed_list:\t").unwrap().trim();
    let spec = crate::devices::discovery::without_gpus("here".parse().unwrap(), None).unwrap();
    assert_eq!(
        crate::devices::discovery::id_sets::parse_list(pinned),
        Some(spec.topology.cores[0].cpus.iter().copied().collect())
    );
}

#[test]
fn a_task_inherits_no_descriptor_and_no_blocked_signal() {
    for (command, expected) in
        [(&["ls", "/proc/self/fd"][..], "0\n1\n2\n3\n"), (&["grep", "-c", "SigBlk:.0*$", "/proc/self/status"], "1\n")]
    {
        let mut node = TestNode::new();
        let job = v1::Assignment { steps: vec![node.step(0, command)], ..node.job("") };
        assert_eq!(node.run(&job).stdout, expected);
    }
}

#[test]
fn a_prompt_without_a_newline_arrives_while_its_tasks_wait() {
    let mut node = TestNode::new();
    let mut job = node.job("printf '> '; sleep 600");
    job.steps[0].tasks = (0..2).map(|rank| v1::Task { rank, ..Default::default() }).collect();
    node.order(Some(&job));
    eventually(|| (node.read(v1::OutputRequest::default()).stdout == "> > ").then_some(()));
    assert_eq!(node.read(v1::OutputRequest::default()).end, v1::OutputEnd::default());
}

#[test]
fn a_follower_gets_all_of_more_output_than_the_spool_holds() {
    let mut node = TestNode::new();
    let job = node.job("head -c 80000000 /dev/zero");
    assert_eq!(node.run(&job).stdout.len(), 80_000_000);
}

#[test]
fn a_script_writes_to_its_files_and_is_removed() {
    let mut node = TestNode::new();
    fs::write(node.path("out"), "an older job's output\n").unwrap();
    let job =
        node.batch("#! /bin/sh -e\r\necho $1 $(stat -c %a $0) ${SLURM_NTASKS-unset}; echo oops >&2; false; echo on\n");
    assert_eq!(node.run(&job).stdout, "first 500 unset\n");
    assert_eq!(node.read(v1::OutputRequest { error_file: true, offset: 1, ..Default::default() }).stderr, "ops\n");
    assert_eq!(fs::read_dir(node.path("data/scripts")).unwrap().count(), 0);
    fs::remove_file(node.path("out")).unwrap();
    let end = node.follow(0).end;
    assert!(end.error.contains("No such file"));
    assert_eq!(outcome(&end.ending.unwrap()), (Cause::Exited, Some(1)));
}

#[test]
fn work_that_cannot_start_says_why() {
    type Damage = fn(&mut v1::Assignment);
    let cases: [(Damage, Option<u8>, &str); 7] = [
        (|job| work(job).arguments = vec!["no-such-tool".into()], Some(127), "its command was not found"),
        (|job| work(job).arguments = vec!["/etc/passwd".into()], Some(126), "Permission denied"),
        (|job| work(job).script = b"#!/no/shell\n".into(), Some(127), "interpreter was not found"),
        (|job| work(job).directory = "/no/folder".into(), None, r#"cannot enter the directory "/no/folder""#),
        (
            |job| job.steps[0].log_files = Some(v1::LogFiles { stdout: "/no/file".into(), ..Default::default() }),
            None,
            "/no/file",
        ),
        (|job| job.user = "no-such-user".into(), None, "there is no user"),
        (|job| job.user = "daemon".into(), None, "system account"),
    ];
    for (damage, status, cause) in cases {
        let mut node = TestNode::new();
        let mut job = node.job("true");
        damage(&mut job);
        let ending = node.run(&job).end.ending.unwrap();
        assert_eq!((outcome(&ending), ending.ran), ((Cause::BadWork, status), false), "{ending:?}");
        assert!(ending.detail.contains(cause), "{ending:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn needs_root_another_user_s_job_has_only_that_user_s_rights() {
    assert!(Uid::effective().is_root(), "this test needs root");
    let mut node = TestNode::new();
    fs::write(node.path("secret"), "secret").unwrap();
    fs::set_permissions(node.path("secret"), Permissions::from_mode(0o660)).unwrap();
    let job = v1::Assignment {
        user: "nobody".into(),
        ..node.batch("#!/bin/sh\nid -u; id -G; ls data/attempts || echo closed")
    };

    let read = node.run(&job);
    let nobody = User::from_name("nobody").unwrap().unwrap();
    assert_eq!(read.stdout, format!("{}\n{}\nclosed\n", nobody.uid, nobody.gid));
    assert_eq!(fs::metadata(node.path("out")).unwrap().uid(), nobody.uid.as_raw());
    fs::remove_file(node.path("out")).unwrap();
    symlink(node.path("secret"), node.path("out")).unwrap();
    assert!(node.follow(0).end.error.contains("Permission denied"));

    let mut writer = TestNode::new();
    symlink(node.path("secret"), writer.path("out")).unwrap();
    let job = v1::Assignment { user: "nobody".into(), ..writer.batch("#!/bin/sh\n") };
    assert_eq!(writer.run(&job).end.ending.unwrap().cause(), Cause::BadWork);
    assert_eq!(fs::read_to_string(node.path("secret")).unwrap(), "secret");
}

#[test]
fn a_follower_waits_for_a_step_whose_folder_is_only_just_made() {
    let mut node = TestNode::new();
    fs::create_dir(node.path("data/attempts/1-7-1")).unwrap();
    let early = node.request(v1::OutputRequest { follow: true, ..Default::default() });
    node.order(Some(&node.job("echo here")));
    assert_eq!(node.collect(early).stdout, "here\n");
}
