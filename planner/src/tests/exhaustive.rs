//! Random requests on small fleets, against a search that tries everything.

use berth_ledger::{Devices, Kind, Ledger, NodeSpec, Span, Time, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::scenario::{Scenario, minute};
use crate::Rejection;

#[derive(Clone, Debug)]
struct Ask {
    nodes: u32,
    tasks: u32,
    cpus_per_task: u32,
    gpus: u32,
    memory_mib: u64,
    minutes: u64,
    begin: u64,
}

fn ask() -> impl Strategy<Value = Ask> {
    (1..4u32, 0..5u32, 1..4u32, 0..7u32, 1..5u64, 1..40u64, 0..30u64).prop_map(
        |(nodes, more, cpus_per_task, gpus, memory, minutes, begin)| {
            let gpus = if gpus < nodes { 0 } else { gpus };
            Ask { nodes, tasks: nodes + more, cpus_per_task, gpus, memory_mib: memory * 1000, minutes, begin }
        },
    )
}

/// Whether some choice of nodes can hold it, given what is free on each.
fn fits(ask: &Ask, free: &[(&NodeSpec, Devices)]) -> bool {
    (0..1u32 << free.len()).filter(|chosen| chosen.count_ones() == ask.nodes).any(|chosen| {
        let nodes = || free.iter().enumerate().filter(|(at, _)| chosen >> at & 1 == 1).map(|(_, node)| node);
        let tasks = |(node, free): &(&NodeSpec, Devices)| node.topology.cpu_count(&free.cores) / ask.cpus_per_task;
        nodes()
            .all(|node| tasks(node) > 0 && node.1.memory_mib >= ask.memory_mib && node.1.gpus.len() >= ask.gpus.min(1))
            && nodes().map(tasks).sum::<u32>() >= ask.tasks
            && nodes().map(|node| node.1.gpus.len()).sum::<u32>() >= ask.gpus
    })
}

/// All windows here start and end on a whole minute.
fn earliest(ledger: &Ledger, ask: &Ask) -> Option<Time> {
    (ask.begin..700).map(minute).find(|&start| {
        let window = Window::starting(start, Span::from_secs(ask.minutes * 60));
        let free = |node| ledger.calendar().timeline(node).unwrap().free_during(window, minute(0));
        fits(ask, &Vec::from_iter(ledger.fleet().nodes().map(|node| (&node.spec, free(&node.spec.name)))))
    })
}

fn fleet(shapes: Vec<(u32, u32, u32)>) -> String {
    let node = |(at, (cores, threads, gpus)): (usize, (u32, u32, u32))| {
        let gpus = if gpus == 0 { String::new() } else { format!("gpus = [{{ type = 'h100', count = {gpus} }}]") };
        format!(
            "[[nodes]]\nnames = 'n{at}'\nsockets = 2\ncores_per_socket = {cores}\nthreads_per_core = {threads}\nmemory_mib = 6000\n{gpus}\n"
        )
    };
    shapes.into_iter().enumerate().map(node).collect()
}

fn shapes() -> impl Strategy<Value = Vec<(u32, u32, u32)>> {
    prop::collection::vec((1..4u32, 1..3u32, 0..5u32), 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_gets_the_earliest_window_there_is(shapes in shapes(), asks in prop::collection::vec(ask(), 1..16)) {
        let mut cluster = Scenario::new(&fleet(shapes));
        for ask in asks {
            let expected = earliest(cluster.scheduler.ledger(), &ask);
            let Ask { nodes, tasks, cpus_per_task, gpus, memory_mib, minutes, begin } = ask;
            let flags = format!("-N{nodes} -n{tasks} -c{cpus_per_task} -G{gpus} --mem={memory_mib} -t{minutes} --begin now+{begin}m");
            match cluster.try_create(Kind::Reservation, &flags) {
                Ok(id) => prop_assert_eq!(Some(cluster.start(id)), expected, "{}", flags),
                Err(refusal) => prop_assert!(expected.is_none() && matches!(refusal, Rejection::NeverFits(_)), "{flags}: {refusal}"),
            }
        }
    }

    /// The scenario fails if `apply` refuses a plan, or if the audit finds a breach.
    #[test]
    fn whatever_is_accepted_is_booked_and_passes_apply(
        shapes in shapes(),
        unit in prop::sample::select(vec!["cpu", "core", "socket", "node"]),
        requests in prop::collection::vec(
            (
                prop::sample::select(vec!["", "-N1", "-N2", "-N1-3", "-w n0", "-x n0"]),
                prop::sample::select(vec!["", "-n3", "--ntasks-per-node=2", "-n3 --ntasks-per-node=4", "--exclusive"]),
                prop::sample::select(vec!["", "-c2", "-g1", "-g2 -c2", "-G3", "--gres=gpu:2", "-G4 --cpus-per-gpu=2"]),
                prop::sample::select(vec!["", "--mem=2500", "--mem=0", "--mem-per-cpu=900"]),
                any::<bool>(),
            ),
            1..16,
        ),
    ) {
        let mut cluster = Scenario::new(&format!("[policy]\nunit = '{unit}'\n{}", fleet(shapes)));
        let mut earlier = Vec::new();
        for (nodes, tasks, devices, memory, cancel_one) in requests {
            match cluster.try_create(Kind::StreamedJob, &format!("{nodes} {tasks} {devices} {memory}")) {
                Ok(id) => {
                    prop_assert!(cluster.get(id).placement().is_some());
                    earlier.push(id);
                }
                Err(refusal) => prop_assert!(matches!(refusal, Rejection::NeverFits(_)), "{refusal}"),
            }
            if cancel_one && !earlier.is_empty() {
                cluster.cancel(earlier.remove(0));
            }
        }
    }
}
