//! Preemption stops as few jobs as it can, and none for a cause that has gone.

use std::sync::Arc;

use berth_ledger::{AllocationId, Kind, Span, Time};
use proptest::collection::vec;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::tests::scenario::*;
use crate::{EndingCause, NodeOperation};

fn filler(cluster: &mut Scenario, flags: &str) -> AllocationId {
    let id = cluster.job(&format!("--preemptible -t600 {flags}"));
    assert_eq!(cluster.state(id), "running", "{flags}");
    id
}

fn victims(cluster: &Scenario) -> Vec<AllocationId> {
    cluster.running().into_iter().filter(|&id| cluster.get(id).is_cut_short()).collect()
}

fn cap(cluster: &mut Scenario, gpus: Option<u64>) {
    cluster.edit_policy(|policy| Arc::make_mut(&mut policy.sharing).user_caps.gpus = gpus);
}

#[test]
fn idle_nodes_are_taken_first_by_jobs_reservations_arrays_and_exact_windows() {
    let kinds = [(Kind::StreamedJob, ""), (Kind::StreamedJob, "-a 0"), (Kind::Reservation, "")];
    for (kind, flags) in kinds.into_iter().chain([(Kind::Reservation, "--at 01:00")]) {
        for (nodes, idle) in [(4, 1), (400, 100)] {
            let mut cluster = Scenario::new(&fleet(&format!("n[1-{nodes}]"), 8));
            let array = cluster.job(&format!("--preemptible -t600 -N1 --gpus 8 -a 1-{}", nodes - idle));
            assert_eq!(cluster.running().len(), nodes - idle, "{}", cluster.reason(array));
            cluster.try_submit(kind.clone(), &format!("-N{} --gpus-per-node 8 {flags}", 2 * idle)).unwrap();
            assert_eq!(victims(&cluster).len(), idle, "{flags}");
        }
    }
}

#[test]
fn a_node_whose_job_ends_before_an_exact_window_counts_as_free() {
    let mut cluster = Scenario::new(&fleet("a,b", 1));
    filler(&mut cluster, "-g1 -w a");
    cluster.job("-g1 -w b -t10");
    let window = cluster.reserve("-g1 --at 01:00");
    assert_eq!((victims(&cluster), &cluster.layout(window)[..1]), (vec![], "b"));
}

#[test]
fn within_a_node_free_gpus_come_first_and_then_the_one_job_that_is_enough() {
    for (asked, stopped) in [(2, 0), (3, 1), (5, 1), (6, 2), (8, 4)] {
        let mut cluster = Scenario::new(&fleet("n1", 8));
        [1, 1, 3, 1].into_iter().for_each(|gpus| _ = filler(&mut cluster, &format!("--gpus {gpus}")));
        cluster.reserve(&format!("--gpus {asked} --at 01:00"));
        assert_eq!(victims(&cluster).len(), stopped, "{asked} GPUs");
    }
}

#[test]
fn one_job_that_frees_two_nodes_is_stopped_in_place_of_two() {
    let mut cluster = Scenario::new(&fleet("a,b,c,d", 2));
    ["a", "b"].into_iter().for_each(|node| _ = filler(&mut cluster, &format!("--gpus 2 -w {node}")));
    let wide = filler(&mut cluster, "-N2 --gpus-per-node 2");
    cluster.job("-N2 --gpus-per-node 2");
    assert_eq!(victims(&cluster), [wide]);
}

/// A GPU brings one core here, so the fewest victims follow from the counts alone.
#[test]
fn no_other_choice_of_victims_is_smaller() {
    let fillers = vec(vec(1..=4u32, 0..7), 4);
    let mut runner = TestRunner::deterministic();
    for _ in 0..100 {
        let (fillers, nodes, each) = (&fillers, 1..=3usize, 1..=8u32).new_tree(&mut runner).unwrap().current();
        let (mut cluster, mut costs) = (Scenario::new(&fleet("n[0-3]", 8)), Vec::new());
        for (node, mut sizes) in fillers.iter().cloned().enumerate() {
            while sizes.iter().sum::<u32>() > 8 {
                sizes.pop();
            }
            sizes.iter().for_each(|gpus| _ = filler(&mut cluster, &format!("--gpus {gpus} -w n{node}")));
            sizes.sort_unstable();
            costs.extend((0..=sizes.len()).find(|count| sizes[..sizes.len() - count].iter().sum::<u32>() + each <= 8));
        }
        costs.sort_unstable();
        cluster.reserve(&format!("-N{nodes} --gpus-per-node {each} --at 01:00"));
        assert_eq!(
            victims(&cluster).len(),
            costs[..nodes].iter().sum::<usize>(),
            "{nodes} x {each} beside {fillers:?}"
        );
    }
}

