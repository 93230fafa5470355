//! How tasks lie over nodes, sockets and cores, and which nodes a job is given.

use berth_formats::idset;
use berth_ledger::{AllocationId, Task, placed_tasks};

use crate::tests::scenario::*;

/// Two sockets of four cores with two threads, and two GPUs near each socket.
const FLEET: &str = "
[[nodes]]
names = 'n[1-3]'
sockets = 2
cores_per_socket = 4
threads_per_core = 2
memory_mib = 8000
gpus = [{ type = 'a', count = 2, cores = '0-3' }, { type = 'a', count = 1, cores = '4-7' }, { type = 'b', count = 1, cores = '4-7' }]
";

#[track_caller]
fn check(fleet: &str, describe: fn(&Scenario, AllocationId) -> String, cases: &[(&str, &str)]) {
    for (flags, expected) in cases {
        let mut cluster = Scenario::new(&format!("[policy]\ngpu_share = false\n{fleet}"));
        let (earlier, flags) = flags.rsplit_once("; ").unwrap_or(("", flags));
        earlier.split_terminator("; ").for_each(|flags| _ = cluster.job(flags));
        let id = cluster.job(flags);
        assert_eq!(describe(&cluster, id), *expected, "{flags}");
    }
}

fn each_task(cluster: &Scenario, id: AllocationId, describe: impl Fn(&Task) -> String) -> String {
    let tasks = placed_tasks(&cluster.get(id).request().resources, &cluster.get(id).placement().unwrap().shares);
    Vec::from_iter(tasks.iter().map(|tasks| Vec::from_iter(tasks.iter().map(&describe)).join(" "))).join(" | ")
}

#[test]
fn the_distribution_numbers_the_ranks() {
    check(
        FLEET,
        |cluster, id| each_task(cluster, id, |task| task.rank.to_string()),
        &[
            ("-N3 -n7 -c2", "0 1 2 | 3 4 | 5 6"),
            ("-N3 -n7 -c2 -m cyclic", "0 3 6 | 1 4 | 2 5"),
            ("-N2 -n7 -m plane=3", "0 1 2 6 | 3 4 5"),
            ("-m arbitrary -w n3,n1,n3,n3,n1", "1 4 | 0 2 3"),
            ("-N2 -n6", "0 1 2 3 | 4 5"),
            ("-N2 -n6 --exclusive", "0 1 2 | 3 4 5"),
            ("-n6 -G6", "0 1 2 3 | 4 5"),
        ],
    );
}

#[test]
fn the_limits_shape_the_cores_and_gpus() {
    check(
        FLEET,
        Scenario::layout,
        &[
            ("-n4 -m block:block", "n1:4t:0-1"),
            ("-n4 --ntasks-per-core=1", "n1:4t:0-1,4-5"),
            ("-n3 --hint=nomultithread -m *:block", "n1:3t:0-2"),
            ("-n3 -c2 --ntasks-per-socket=1", "n1:2t:0,4 n2:1t:4"),
            ("-N1 -n40 -O", "n1:40t:0"),
            ("-G3 --ntasks-per-gpu=2", "n1:6t:0,4-5:g0-2"),
            ("-n4 --ntasks-per-gpu=2", "n1:4t:0-1:g0-1"),
            ("--gres=gpu:4 --gres-flags=enforce-binding", "n1:1t:0,4:g0-3"),
            ("-n6 -c2 -G2 --gres-flags=enforce-binding", "n1:6t:0-2,4-6:g0,2"),
            ("--gpus-per-socket=1 --sockets-per-node=1", "n1:1t:0:g0"),
            ("--gpus-per-socket=1 --sockets-per-node=1 -c10", "n1:1t:0-1,4-6:g0,2"),
            ("--gres=gpu:a:1,gpu:b:1", "n1:1t:4:g2-3"),
        ],
    );
}

#[test]
fn each_task_has_threads_of_its_own_near_its_own_gpus() {
    let threads = |cluster: &Scenario, id| {
        each_task(cluster, id, |task| {
            let threads =
                task.threads.iter().map(|thread| format!("{}{}", thread.core(), ["a", "b"][thread.place() as usize]));
            let gpus = &cluster.node("n1").spec;
            let gpus = idset::format(task.gpus.iter().filter_map(|uuid| gpus.gpu_slot(uuid)));
            format!("{}/{gpus}", String::from_iter(threads))
        })
    };
    check(
        FLEET,
        threads,
        &[
            ("-c2", "/"),
            ("-n2 -c3", "0a0b1a/ 1b2a2b/"),
            ("-n2 -c3 --ntasks-per-core=1", "0a0b1a/ 2a2b3a/"),
            ("-n2 --hint=nomultithread", "0a/ 4a/"),
            ("-n3 -c2 --exclusive -m block:cyclic", "0a0b/0-3 4a4b/0-3 1a1b/0-3"),
            ("-n2 -c4 --exclusive -m block:fcyclic", "0a0b4a4b/0-3 1a1b5a5b/0-3"),
            ("-n2 -c2 --exclusive --ntasks-per-socket=1 -g1", "0a0b/0 4a4b/1"),
            ("-n4 -g1 -c2", "0a0b/0 1a1b/1 4a4b/2 5a5b/3"),
            ("-n2 -g2 --exclusive", "0a0b1a1b2a2b3a3b/0-1 4a4b5a5b6a6b7a7b/2-3"),
            ("-G2 --ntasks-per-gpu=2", "0a/0 0b/0 1a/1 1b/1"),
            ("--core-spec=5 --hint=nomultithread", "0a1a4a/0-3"),
        ],
    );
}

