//! However a job ends, nothing of it outlives its release.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;

use berth_proto::v1::{self, ending::Cause};
use nix::sys::signal::{SIGKILL, SIGSTOP, kill};

use super::test_node::{TestNode, is_alive, outcome};
use super::{ALONE, eventually};

/// Leaves an orphan in a session of its own, with no environment, that ignores SIGTERM.
const ESCAPE: &str = r#"(env -i setsid /bin/sh -c 'trap "" TERM; echo $$ > escapee; exec sleep 600' &)
    until [ -s escapee ]; do sleep 0.01; done"#;
const WRITE_PARENT_PIDS: &str = "echo $PPID > runner; cut -d' ' -f4 /proc/$PPID/stat > supervisor";

#[test]
fn an_escapee_is_dead_and_the_gpus_are_free_by_the_release() {
    let mut node = TestNode::new();
    node.order(Some(&node.job(&format!("{ESCAPE}; exit 3"))));
    assert_eq!(node.released(), [(Cause::Exited, Some(3))]);
    assert!(!is_alive(node.pid("escapee")));
    eventually(|| node.gate().lock(&["GPU-a".into()], ALONE).ok());
}

#[test]
fn the_deadline_is_kept_without_the_agent_even_if_the_task_then_exits_well() {
    let mut node = TestNode::new();
    let job = node.job("trap 'echo $$ > warned; exit 0' TERM; echo $$ > task; while :; do sleep 0.01; done");
    let job = v1::Assignment { grace_ms: 600_000, ..job };
    node.order(Some(&job));
    node.pid("task");
    // An agent that is stopping takes no more orders, so the test waits to see these stored.
    let path = node.path("data/attempts/1-7-1/record");
    let before = fs::read(&path).unwrap();
    node.order(Some(&v1::Assignment { remaining_ms: 300, ..job }));
    eventually(|| (fs::read(&path).unwrap() != before).then_some(()));
    node.stop_agent();
    node.pid("warned");
    node.start_agent();
    assert_eq!(node.released(), [(Cause::Deadline, Some(0))]);
}

#[test]
fn a_restarted_agent_takes_back_a_running_job() {
    let mut node = TestNode::new();
    let job = node.job("echo before; echo $$ >> task; until [ -e go ]; do sleep 0.01; done; echo after; exit 4");
    node.order(Some(&job));
    let task = node.pid("task");
    node.stop_agent();
    assert!(node.gate().lock(&["GPU-b".into()], ALONE).unwrap_err()["GPU-b"].starts_with("another job"));
    node.start_agent();
    node.order(Some(&job));
    fs::write(node.path("go"), "").unwrap();
    assert_eq!(node.follow(0).stdout, "before\nafter\n");
    assert_eq!((node.released(), node.pid("task")), (vec![(Cause::Exited, Some(4))], task));
}

#[test]
fn a_job_whose_supervisor_never_began_is_launched_by_the_next_agent_unless_the_node_has_restarted() {
    for (restarted, ending, runs) in [(false, (Cause::Exited, Some(4)), "ran\n"), (true, (Cause::NodeFault, None), "")]
    {
        let mut node = TestNode::new();
        let job = node.job("echo ran >> runs; exit 4");
        let never_begins = format!("echo $$ > {:?}; exec sleep 600", node.path("stuck"));
        node.stop_agent();
        node.start_agent_with(["sh", "-c", &never_begins].map(Into::into).into());
        node.order(Some(&job));
        let stuck = node.pid("stuck");
        node.stop_agent();
        drop(eventually(|| crate::storage::DataFolder::open(&node.path("data")).ok()));
        kill(stuck, SIGKILL).unwrap();
        let fifo = node.path("data/attempts/1-7-1/instructions");
        let has_reader = || fs::File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&fifo).is_ok();
        eventually(|| (!is_alive(stuck) && !has_reader()).then_some(()));
        if restarted {
            fs::write(node.path("data/attempts/1-7-1/unspawned"), "an earlier boot").unwrap();
        }
        node.start_agent();
        node.order(Some(&job));
        assert_eq!(node.released(), [ending]);
        assert_eq!(fs::read_to_string(node.path("runs")).unwrap_or_default(), runs);
    }
}

