//! Random requests on small fleets, against a search that tries everything.
//!
//! The scenario also fails if `apply` refuses a plan, or if the audit finds a device held twice.

use std::collections::BTreeSet;

use berth_ledger::{AllocationId, Devices, Kind, Ledger, RequestSpec, Resources, Start, Time, Window, placed_tasks};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::brute_force::BruteForce;
use crate::SchedulerError;
use crate::tests::scenario::{Scenario, minute, try_spec};

/// Two sockets each, with the cores in a socket, the threads in a core, and the GPUs near each socket.
fn fleet() -> impl Strategy<Value = String> {
    let node = (1..4u32, 1..3u32, [0..3u32, 0..3u32], select(&["a", "a", "b"][..]), 0..4u32, 0..2u32);
    let node = node.prop_map(|(cores, threads, gpus, kind, reserves, rack)| {
        let entries = [("a", gpus[0], 0), (kind, gpus[1], cores)].into_iter().filter(|&(_, count, _)| count > 0);
        let entry =
            |(kind, count, low)| format!("{{ type = '{kind}', count = {count}, cores = '{low}-{}' }}", low + cores - 1);
        format!(
            "sockets = 2\ncores_per_socket = {cores}\nthreads_per_core = {threads}\n\
             memory_mib = 6000\nrack = 'r{rack}'\nreserved_cores = '{}'\ngpus = [{}]\n",
            if reserves == 0 { "0" } else { "" },
            Vec::from_iter(entries.map(entry)).join(", ")
        )
    });
    let named = |(at, node)| format!("[[nodes]]\nnames = 'n{at}'\n{node}");
    prop::collection::vec(node, 1..5).prop_map(move |nodes| nodes.into_iter().enumerate().map(named).collect())
}

#[rustfmt::skip]
const FLAGS: [&[&str]; 9] = [
    &["", "", "-N1", "-N2", "-N3", "-N1-3"],
    &["", "", "", "", "-w n0", "-x n0"],
    &["", "", "-n2", "-n3", "-n5", "--ntasks-per-node=2", "-n4 --ntasks-per-node=3", "--ntasks-per-gpu=2"],
    &["", "", "", "-c2", "-c3", "--cpus-per-gpu=2"],
    &[
        "", "", "-G1", "-G3", "-G5", "-G a:2", "-g1", "-g2", "--gres=gpu:2", "--gres=gpu:b:1",
        "--gpus-per-socket=1 --sockets-per-node=1", "--gpus-per-socket=1 --sockets-per-node=2",
        "--gpus-per-socket=2 --sockets-per-node=1",
    ],
    &["", "", "--gres-flags=enforce-binding"],
    &["", "", "", "", "--ntasks-per-socket=1", "--ntasks-per-core=1", "--ntasks-per-socket=2 --ntasks-per-core=1", "-O"],
    &["", "", "", "", "--hint=nomultithread", "--threads-per-core=2", "--exclusive", "-m cyclic:block", "-m plane=2", "-m *:fcyclic"],
    &["", "", "", "--mem=2500", "--mem=0", "--mem-per-cpu=900", "--mem-per-gpu=2000"],
];

fn flags() -> impl Strategy<Value = String> {
    (FLAGS.map(select), 1..40u32, 0..30u32)
        .prop_map(|(flags, limit, begin)| format!("{} -t{limit} --begin now+{begin}m", flags.join(" ")))
}

/// A request can first fit when it may begin, or when something ends.
fn earliest(ledger: &Ledger, spec: RequestSpec) -> Option<Time> {
    let request = spec.resolve(ledger.policy(), minute(0)).unwrap();
    let Start::NotBefore(begin) = request.start else { panic!("every request says when it may begin") };
    let ends = ledger.allocations_from(AllocationId(0)).map(|other| other.placement().unwrap().window.end);
    let brute_force = BruteForce { asked: &request.resources, unit: ledger.policy().unit };
    BTreeSet::from_iter(ends.filter(|&end| end > begin).chain([begin])).into_iter().find(|&start| {
        let window = Window::starting(start, request.limit);
        let free = |node| ledger.calendar().timeline(node).unwrap().free_during(window, minute(0));
        brute_force.fits(&Vec::from_iter(ledger.fleet().nodes().map(|node| (&node.spec, free(&node.spec.name)))))
    })
}