#[test]
fn specialized_cores_are_kept_from_other_jobs_too() {
    check(FLEET, Scenario::state, &[("-w n1 --core-spec=2 --mem=1; -w n1 --mem=1", "booked")]);
}

#[test]
fn a_constraint_is_met_node_by_node() {
    let node = |(name, features)| {
        format!("[[nodes]]\nnames = '{name}'\ncores_per_socket = 1\nmemory_mib = 9\nfeatures = {features}\n")
    };
    let fleet = [("n1", "['a']"), ("n2", "['b', 'c']"), ("n3", "['a', 'c']")].map(node).concat();
    let cases =
        [("-C a|b&c", "n2:1t:0 n3:1t:0"), ("-C a|(b&c)", "n1:1t:0 n2:1t:0 n3:1t:0"), ("-C b|elsewhere", "n2:1t:0")];
    for (constraint, expected) in cases {
        check(&fleet, Scenario::layout, &[(&format!("-N1-3 {constraint}"), expected)]);
    }
}

#[test]
fn a_job_is_kept_in_few_racks_and_leaves_large_ones_whole() {
    let rack = |(rack, names)| {
        format!("[[nodes]]\nnames = '{names}'\nrack = '{rack}'\ncores_per_socket = 1\nmemory_mib = 9\n")
    };
    let fleet = [("a", "n[1,4,7,9]"), ("b", "n[2,5,8]"), ("c", "n[3,6]")].map(rack).concat();
    check(
        &fleet,
        |cluster, id| cluster.layout(id).replace(":1t:0", ""),
        &[
            ("-N2", "n3 n6"),
            ("-N3", "n2 n5 n8"),
            ("-n4", "n1 n4 n7 n9"),
            ("-N6", "n1 n3 n4 n6 n7 n9"),
            ("-N2 -w n5", "n2 n5"),
            ("-w n3; -N2", "n2 n5"),
            ("-N9; -N3", "n2 n5 n8"),
        ],
    );
}

#[test]
fn a_linked_pair_on_another_node_beats_two_leftovers_on_the_fullest() {
    let fleet =
        FLEET.replace("'b'", "'a'") + "links = [{ gpus = '0,1', link = 'NV4' }, { gpus = '2,3', link = 'NV4' }]";
    let leftovers = "-w n1 --gpus-per-socket=1 --sockets-per-node=2";
    check(&fleet, Scenario::layout, &[(&format!("{leftovers}; -G2"), "n2:1t:0:g0-1")]);
    check(FLEET, Scenario::layout, &[(&format!("{leftovers}; -G2"), "n1:1t:5:g1,3")]);
}

#[test]
fn a_refusal_counts_the_nodes_that_each_cause_rules_out_and_says_what_would_fit() {
    let mut cluster = Scenario::new(FLEET);
    for (flags, expected) in [
        (
            "-N1 -n20",
            "1 suitable node can take at most 16 tasks like that; it would fit with --ntasks=16, or without --nodes",
        ),
        ("-N5", "there are only 3 suitable nodes; it would fit with --nodes=3, or without --nodes"),
        ("-G b:4", "3 suitable nodes can give at most 3 GPUs; it would fit with --gpus=3, or without a GPU type"),
        ("-c9 --mem-per-cpu=1G", "it would fit with --cpus-per-task=6, or with --mem-per-cpu=800M"),
        ("--threads-per-core=4", "3 nodes have too few sockets, cores per socket or threads per core"),
        ("--core-spec=8", "3 nodes have at most 0 CPUs; it would fit with --core-spec=7"),
        (
            "-g1 -c9 --gres-flags=enforce-binding",
            "3 nodes have no room for it within the limits on sockets, cores and nearness to GPUs; \
             it would fit with --cpus-per-task=8, or without --gres-flags",
        ),
    ] {
        let refusal = cluster.refusal(flags);
        assert!(refusal.contains(expected), "{flags}: {refusal}");
    }
}
