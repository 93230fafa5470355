//! Jobspecs, pools and Flux's documents, live and offline.

use std::fs;

use berth_proto::v1;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cli, Cluster, Daemon, eventually, fleet};

const POOLS: &str = "[[pools]]\ntype = 'ssd'\nrack = 'r0'\nsize = 894\n";
const SSD: &str = "/cluster0/r0/ssd0";

const SHARED_SLOT: &str = "\
version: 999
resources:
  - {type: slot, label: outer, count: 1, exclusive: false, with: [
      {type: ssd, count: 1, exclusive: true},
      {type: node, count: 1, with: [{type: slot, label: task, count: 1, with: [{type: core, count: 1}]}]}]}
tasks: [{command: [sleep, '600'], slot: task, count: {per_slot: 1}}]
attributes: {system: {duration: 3600}}
";

fn racked(nodes: u32) -> String {
    format!("{}rack = 'r0'\n", fleet(nodes, 2))
}

fn paths(listing: &Value) -> Vec<&str> {
    listing["vertices"].as_array().unwrap().iter().map(|vertex| vertex["path"].as_str().unwrap()).collect()
}

fn counts(cli: &Cli, flags: &str) -> Vec<String> {
    let row = |row: &Value| format!("{} {} {}", row["nnodes"], row["ncores"], row["ngpus"]);
    cli.rows(&format!("resources {flags}")).iter().map(row).collect()
}

#[test]
fn a_maintenance_window_is_one_more_hold_to_a_survey_and_a_plan() {
    let cluster = Cluster::start(1, &racked(1));
    cluster.cli.ok("drain n1 --until now+1hour --why firmware");
    assert!(cluster.cli.ok("actions").contains("firmware"));
    assert_eq!(counts(&cluster.cli, "-s free"), ["0 0 0"]);
    assert!(paths(&cluster.cli.json("find sched-now=allocated")).contains(&"/cluster0/r0/n1"));
    cluster.write("held.json", &cluster.cli.ok("list --json"));
    cluster.write("planned.toml", &racked(1));
    let planned = cluster.cli.json("plan --fleet planned.toml --held held.json -g1");
    assert_eq!(planned["start"], cluster.cli.json("show 1")["end"]);
}

#[test]
fn a_shared_slot_leaves_its_node_free_and_its_drive_stays_held_across_a_restart() {
    let mut cluster = Cluster::start(1, &racked(1));
    cluster.write("pools.toml", POOLS);
    cluster.write("job.yaml", SHARED_SLOT);
    cluster.cli.refuses("submit job.yaml", 1, "ssd");
    cluster.cli_as("user", "ana").refuses("graph set pools.toml", 1, "operator");
    cluster.cli.ok("graph set pools.toml");
    let job = cluster.cli.id("submit job.yaml");
    let shown = cluster.cli.await_state(job, "running");
    assert_eq!(shown["pools"], json!([{"path": SSD, "type": "ssd", "amount": 894, "exclusive": true}]));
    assert!(cluster.cli.ok(&format!("show {job}")).contains(SSD));

    let allocated = cluster.cli.json("find sched-now=allocated");
    let node = "/cluster0/r0/n1";
    assert_eq!(
        paths(&allocated),
        ["/cluster0", "/cluster0/r0", SSD, node, &format!("{node}/core0"), &format!("{node}/memory0")]
    );
    assert_eq!(counts(&cluster.cli, ""), ["1 7 2", "1 1 0", "0 0 0"]);
    assert_eq!(cluster.cli.ok("run -c7 --gpus 2 echo beside"), "beside\n");

    cluster.controllers[0].restart();
    cluster.await_agents();
    assert_eq!(paths(&cluster.cli.json("graph show")), ["/cluster0", "/cluster0/r0", SSD]);
    assert_eq!(cluster.cli.json("when job.yaml")["blocked_by"], json!([job]));
    let next = cluster.cli.json("alloc job.yaml");
    assert_eq!((&next["state"], &next["pools"]), (&json!("booked"), &shown["pools"]));
    cluster.write("none.toml", "");
    cluster.cli.refuses("graph set none.toml", 1, SSD);
    cluster.cli.ok(&format!("cancel {job}"));
    cluster.cli.ok("audit");
}

