//! Slurm's requests on a live cluster: what is booked, and what each task is given.

use std::collections::BTreeSet;

use berth_proto::v1::{self, task_layout};
use serde_json::{Value, json};

use crate::harness::{Cluster, fleet};

/// Two sockets of ten cores with two threads, and two GPUs near each socket. The linked pairs span the sockets.
fn gpu_nodes(names: &str) -> String {
    format!(
        "[[nodes]]\nnames = '{names}'\nsockets = 2\ncores_per_socket = 10\nthreads_per_core = 2\nmemory_mib = 8192\n\
         gpus = [{{ type = 'v100', count = 2, cores = '0-9' }}, {{ type = 'v100', count = 2, cores = '10-19' }}]\n\
         links = [{{ gpus = '0,2', link = 'NV2' }}, {{ gpus = '1,3', link = 'NV2' }}]\n"
    )
}

fn each(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(str::to_owned).collect()
}

#[test]
fn every_gpu_that_is_listed_as_free_can_be_had_by_its_listed_type() {
    let cluster = Cluster::start(1, &fleet(1, 8));
    let listed = cluster.cli.rows("gpus");
    assert!(listed.iter().all(|gpu| gpu["holder"].is_null()));
    let kind = listed[0]["type"].as_str().unwrap();
    let seen = cluster.cli.ok(&format!("run --gres=gpu:{kind}:1 printenv CUDA_VISIBLE_DEVICES"));
    assert!(listed.iter().any(|gpu| gpu["uuid"] == seen.trim()), "{seen}");
    let take_one =
        |_| cluster.cli.json(&format!("alloc --gpus {kind}:1 --wait"))["nodes"][0]["gpus"][0]["uuid"].to_string();
    assert_eq!(BTreeSet::from_iter((0..8).map(take_one)), listed.iter().map(|gpu| gpu["uuid"].to_string()).collect());
    assert!(cluster.cli.rows("gpus").iter().all(|gpu| !gpu["holder"].is_null()));
}

#[test]
fn a_script_that_asks_for_all_of_a_node_and_its_gpus_runs_under_every_unit() {
    for unit in ["cpu", "core", "socket", "node"] {
        let cluster = Cluster::start(1, &format!("[policy]\nunit = '{unit}'\n{}", gpu_nodes("n1")));
        let id =
            cluster.submit("-N 1 -n 40 --ntasks-per-node=40 --gpus=4", "echo $SLURM_GPUS_ON_NODE $SLURM_NTASKS > seen");
        let ended = cluster.cli.json(&format!("wait {id}"));
        assert_eq!((&ended["state"], &ended["nodes"][0]["cpus"]), (&json!("completed"), &json!(40)), "{unit}");
        assert_eq!(cluster.read("seen").trim(), "4 40", "{unit}");
    }
}

#[test]
fn each_task_runs_with_the_rank_cores_and_gpus_that_its_allocation_lists() {
    let cluster = Cluster::start(1, &gpu_nodes("n[1-2]"));
    let report = "sh -c 'echo $BERTH_RANK $BERTH_NODE $BERTH_CORES $CUDA_VISIBLE_DEVICES'";
    for (id, (flags, ranks)) in (1..).zip([
        ("-N2 -n4 -g1 -c4 -m cyclic", json!([[0, 2], [1, 3]])),
        ("-N2 -n6 -m plane=2", json!([[0, 1, 4, 5], [2, 3]])),
        ("-m arbitrary -w n2,n1,n2 -g2", json!([[1], [0, 2]])),
        ("-G2 --ntasks-per-gpu=2", json!([[0, 1, 2, 3]])),
        ("-N1 -n3 -O", json!([[0, 1, 2]])),
    ]) {
        let seen = lines(&cluster.cli.ok(&format!("run {flags} {report}")));
        let allocation = cluster.cli.await_state(id, "completed");
        let mut listed = BTreeSet::new();
        for node in allocation["nodes"].as_array().unwrap() {
            let uuid = |index: &Value| {
                node["gpus"].as_array().unwrap().iter().find(|gpu| gpu["index"] == *index).unwrap()["uuid"].clone()
            };
            for task in node["task_list"].as_array().unwrap() {
                let gpus = Value::from_iter(task["gpus"].as_array().unwrap().iter().map(uuid));
                let line = format!("{} {} {} {gpus}", task["rank"], node["name"], task["cores"]);
                listed.insert(line.replace(['"', '[', ']'], "").trim_end().to_owned());
            }
        }
        assert_eq!(seen, listed, "{flags}");
        let listed_ranks = allocation["nodes"].as_array().unwrap().iter().map(|node| each(&node["task_list"], "rank"));
        assert_eq!(Value::from_iter(listed_ranks), ranks, "{flags}");
    }
    let linked_pair = &cluster.cli.show(1)["nodes"][0]["task_list"];
    assert_eq!((each(linked_pair, "gpus"), each(linked_pair, "cores")), (json!([[0], [2]]), json!([[0, 1], [10, 11]])));
}