#[test]
fn memory_and_caps_take_one_large_job_and_spare_the_small_ones_that_came_later() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let [large, ..] = [4000, 1000, 1000, 1000].map(|mib| filler(&mut cluster, &format!("--mem {mib}")));
    cluster.job("--mem 4500");
    assert_eq!(victims(&cluster), [large]);

    let mut cluster = Scenario::new(&fleet("a,b", 8));
    cap(&mut cluster, Some(6));
    let [large, ..] = [3, 1, 1, 1].map(|gpus| filler(&mut cluster, &format!("--gpus {gpus}")));
    cluster.job("--gpus 3");
    assert_eq!(victims(&cluster), [large]);
}

#[test]
fn a_job_that_a_cap_takes_anyway_gives_the_devices_too() {
    for own_node in ["a", "b"] {
        let mut cluster = Scenario::new(&fleet("a,b", 2));
        cap(&mut cluster, Some(2));
        let own = filler(&mut cluster, &format!("--gpus 2 -w {own_node}"));
        filler(cluster.by("ben"), "--gpus 2");
        cluster.by("ana").job("--gpus 2");
        assert_eq!(victims(&cluster), [own]);
    }
}

#[test]
fn a_job_that_has_had_its_warning_is_taken_before_one_that_has_not() {
    for warned_node in ["a", "b"] {
        let mut cluster = Scenario::new(&fleet("a,b", 1));
        let warned = filler(&mut cluster, &format!("-g1 -w {warned_node} --signal USR1@120"));
        filler(&mut cluster, "-g1 --signal USR1@120");
        let first = cluster.job(&format!("-g1 -w {warned_node}"));
        cluster.run_until(second(5));
        cluster.cancel(first);
        let window = cluster.reserve("-g1 --at 00:03");
        assert_eq!((victims(&cluster), &cluster.layout(window)[..1]), (vec![warned], warned_node));
    }
}

/// The filler has node `a`, and would be stopped at 00:59:30. Node `b` is taken by the third.
fn with_a_cause(make: impl FnOnce(&mut Scenario) -> AllocationId) -> (Scenario, [AllocationId; 3]) {
    let mut cluster = Scenario::new(&fleet("a,b", 2));
    let (victim, other) = (filler(&mut cluster, "--gpus 2 -w a --signal USR1@60"), cluster.job("--gpus 2 -w b -t900"));
    let cause = make(&mut cluster);
    assert_eq!(cluster.get(victim).deadline(), Some(second(3570)));
    (cluster, [victim, cause, other])
}

#[track_caller]
fn assert_runs_until(cluster: &Scenario, job: AllocationId, end: Time) {
    assert_eq!((cluster.state(job).as_str(), cluster.get(job).deadline()), ("running", Some(end)));
}

#[test]
fn a_victim_runs_on_however_its_cause_goes() {
    type Way = fn(&mut Scenario, AllocationId);
    let ways: [(Way, Time); 4] = [
        (|cluster, cause| cluster.cancel(cause), minute(600)),
        (
            |cluster, cause| _ = cluster.write_and_settle(|scheduler, write| scheduler.hold(write, cause)).unwrap(),
            minute(600),
        ),
        (|cluster, cause| cluster.update(cause, "-g1 -t10 --begin 02:00").unwrap(), second(7170)),
        (|cluster, cause| cluster.update(cause, "-g1 -t10 --begin 01:00 -w b").unwrap(), minute(600)),
    ];
    for (way, end) in ways {
        let (mut cluster, [victim, cause, _]) = with_a_cause(|cluster| cluster.job("-g1 -t10 --begin 01:00"));
        way(&mut cluster, cause);
        assert_runs_until(&cluster, victim, end);
    }
    let window =
        NodeOperation::DrainFor { gpu: None, reason: "fan".into(), start: Some(minute(60)), until: minute(70) };
    let (mut cluster, [victim, cause, _]) = with_a_cause(|cluster| cluster.operate_on_node("a", window).unwrap()[0]);
    cluster.cancel(cause);
    assert_runs_until(&cluster, victim, minute(600));
    assert_eq!(cluster.get(victim).run().unwrap().earlier_deadline, None);
}

