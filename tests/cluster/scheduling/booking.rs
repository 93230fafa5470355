//! Booking windows of time, on a live cluster and offline with `berth plan`.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cli, Cluster, fleet};

#[test]
fn with_the_only_gpu_held_the_next_request_names_it_and_a_third_cannot_take_its_window() {
    let cluster = Cluster::start(3, &fleet(1, 1));
    let gpu = cluster.cli.rows("gpus")[0]["uuid"].clone();
    let holder = cluster.cli.json("alloc -g1 -t1h --wait");
    let second = cluster.cli.json("alloc -g1 -t1h");
    assert_eq!((&second["state"], &second["nodes"][0]["gpus"][0]["uuid"]), (&json!("booked"), &gpu));
    assert_eq!((&second["start"], &second["blocked_by"]), (&holder["end"], &json!([1])));

    let text = |field: &str| second[field].as_str().unwrap();
    let third = format!("alloc -g1 -t30m --at {}", text("start"));
    cluster.cli.refuses(&third, 1, &format!("the earliest window that would work is {} to", text("end")));
    assert_eq!(cluster.cli.rows("list --all").len(), 2);
    assert_eq!(cluster.cli.json("when -g1")["start"], second["end"]);
    assert_eq!(cluster.cli.json(&format!("alloc -g1 -t30m --at {}", text("end")))["start"], second["end"]);

    let listed = &cluster.cli.rows("gpus")[0];
    assert_eq!((&listed["holder"], &listed["next"]["id"]), (&json!(1), &json!(2)));
    assert_eq!(cluster.cli.json("audit")["allocations"], 3);
}

#[test]
fn a_booking_starts_when_its_time_comes_and_a_reservation_ends_by_itself() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let reservation = cluster.cli.json("alloc -g1 -t3s --at now+2s");
    let job = cluster.cli.json("submit -g1 --begin now+1s --wrap true");
    assert!(job["start"].as_str().unwrap()[..19] >= reservation["end"].as_str().unwrap()[..19], "{job} {reservation}");
    cluster.cli.ok("wait 2");
    assert_eq!(cluster.cli.show(1)["state"], "completed");
    cluster.cli.ok("audit");
}

#[test]
fn list_filters_by_user_state_node_gpu_and_time() {
    let cluster = Cluster::start(1, &fleet(2, 2));
    cluster.cli.ok("alloc -w n1 -g1 --wait");
    cluster.cli_as("user", "ana").ok("alloc -w n2 --gpus 2 --at now+2h");
    cluster.cli.ok("run -w n2 true");
    let uuid = cluster.cli.show(1)["nodes"][0]["gpus"][0]["uuid"].clone();
    for (flags, expected) in [
        ("", &[1, 2][..]),
        ("--all", &[1, 2, 3]),
        ("--user ana", &[2]),
        ("--state completed,booked", &[2, 3]),
        ("--all --node n2", &[2, 3]),
        ("--gpu n2:1", &[2]),
        (&format!("--gpu {uuid}"), &[1]),
        ("--from now+90m", &[2]),
        ("--to now+90m", &[1]),
    ] {
        let ids: Vec<_> =
            cluster.cli.rows(&format!("list {flags}")).iter().map(|row| row["id"].as_u64().unwrap()).collect();
        assert_eq!(ids, expected, "list {flags}");
    }
}

#[test]
fn plan_places_a_request_beside_held_allocations_with_no_cluster() {
    let folder = TempDir::new().unwrap();
    let cli = Cli::in_folder(folder.path());
    std::fs::write(folder.path().join("fleet.toml"), fleet(1, 2)).unwrap();
    let plan = |held: Value, flags: &str| {
        std::fs::write(folder.path().join("held.json"), held.to_string()).unwrap();
        cli.json(&format!("plan --fleet fleet.toml --held held.json --now 2027-01-04T09:00:00Z {flags}"))
    };
    let first = plan(json!([]), "--gpus 2 -t 1h");
    assert_eq!(
        (&first["state"], &first["end"], first.get("id")),
        (&json!("running"), &json!("2027-01-04T10:00:00Z"), None)
    );
    let second = plan(first, "-g1");
    assert_eq!((&second["state"], &second["start"]), (&json!("booked"), &json!("2027-01-04T10:00:30Z")));

    let for_ever = || json!([{"nodes": [{"name": "n1", "gpus": [{"index": 0}]}]}]);
    assert_eq!(plan(for_ever(), "-g1")["nodes"][0]["gpus"][0]["index"], 1);
    let blocked = plan(for_ever(), "--gpus 2");
    assert_eq!((&blocked["state"], &blocked["nodes"], &blocked["start"]), (&json!("queued"), &json!([]), &Value::Null));
}
