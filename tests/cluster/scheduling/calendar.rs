//! `berth calendar` and `berth usage`: who holds each GPU when, and how much each user has used.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Cluster, fleet};

#[test]
fn the_calendar_shows_who_holds_each_gpu_and_when() {
    let cluster = Cluster::start(1, &fleet(2, 2));
    let cli = &cluster.cli;
    let now = cli.id("alloc -w n1 --gpus 2 -t 3h");
    let date = (Timestamp::now() + SignedDuration::from_hours(72)).strftime("%F").to_string();
    let early = cli.id(&format!("alloc -w n2 --gpus 2 --at '{date} 09:00' -t 2h"));
    let late = cli.id(&format!("alloc -w n2 --gpus 2 --at '{date} 11:00' -t 1h"));

    let day = &format!("calendar --from '{date} 08:00' --to 14:00");
    let text = cli.ok(day);
    let booked = format!("n2:0-1  ......|{early}----------|{late}----{}", ".".repeat(12));
    let lines = Vec::from_iter(text.lines());
    assert!(lines[0].ends_with("10m a column") && lines[1].starts_with("        08:00       10:00"), "{text}");
    assert_eq!(lines[2..4], [format!("n1:0-1  {}", ".".repeat(36)), booked], "{text}");

    let ids = |line: &str| {
        let ids =
            |gpu: &Value| Value::from_iter(gpu["allocations"].as_array().unwrap().iter().map(|it| it["id"].clone()));
        Value::from_iter(cli.json(line)["gpus"].as_array().unwrap().iter().map(ids))
    };
    assert_eq!(ids("calendar"), json!([[now], [now], [], []]));
    assert_eq!(ids(&format!("{day} --node n2")), json!([[early, late], [early, late]]));
    cli.refuses("calendar --node n9", 1, "there is no node n9");
    cli.refuses("calendar --to 2020-01-01", 2, "--to must be after --from");
}

#[test]
fn usage_adds_up_the_gpu_hours_that_each_user_and_account_held() {
    let cluster = Cluster::start(1, &fleet(1, 4));
    let (cli, bo) = (&cluster.cli, cluster.cli_as("user", "@bo"));
    let (id, future) = (bo.id("alloc --gpus 2 -A lab"), cli.id("alloc --gpus 1 --at now+1h"));
    bo.await_state(id, "running");
    bo.ok(&format!("release {id}"));
    let ended = bo.await_state(id, "completed");
    let [start, end] = ["start", "end"].map(|it| ended[it].as_str().unwrap().parse::<Timestamp>().unwrap());
    let gpu_hours = 2.0 * (end.as_millisecond() - start.as_millisecond()) as f64 / 3_600_000.0;

    let rows = cli.json("usage --last 1d")["rows"].clone();
    assert_eq!((rows[0]["user"].as_str(), rows[0]["account"].as_str()), (Some("@bo"), Some("lab")));
    assert!(gpu_hours > 0.0 && (rows[0]["gpu_hours"].as_f64().unwrap() - gpu_hours).abs() < 1e-12, "{rows}");
    assert!(rows[1].is_null(), "allocation {future} has used nothing yet: {rows}");
    assert!(cli.ok("usage --csv").starts_with("user,account,allocations,gpu_hours,core_hours\n'@bo,lab,1,0.0"));
    assert_eq!(cli.json("usage -A other")["rows"], json!([]));
    assert!(cli.run("usage --from 2020-01-01").stderr.contains("no longer kept"));
    cli.refuses("usage --from now+1h", 2, "--from must be in the past");
}