#[test]
fn killing_the_supervisor_or_step_runner_or_both_is_a_node_fault_that_leaves_nothing() {
    for victims in [&["supervisor"][..], &["runner"], &["supervisor", "runner"]] {
        let mut node = TestNode::new();
        node.order(Some(&node.job(&format!("{ESCAPE}; {WRITE_PARENT_PIDS}; sleep 600"))));
        let pids: Vec<_> = victims.iter().map(|victim| node.pid(victim)).collect();
        for signal in [SIGSTOP, SIGKILL] {
            pids.iter().for_each(|&pid| crate::os::processes::signal(&[pid], signal));
        }
        assert_eq!(node.released()[0].0, Cause::NodeFault, "{victims:?}");
        assert!(node.follow(0).end.ending.unwrap().ran && !is_alive(node.pid("escapee")), "{victims:?}");
    }
}

#[test]
fn a_frozen_step_runner_cannot_outstay_a_stop() {
    let mut node = TestNode::new();
    let job = node.job(&format!("{ESCAPE}; {WRITE_PARENT_PIDS}; sleep 600"));
    node.order(Some(&job));
    kill(node.pid("runner"), SIGSTOP).unwrap();
    node.order(Some(&v1::Assignment { stop: true, ..job }));
    assert_eq!(node.released(), [(Cause::Stopped, None)]);
    assert!(!is_alive(node.pid("escapee")));
}

#[test]
fn jobs_stopped_with_the_agent_away_are_reported_lost() {
    let mut node = TestNode::new();
    node.order(Some(&node.job(&format!("{ESCAPE}; sleep 600"))));
    let escapee = node.pid("escapee");
    node.stop_agent();
    crate::stop_jobs(&node.path("data")).unwrap();
    assert!(!is_alive(escapee));
    node.start_agent();
    assert_eq!(node.released(), [(Cause::NodeFault, None)]);
}

#[test]
fn a_later_step_is_stopped_alone_and_the_rest_end_with_the_job() {
    let mut node = TestNode::new();
    let mut job = node.job("echo $$ > task; until [ -e go ]; do sleep 0.01; done");
    node.order(Some(&job));
    let task = node.pid("task");
    job.steps.push(node.step(1, &["sh", "-c", &format!("{ESCAPE}; sleep 600")]));
    job.steps.push(node.step(2, &["sh", "-c", "echo $$ > other; exec sleep 600"]));
    node.order(Some(&job));
    let (escapee, other) = (node.pid("escapee"), node.pid("other"));
    job.steps[1].stop = true;
    node.order(Some(&job));
    assert_eq!(outcome(&node.follow(1).end.ending.unwrap()).0, Cause::Stopped);
    assert_eq!([escapee, task, other].map(is_alive), [false, true, true]);
    fs::write(node.path("go"), "").unwrap();
    let endings = node.released();
    assert_eq!([endings[0], endings[2]], [(Cause::Exited, Some(0)), (Cause::Stopped, Some(143))]);
}

#[test]
fn a_writer_that_fills_the_spool_waits_and_can_still_be_stopped() {
    const CAP: u64 = 64 << 20;
    let mut node = TestNode::new();
    let job = node.job("head -c 100000000 /dev/zero; touch done");
    node.order(Some(&job));
    let spool = node.path("data/attempts/1-7-1/0.spool");
    let size =
        || crate::os::files::entries(&spool).unwrap().iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    eventually(|| (size() >= CAP).then_some(()));
    node.order(Some(&v1::Assignment { stop: true, ..job }));
    assert_eq!(node.released(), [(Cause::Stopped, Some(143))]);
    assert!(size() < CAP + (1 << 20) && !node.path("done").exists());
}