/// Each share alone serves its tasks, and each task has its rank and CPUs of its own.
fn check_shares(cluster: &Scenario, id: AllocationId, asked: &Resources) {
    let (shares, ledger) = (&cluster.get(id).placement().unwrap().shares, cluster.scheduler.ledger());
    let tasks = placed_tasks(asked, shares);
    let ranks = BTreeSet::from_iter(tasks.iter().flatten().map(|task| task.rank));
    assert!(ranks.into_iter().eq(0..shares.iter().map(|share| share.tasks).sum()));
    for (share, tasks) in shares.iter().zip(&tasks) {
        let node = &cluster.node(share.node.as_str()).spec;
        let loads =
            BruteForce { asked, unit: ledger.policy().unit }.loads(node, &Devices::of_share(share, node).unwrap());
        let serves =
            |&(tasks, gpus): &(u32, u32)| tasks == share.tasks && (asked.exclusive || gpus == share.gpus.len() as u32);
        assert!(loads.iter().any(serves), "{share:?} serves only {loads:?}");
        if share.tasks > 1 && !asked.layout.overcommit {
            let threads = Vec::from_iter(tasks.iter().flat_map(|task| &task.threads));
            assert_eq!(BTreeSet::from_iter(&threads).len(), threads.len(), "{share:?}");
            assert!(
                tasks.iter().all(|task| task.threads.len() as u32 >= asked.cpus_per_task.unwrap_or(1)),
                "{share:?}"
            );
            let cores = Vec::from_iter(tasks.iter().flat_map(|task| task.cores.iter()));
            assert!(
                asked.layout.tasks_per_core.is_none() || BTreeSet::from_iter(&cores).len() == cores.len(),
                "{share:?}"
            );
        }
    }
}

fn units() -> impl Strategy<Value = &'static str> {
    select(&["cpu", "core", "core", "socket", "node"][..])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_gets_the_earliest_window_there_is(fleet in fleet(), unit in units(), requests in prop::collection::vec(flags(), 1..16)) {
        let mut cluster = Scenario::new(&format!("[policy]\nunit = '{unit}'\ngpu_share = false\n{fleet}"));
        for flags in requests {
            let Some(spec) = try_spec(&flags) else { continue };
            let (asked, expected) = (spec.resources.clone(), earliest(cluster.scheduler.ledger(), spec));
            match cluster.try_submit(Kind::Reservation, &flags) {
                Ok(id) => {
                    prop_assert_eq!(Some(cluster.start(id)), expected, "{}", flags);
                    check_shares(&cluster, id, &asked);
                }
                Err(refusal) => prop_assert!(expected.is_none() && matches!(refusal, SchedulerError::NeverFits(_)), "{flags}: {refusal}"),
            }
        }
    }

    /// A GPU's share of the cores is more than was asked for, so a request may wait longer than the search says.
    #[test]
    fn with_gpu_shares_whatever_is_accepted_is_booked_and_served(
        fleet in fleet(),
        unit in units(),
        requests in prop::collection::vec((flags(), any::<bool>()), 1..16),
    ) {
        let mut cluster = Scenario::new(&format!("[policy]\nunit = '{unit}'\n{fleet}"));
        let mut earlier = Vec::new();
        for (flags, cancel_one) in requests {
            let Some(RequestSpec { resources, .. }) = try_spec(&flags) else { continue };
            let ledger = cluster.scheduler.ledger();
            let idle = Vec::from_iter(ledger.fleet().nodes().map(|node| (&node.spec, Devices::all_of(&node.spec))));
            let could_fit = BruteForce { asked: &resources, unit: ledger.policy().unit }.fits(&idle);
            match cluster.try_submit(Kind::StreamedJob, &flags) {
                Ok(id) => {
                    check_shares(&cluster, id, &resources);
                    earlier.push(id);
                }
                Err(refusal) => prop_assert!(!could_fit && matches!(refusal, SchedulerError::NeverFits(_)), "{flags}: {refusal}"),
            }
            if cancel_one && !earlier.is_empty() {
                cluster.cancel(earlier.remove(0));
            }
        }
    }
}
