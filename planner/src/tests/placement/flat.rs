//! Where a request lands on an idle or partly used fleet.

use crate::tests::scenario::*;

const MIXED: &str = "
[[nodes]]
names = 'a[1-2]'
sockets = 2
cores_per_socket = 4
memory_mib = 8000
partitions = ['gpu']
gpus = [{ type = 'a100', count = 2, cores = '0-3' }, { type = 'a100', count = 2, cores = '4-7' }]
[[nodes]]
names = 'c1'
sockets = 2
cores_per_socket = 4
threads_per_core = 2
memory_mib = 7000
reserved_cores = '0'
partitions = ['cpu']
features = ['ib']
[[nodes]]
names = 'h1'
cores_per_socket = 8
memory_mib = 16000
partitions = ['gpu']
gpus = [{ type = 'h100', count = 2 }]
";

#[track_caller]
fn check(policy: &str, cases: &[(&str, &str)]) {
    for (flags, expected) in cases {
        let mut cluster = Scenario::new(&format!("[policy]\n{policy}\n{MIXED}"));
        let id = cluster.job(flags);
        assert_eq!((cluster.state(id).as_str(), cluster.layout(id).as_str()), ("running", *expected), "{flags}");
    }
}

#[test]
fn nodes_and_tasks_have_slurms_meanings() {
    check(
        "",
        &[
            ("", "c1:1t:1"),
            ("-n3 -c2", "c1:3t:1-3"),
            ("-N2 -p gpu", "a1:1t:0 h1:1t:0"),
            ("-N2 -n5 -w a[1-2]", "a1:3t:0-1,4 a2:2t:0,4"),
            ("-N2 -w a2", "a2:1t:0 c1:1t:1"),
            ("-N1 -w a[1-2]", "a1:1t:0"),
            ("-N2-3 --ntasks-per-node=2 -x c1", "a1:2t:0-1 a2:2t:0-1 h1:2t:0-1"),
            ("-n6 --ntasks-per-node=4 -x c1,h1", "a1:3t:0-2 a2:3t:0-2"),
            ("-n16 -x c1,h1", "a1:8t:0-7 a2:8t:0-7"),
            ("-C ib --exclusive", "c1:1t:1-7"),
            ("-w a2 --exclusive", "a2:1t:0-7:g0-3"),
            ("--mem=9000", "h1:1t:0"),
        ],
    );
}

#[test]
fn gpus_come_by_type_with_their_share_of_the_nearest_cores() {
    check(
        "",
        &[
            ("-g1", "a1:1t:0-1:g0"),
            ("--gpus=H100:1", "h1:1t:0-3:g0"),
            ("--gres=gpu:a100:3", "a1:1t:0-5:g0-2"),
            ("-N2 --gres=gpu:2 -c1 -x h1", "a1:1t:0:g0-1 a2:1t:0:g0-1"),
            ("--gpus=6", "a1:1t:0-7:g0-3 a2:1t:0-3:g0-1"),
            ("-N2 --gpus=6", "a1:1t:0-5:g0-2 a2:1t:0-5:g0-2"),
            ("--gpus=10", "a1:1t:0-7:g0-3 a2:1t:0-7:g0-3 h1:1t:0-7:g0-1"),
            ("-n3 -g2 -c1", "a1:2t:0,4:g0-3 h1:1t:0:g0-1"),
            ("--gpus=a100:2 --cpus-per-gpu=3", "a1:1t:0-5:g0-1"),
            ("--gpus=1 --mem-per-cpu=9000", "h1:1t:0:g0"),
        ],
    );
    check("gpu_share = false", &[("--gpus=h100:1", "h1:1t:0:g0")]);
}

#[test]
fn the_policy_sets_the_unit_and_the_order_of_cores() {
    check(
        "core_order = 'block'",
        &[("-w a1 -n3", "a1:3t:0-2"), ("-w c1 -n6", "c1:6t:1-3"), ("-w c1 -n7", "c1:7t:4-7")],
    );
    check("unit = 'socket'", &[("-w a1", "a1:1t:0-3"), ("-w a1 -n5", "a1:5t:0-7")]);
    check(
        "unit = 'node'",
        &[("-N1 -n8 --ntasks-per-node=8 --gpus=4", "a1:8t:0-7:g0-3"), ("--gpus=h100:1", "h1:1t:0-7:g0")],
    );
}