#[test]
fn a_jobspecs_tasks_run_with_their_ranks_gpus_and_variables() {
    let cluster = Cluster::start(1, &fleet(3, 2));
    let report = "echo $FLUX_TASK_RANK/$FLUX_JOB_SIZE $FLUX_TASK_LOCAL_ID $BERTH_NODE/$FLUX_JOB_NNODES $FLUX_JOB_ID \
                  $ROLE ${HIDDEN-unset} $CUDA_VISIBLE_DEVICES";
    let slot = |label, with| json!({"type": "slot", "label": label, "count": 1, "with": with});
    let [core, gpu] = ["core", "gpu"].map(|kind| json!({"type": kind, "count": 1}));
    let task = |slot| json!({"command": ["sh", "-c", report], "slot": slot, "count": {"per_slot": 1}});
    let mut jobspec = json!({
        "version": 999,
        "resources": [{"type": "node", "count": 2, "with": [slot("train", json!([core, gpu])), slot("load", json!([core]))]}],
        "tasks": [task("train"), task("load")],
        "attributes": {"system": {"duration": 60, "job": {"name": "fit"}, "environment": {"ROLE": "train", "HIDDEN": "set"}}},
    });
    jobspec["tasks"][1]["attributes"] = json!({"environment": {"ROLE": "load", "HIDDEN": null}});
    cluster.write("job.json", &jobspec.to_string());
    let job = cluster.cli.json("submit --wait --requires -host:n1 job.json");
    assert_eq!((&job["name"], &job["time_limit_s"]), (&json!("fit"), &json!(60)));

    let output = cluster.read("slurm-1.out");
    let mut lines = Vec::from_iter(output.lines());
    lines.sort();
    let gpu = |node: usize| job["nodes"][node]["gpus"][0]["uuid"].as_str().unwrap();
    let trains = [format!("0/4 0 n2/2 1 train set {}", gpu(0)), format!("2/4 0 n3/2 1 train set {}", gpu(1))];
    assert_eq!(lines, [&trains[0], "1/4 1 n2/2 1 load unset", &trains[1], "3/4 1 n3/2 1 load unset"]);
    assert_eq!(
        cluster.cli.json("show 1 --format r")["execution"]["R_lite"],
        json!([{"rank": "1-2", "children": {"core": "0-1", "gpu": "0"}}])
    );

    cluster.cli.refuses("submit -N2 job.json", 2, "gives its own counts");
    cluster.write("bad.yaml", &SHARED_SLOT.replace("count: 1}]}]}]}", "count: 0}]}]}]}"));
    cluster.cli.refuses("submit bad.yaml", 2, "bad.yaml: resources[0].with[1].with[0].with[0].count: must be");
}

#[test]
fn jobspecs_inside_a_reservation_take_turns_on_its_drive_and_claim_nothing_outside_it() {
    let mut cluster = Cluster::start(1, &racked(2));
    cluster.write("pools.toml", POOLS);
    cluster.cli.ok("graph set pools.toml");
    cluster.write("outer.yaml", &SHARED_SLOT.replace("core, count: 1", "core, count: 4"));
    cluster.write("job.yaml", SHARED_SLOT);
    let outer = cluster.cli.id("alloc -t 3h outer.yaml");
    let [first, second] = [(); 2].map(|()| cluster.cli.id(&format!("submit --in {outer} job.yaml")));
    assert_eq!(cluster.cli.await_state(first, "running")["pools"][0]["path"], SSD);
    assert_eq!(cluster.cli.await_state(second, "booked")["blocked_by"], json!([first]));
    cluster.cli.ok("audit");
    cluster.cli.ok(&format!("cancel {second} {first}"));

    let rack = "resources: [{type: slot, label: task, count: 1, with: [{type: rack, count: 1}]}]";
    let tasks = &SHARED_SLOT[SHARED_SLOT.find("tasks:").unwrap()..];
    cluster.write("rack.yaml", &format!("version: 999\n{rack}\n{tasks}"));
    let whole = cluster.cli.id(&format!("submit --in {outer} rack.yaml"));
    assert_eq!(cluster.cli.await_state(whole, "running")["nodes"][0]["cores"], json!([0, 1, 2, 3]));
    cluster.controllers[0].restart();
    cluster.await_agents();
    assert_eq!(cluster.cli.json("when -N2 -c4")["state"], "running");
    assert_eq!(counts(&cluster.cli, "-s allocated"), ["1 4 0"]);
    cluster.cli.ok("audit");
    cluster.cli.ok(&format!("cancel {outer}"));
}

#[test]
fn a_jobspec_runs_as_an_array_and_after_another_job() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let jobspec = json!({
        "version": 1,
        "resources": [{"type": "slot", "label": "task", "count": 1, "with": [{"type": "core", "count": 1}]}],
        "tasks": [{"command": ["sh", "-c", "echo ${SLURM_ARRAY_TASK_ID-last} >> ran"], "slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": {"duration": 60}},
    });
    cluster.write("job.yaml", &jobspec.to_string());
    let array = cluster.cli.id("submit --array 0-1%1 job.yaml");
    cluster.cli.ok(&format!("submit --wait --dependency afterok:{array} job.yaml"));
    assert_eq!(cluster.read("ran"), "0\n1\nlast\n");
}