#[test]
fn a_victim_runs_on_when_its_cause_is_pulled_forward_elsewhere() {
    let mut cluster = Scenario::new(&fleet("a,b,c", 1));
    let (victim, first) = (filler(&mut cluster, "-g1 -w a"), cluster.job("-g1 -w b -t60"));
    let second = cluster.job("-g1 -w c -t900");
    let wide = cluster.job("-N2 --gpus-per-node 1");
    assert_eq!(victims(&cluster), [victim]);
    cluster.operate_on_node("a", NodeOperation::Drain { gpu: None, reason: "fan".into() }).unwrap();
    [first, second].into_iter().for_each(|job| cluster.exit(job, 0));
    assert_eq!(cluster.state(wide), "running");
    assert_runs_until(&cluster, victim, minute(600));
}

#[test]
fn a_gap_that_grows_is_used_up_to_the_next_thing_in_the_way() {
    let mut cluster = Scenario::new(&fleet("n1", 1));
    let [first, _] = ["01:00", "02:00"].map(|start| cluster.reserve(&format!("-g1 --at {start} -t10")));
    let job = filler(&mut cluster, "-g1");
    cluster.cancel(first);
    assert_runs_until(&cluster, job, second(7170));
}

#[test]
fn victims_run_on_only_as_far_as_there_is_memory_for_them_together() {
    let mut cluster = Scenario::new(&fleet("n1", 0));
    let fillers = [1, 2].map(|start| {
        cluster.run_until(second(start));
        filler(&mut cluster, "--mem 3000")
    });
    cluster.reserve("--mem 4000 --at 02:00 -t10");
    let first = cluster.reserve("--mem 8000 --at 01:00 -t10");
    cluster.cancel(first);
    assert_eq!(fillers.map(|id| cluster.get(id).deadline()), [Some(second(36_001)), Some(second(7170))]);
}

#[test]
fn a_victim_of_a_cap_runs_on_when_the_caps_other_holder_ends_or_the_cap_is_lifted() {
    for is_lifted in [false, true] {
        let mut cluster = Scenario::new(&fleet("n1", 8));
        cap(&mut cluster, Some(4));
        let (holder, victim) = (cluster.job("--gpus 2 -t120"), filler(&mut cluster, "--gpus 2"));
        cluster.reserve("--gpus 2 --at 01:00");
        cluster.run_until(second(2));
        assert_eq!(victims(&cluster), [victim]);
        if is_lifted {
            cap(&mut cluster, None)
        } else {
            cluster.exit(holder, 0)
        }
        assert_runs_until(&cluster, victim, minute(600));
    }
}

#[test]
fn a_new_leader_spares_the_victim_unless_it_has_been_warned() {
    for (cancelled_at, end) in [(second(3509), minute(600)), (second(3510), second(3570))] {
        let (mut cluster, [victim, cause, _]) = with_a_cause(|cluster| cluster.reserve("-g1 --at 01:00"));
        cluster.outage_until(cancelled_at);
        cluster.cancel(cause);
        assert_runs_until(&cluster, victim, end);
    }
}

#[test]
fn a_job_whose_node_hears_of_the_later_end_too_late_is_queued_again_and_has_not_failed() {
    let endings = [(second(3515), EndingCause::Exited, 1), (second(3570), EndingCause::Deadline, 143)];
    for (ends_at, cause_of_end, status) in endings {
        let (mut cluster, [victim, cause, _]) = with_a_cause(|cluster| cluster.reserve("-g1 --at 01:00"));
        cluster.outage_until(second(3509));
        cluster.cut_off("a");
        cluster.cancel(cause);
        cluster.run_until(second(3511));
        cluster.reconnect("a");
        cluster.run_until(ends_at);
        cluster.end(victim, cause_of_end, Some(status));
        assert_eq!((cluster.state(victim).as_str(), cluster.get(victim).attempt), ("running", 2));
    }
}

#[test]
fn a_spared_job_that_fails_at_its_earlier_end_has_failed() {
    let (mut cluster, [victim, cause, _]) = with_a_cause(|cluster| cluster.reserve("-g1 --at 01:00"));
    cluster.cancel(cause);
    cluster.outage_until(second(3570) - Span::from_secs(5));
    cluster.exit(victim, 1);
    assert_eq!(cluster.state(victim), "failed");
}