#[test]
fn cpus_and_memory_follow_from_the_cores_held() {
    for (policy, flags, cpus, memory_mib) in [
        ("", "-w c1 -n3", 4, 2000),
        ("unit = 'cpu'", "-w c1 -n3", 3, 2000),
        ("", "-w c1 -n3 --mem-per-cpu=100", 4, 400),
        ("", "-w a1 --gpus=2 --mem-per-gpu=1G", 4, 2048),
        ("", "-w a1 --mem=0", 1, 8000),
        ("default_memory = 'node'", "-w a1", 1, 8000),
    ] {
        let mut cluster = Scenario::new(&format!("[policy]\n{policy}\n{MIXED}"));
        let id = cluster.job(flags);
        let share = &cluster.get(id).placement().unwrap().shares[0];
        assert_eq!((share.cpus, share.memory_mib), (cpus, memory_mib), "{policy} {flags}");
    }
}

#[test]
fn small_jobs_fill_one_node_and_leave_the_others_whole() {
    let mut cluster = Scenario::new(&fleet("n[1-3]", 4));
    let nodes: Vec<_> = (0..5)
        .map(|_| cluster.job("-g1"))
        .collect::<Vec<_>>()
        .into_iter()
        .map(|id| cluster.layout(id)[..2].to_owned())
        .collect();
    assert_eq!(nodes, ["n1", "n1", "n1", "n1", "n2"]);
    let whole = cluster.job("--gpus=4");
    assert_eq!(cluster.layout(whole), "n3:1t:0-7:g0-3");
}

#[test]
fn gpus_stay_on_one_node_unless_the_request_says_how_to_spread() {
    let mut cluster = Scenario::new(&fleet("n[1-2]", 4));
    cluster.job("-N2 --gres=gpu:2");
    let spread = cluster.job("--gpus=4 -c1 -t5");
    assert_eq!(
        (cluster.state(spread).as_str(), cluster.layout(spread).as_str()),
        ("running", "n1:1t:2:g2-3 n2:1t:2:g2-3")
    );
    cluster.cancel(spread);
    let together = cluster.job("--gpus=4");
    assert_eq!((cluster.state(together).as_str(), cluster.layout(together).as_str()), ("booked", "n1:1t:0-7:g0-3"));
}

#[test]
fn what_can_never_fit_is_refused_with_what_is_in_the_way() {
    let mut cluster = Scenario::new(MIXED);
    for (flags, expected) in [
        ("-p debug", "there is no partition debug; the partitions here are: cpu, gpu"),
        ("--gpus=v100:1", "no node has a GPU of type v100; the GPU types here are: a100, h100"),
        ("-C nvme", "no node has the feature nvme; the features here are: ib"),
        ("-w z9", "there is no node z9"),
        ("-w c1 -g1", "node c1 was asked for, but cannot take part: 1 node has no GPU"),
        ("--gres=gpu:5", "1 task, 5 GPUs per node: 4 nodes have at most 4 GPUs"),
        ("-c15", "1 task of 15 CPUs: 4 nodes have at most 14 CPUs"),
        ("--mem=1T -p gpu", "1 node has the wrong partition; 3 nodes have at most 16000 MiB of memory"),
        ("-N5", "on 5 nodes: there are only 4 suitable nodes"),
        ("--gpus=11", "3 suitable nodes can give at most 10 GPUs; 1 node has no GPU"),
        ("-n1 --gpus=5", "1 suitable node can give at most 4 GPUs"),
        ("-n39", "4 suitable nodes can take at most 38 tasks"),
    ] {
        let refusal = cluster.refusal(flags);
        assert!(refusal.contains(expected), "{flags}: {refusal}");
    }
    assert_eq!(cluster.job("").0, 1, "a refusal uses up no id");
}