#[test]
fn a_tree_given_over_grpc_is_booked_behind_a_flat_request() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    let flat = cluster.cli.id("alloc --gpus 1 -c1");
    let branch = |kind: &str, count, with| {
        let count = Some(v1::Count { values: Some(v1::count::Values::Exactly(count)) });
        v1::Branch { r#type: kind.into(), count, with, ..Default::default() }
    };
    let branches = vec![branch("slot", 2, vec![branch("core", 1, vec![]), branch("gpu", 1, vec![])])];
    let nested = Some(v1::NestedRequest { branches, ..Default::default() });
    let request =
        Some(v1::Request { resources: Some(v1::Resources { nested, ..Default::default() }), ..Default::default() });
    let create = &v1::CreateRequest { key: "tree".into(), request, ..Default::default() };
    let call =
        async { cluster.client().allocations(|mut stub| async move { stub.create(create.clone()).await }).await };
    tokio::runtime::Runtime::new().unwrap().block_on(call).unwrap();

    let booked = cluster.cli.show(flat + 1);
    assert_eq!((&booked["state"], &booked["blocked_by"]), (&json!("booked"), &json!([flat])));
    assert_eq!(booked["nodes"][0]["tasks"], 2);
}

#[test]
fn what_plan_prints_is_read_back_as_held_and_as_a_fleet() {
    let folder = TempDir::new().unwrap();
    let (cli, write) =
        (Cli::in_folder(folder.path()), |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap());
    write("fleet.toml", &(racked(2) + POOLS));
    write("job.yaml", SHARED_SLOT);
    write("graph.json", &cli.ok("find --fleet fleet.toml --format jgf"));
    let plan = |request: &str| format!("plan --fleet graph.json --now 2027-01-04T00:00:00Z {request}");
    let first = cli.json(&plan("--match low job.yaml"));
    assert_eq!(paths(&first), ["/cluster0", "/cluster0/r0", SSD, "/cluster0/r0/n1", "/cluster0/r0/n1/core0"]);

    let only = |key: &str| json!([{"nodes": [], "start": first["start"], "end": first["end"], key: first[key]}]);
    for held in [json!([first]), only("pools"), only("vertices")] {
        write("held.json", &held.to_string());
        assert_eq!(cli.json(&plan("--held held.json job.yaml"))["start"], "2027-01-04T01:00:00Z", "{held}");
    }
    let flat = cli.json(&plan("--held held.json -w n1 -c7 --gpus 1"));
    assert_eq!((flat["state"].as_str(), paths(&flat).len()), (Some("running"), 3 + 7 + 1));
    write("held.json", &json!([{"nodes": flat["nodes"]}, {"nodes": first["nodes"]}]).to_string());
    assert_eq!(cli.json(&plan("--held held.json --match low job.yaml"))["nodes"][0]["name"], "n2");
    assert_eq!(counts(&cli, "--fleet graph.json --held held.json -s free,all"), ["2 8 3", "2 16 4"]);

    for format in ["r", "jgf"] {
        write("mine.json", &cli.ok(&plan(&format!("--format {format} job.yaml"))));
        assert_eq!(counts(&cli, "--fleet mine.json -s all"), ["1 1 0"]);
        assert_eq!(cli.json("plan --fleet mine.json job.yaml")["pools"], first["pools"]);
    }
}

#[test]
fn a_dev_cluster_runs_on_a_graph_and_drains_what_it_marks_down() {
    let folder = TempDir::new().unwrap();
    let (cli, write) =
        (Cli::in_folder(folder.path()), |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap());
    write("fleet.toml", &(racked(2) + POOLS));
    let mut graph = cli.json("find --fleet fleet.toml --format jgf");
    let vertices = graph["graph"]["nodes"].as_array_mut().unwrap();
    vertices.iter_mut().find(|vertex| vertex["metadata"]["name"] == "n2").unwrap()["metadata"]["status"] = 1.into();
    write("graph.json", &graph.to_string());
    write("job.yaml", &SHARED_SLOT.replace("sleep, '600'", "'true'"));

    let mut dev =
        Daemon::new("dev", folder.path().join("dev"), cli.command("dev --data dev --replicas 1 --fleet graph.json"));
    dev.start();
    eventually("the cluster is ready", || dev.data.join("client.toml").exists());
    assert_eq!(counts(&cli, ""), ["1 8 2", "0 0 0", "1 8 2"]);
    let job = cli.json("submit --wait job.yaml");
    assert_eq!((&job["nodes"][0]["name"], &job["pools"][0]["path"]), (&json!("n1"), &json!(SSD)));
    assert!(dev.terminate().success());
}