#[test]
fn on_a_real_node_the_kernel_holds_each_task_to_its_own_cpu() {
    let mut cluster = Cluster::start(1, "");
    cluster.add_agent("n1", "lock_directory = 'locks'\n").start();
    cluster.await_agents();
    let cores = cluster.cli.json("discover")["cores"].clone();
    let cpus = cores.as_array().unwrap().iter().flat_map(|core| core["cpus"].as_array().unwrap());
    let cpus = BTreeSet::from_iter(cpus.map(|cpu| format!("Cpus_allowed_list:\t{cpu}")));
    let seen = cluster.cli.ok(&format!("run -n{} grep Cpus_allowed_list /proc/self/status", cpus.len()));
    assert_eq!(lines(&seen), cpus);

    let jobspec = json!({
        "version": 1,
        "resources": [{"type": "slot", "label": "task", "count": 1, "with": [{"type": "core", "count": 1}]}],
        "tasks": [{"command": ["grep", "Cpus_allowed_list", "/proc/self/status"], "slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": {"duration": 60}},
    });
    cluster.write("job.json", &jobspec.to_string());
    let core = cluster.cli.json("submit --wait -o seen job.json")["nodes"][0]["cores"][0].as_u64().unwrap();
    let seen = berth_formats::idset::parse(cluster.read("seen").rsplit('\t').next().unwrap().trim()).unwrap();
    assert_eq!(json!(Vec::from_iter(seen.iter())), cores[core as usize]["cpus"]);
}

#[test]
fn a_layout_given_over_grpc_is_booked_for_later_and_survives_a_restart() {
    let mut cluster = Cluster::start(1, &gpu_nodes("n[1-2]"));
    cluster.cli.ok("alloc -w n2 --exclusive --wait");
    let nodes = ["n2", "n1", "n2"].map(str::to_owned).into();
    let layout = v1::TaskLayout {
        distribution: Some(task_layout::Distribution::Arbitrary(task_layout::NodeList { nodes, ranges: Vec::new() })),
        threads_per_core: Some(1),
        core_spec: Some(2),
        ..Default::default()
    };
    let resources = v1::Resources { layout: Some(layout), ..Default::default() };
    let request = Some(v1::Request { resources: Some(resources), ..Default::default() });
    let create = &v1::CreateRequest { key: "layout".into(), request, ..Default::default() };
    let call =
        async { cluster.client().allocations(|mut stub| async move { stub.create(create.clone()).await }).await };
    tokio::runtime::Runtime::new().unwrap().block_on(call).unwrap();

    let booked = cluster.cli.show(2);
    assert_eq!((&booked["state"], each(&booked["nodes"], "tasks")), (&json!("booked"), json!([1, 2])));
    assert_eq!((&booked["nodes"][1]["cpus"], &booked["nodes"][1]["specialized_cores"]), (&json!(18), &json!([9, 19])));
    cluster.controllers[0].restart();
    let restored = cluster.cli.json("show 2 --timeout 60");
    assert_eq!((&restored["nodes"], &restored["request"]), (&booked["nodes"], &booked["request"]));
}
