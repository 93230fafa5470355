//! Reservations, workflows and caps, on a live cluster.

use std::time::{Duration, Instant};

use berth_proto::v1;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, current_user, eventually, fleet};

fn text<'a>(allocation: &'a Value, field: &str) -> &'a str {
    allocation[field].as_str().unwrap()
}

#[test]
fn the_first_of_two_windows_overruns_and_the_second_starts_on_time() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let first = cluster.cli.json("alloc -g1 -t25s");
    let second = cluster.cli_as("user", "ben").json(&format!("alloc -g1 -t1h --at {}", text(&first, "end")));
    let stubborn = cluster.submit("--in 1 -g1", "trap '' TERM; echo $CUDA_VISIBLE_DEVICES >gpu; sleep 600");
    let started = cluster.cli.await_state(2, "running");
    assert_eq!((&started["start_by"], &started["exceptions"]), (&second["start"], &json!([])));
    let overran = cluster.cli.show(stubborn);
    assert_eq!((&overran["state"], &overran["signal"], &overran["parent"]), (&json!("timeout"), &json!(9), &json!(1)));
    assert_eq!(cluster.read("gpu").trim(), second["nodes"][0]["gpus"][0]["uuid"]);
    cluster.cli.ok("audit");
}

#[test]
fn a_short_job_runs_before_a_reservation_and_short_jobs_never_delay_a_large_one() {
    let cluster = Cluster::start(1, &fleet(2, 1));
    let reserved = cluster.cli.json("alloc -g1 -w n1 --at now+30m -t1h");
    let long = cluster.cli.json("submit -g1 -w n1 -t1h --wrap true");
    assert_eq!((&long["state"], &long["start"]), (&json!("booked"), &reserved["end"]));
    assert_eq!(cluster.cli.ok("run -g1 -w n1 -t20m echo fits"), "fits\n");
    let sooner = &cluster.cli.json("when -g1 -w n1 -t1h")["sooner"][0]["flags"];
    assert!(sooner.as_str().unwrap().starts_with("--time 2"), "{sooner}");

    let large = cluster.cli.json("submit --gpus 2 -t1h --wrap true");
    for _ in 0..6 {
        cluster.cli.ok("alloc -g1 -t45m");
    }
    assert_eq!(cluster.cli.show(large["id"].as_u64().unwrap())["start"], large["start"]);
    let why = cluster.cli.ok(&format!("why {}", large["id"]));
    assert!(why.contains(&format!("waits for allocation {}", long["id"])) && why.contains("is promised"), "{why}");
}

#[test]
fn a_time_that_a_clock_change_skips_or_repeats_or_that_has_passed_is_refused() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    for (time, cause) in [("2037-03-08 02:30", "skip"), ("2037-11-01 01:30", "repeats"), ("2020-01-01 09:00", "past")] {
        let mut command = cluster.cli.command(&format!("alloc -g1 --at '{time}'"));
        let output = crate::harness::CommandOutput::new(command.env("TZ", "EST5EDT,M3.2.0,M11.1.0").output().unwrap());
        assert!(output.status != Some(0) && output.stderr.contains(cause), "{time}: {output:?}");
    }
    assert_eq!(cluster.cli.rows("list --all").len(), 0);
}

#[test]
fn a_user_capped_at_two_gpus_never_runs_more_when_the_leader_dies() {
    let mut cluster = Cluster::start(3, &(fleet(2, 4) + "[policy.user_caps]\ngpus = 2\n"));
    let script = "echo 1 >>load; until [ -e go ]; do sleep 0.1; done; sleep 0.2; echo -1 >>load";
    let jobs = Vec::from_iter((0..10).map(|_| cluster.submit("-g1", script)));
    let promises =
        |cluster: &Cluster| Vec::from_iter(cluster.cli.rows("list --all").iter().map(|it| it["start_by"].clone()));
    let promised = promises(&cluster);
    assert!(cluster.cli.ok("why 3").contains("may hold 2 GPUs at once"));
    eventually("two jobs run", || cluster.read("load").lines().count() == 2);
    cluster.write("go", "");
    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    jobs.iter().for_each(|job| _ = cluster.cli.ok(&format!("wait {job}")));
    let load = cluster.read("load");
    let running = load.lines().scan(0, |count, change| {
        *count += change.parse::<i32>().unwrap();
        Some(*count)
    });
    assert_eq!((running.max(), load.lines().count(), promises(&cluster)), (Some(2), 20, promised));
}

#[test]
fn an_array_and_what_depends_on_it_run_across_a_failover() {
    let mut cluster = Cluster::start(3, &fleet(1, 0));
    let script = "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID; until [ -e go ]; do sleep 0.1; done; \
                  [ $SLURM_ARRAY_TASK_ID != 5 ]";
    let array = cluster.submit("-a 1-7:2%2", script);
    let [ok, not_ok] = ["afterok", "afternotok"].map(|kind| cluster.submit(&format!("-d {kind}:{array}"), "true"));
    cluster.cli.ok("cancel 1_7");
    eventually("two tasks run", || cluster.cli.rows("list --state running").len() == 2);
    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    cluster.write("go", "");
    cluster.cli.ok(&format!("wait {not_ok}"));
    let (tasks, never) = (&cluster.cli.show(array)["array"], cluster.cli.show(ok));
    assert_eq!((&tasks["succeeded"], &tasks["failed"]), (&json!("1,3"), &json!("5,7")));
    assert_eq!(never["reason"], "its dependency can never be met: allocation 1 did not succeed");
    assert_eq!((cluster.read("slurm-1_3.out"), cluster.cli.ok("logs 1_5")), ("1 3\n".into(), "1 5\n".into()));
    cluster.cli.ok(&format!("run -d afterok:1_3,afternotok:{ok} true"));
    cluster.cli.ok("requeue 1_3");
    cluster.cli.ok("wait 1_3");
    assert_eq!(cluster.cli.json("show 1_3")["attempt"], 2);
}

#[test]
fn a_held_job_is_updated_and_released_and_then_outlives_its_first_limit_by_an_extension() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    let job = cluster.submit("-g1 -t1h --hold", "echo $BERTH_GPUS >began; until [ -e go ]; do sleep 0.1; done");
    assert!(cluster.cli.ok("why 1").contains("berth release 1"));
    assert_eq!(cluster.cli.json("update 1 -g2 -t20s -J renamed")["name"], "renamed");
    cluster.cli.ok("release 1");
    eventually("it has begun", || cluster.read("began").contains(','));
    assert_eq!(cluster.cli.json("extend 1 +1h")["time_limit_s"], 3620);
    cluster.cli.refuses("update 1 -g1", 1, "it has started");
    let first_end = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(21);
    eventually("its first limit has passed", || jiff::Timestamp::now() > first_end);
    cluster.write("go", "");
    cluster.cli.ok(&format!("wait {job}"));
}

#[test]
fn a_preemptible_job_is_warned_gives_way_and_runs_again() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let script = "trap 'echo warned >>story; exit 1' USR1; echo began >>story; until [ -e go ]; do sleep 0.1; done";
    let filler = cluster.submit("-g1 -t10h --preemptible --signal B:USR1@20", script);
    eventually("it has begun", || cluster.read("story") == "began\n");
    cluster.cli.ok("run -g1 touch go");
    cluster.cli.ok(&format!("wait {filler}"));
    assert_eq!(
        (cluster.read("story").as_str(), &cluster.cli.show(filler)["attempt"]),
        ("began\nwarned\nbegan\n", &json!(2))
    );
}

#[test]
fn maintenance_shows_on_its_node_and_the_booking_that_it_moves_tells_why() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let job = cluster.submit("-g1 --begin now+2h", "true");
    cluster.cli.ok("drain n1 --at now+1h --until now+4h --reason firmware");
    let node = &cluster.cli.rows("nodes")[0];
    assert!(node["state"] == "up" && text(node, "reason").ends_with(": firmware"), "{node}");
    let moved = cluster.cli.show(job);
    assert_eq!([&moved["moves"][0]["cause"], &moved["exceptions"][0]["cause"]], ["operator_order"; 2]);
    assert!(cluster.cli.ok("show 1").contains("operator order"));

    cluster.cli.ok("drain n1 --until now+30m --reason fan");
    cluster.await_node("n1", "drained");
    let waiting = cluster.submit("-t1", "true");
    assert_eq!(cluster.cli.show(waiting)["state"], "booked");
    cluster.cli.ok("resume n1");
    cluster.cli.ok(&format!("wait {waiting}"));
}

#[test]
#[ignore = "a measurement"]
fn acceptance_beside_a_long_queue() {
    const WAITING: usize = 100_000;
    let (cluster, runtime) = (Cluster::start(3, &fleet(4, 8)), Runtime::new().unwrap());
    let _inside = runtime.enter();
    let job = |key: String| {
        let gpus = Some(v1::GpuRequest { total: Some(1), ..Default::default() });
        let request =
            v1::Request { resources: Some(v1::Resources { gpus, ..Default::default() }), ..Default::default() };
        let work =
            v1::Work { arguments: vec!["sleep".into(), "3000".into()], directory: "/".into(), ..Default::default() };
        v1::CreateRequest { key, request: Some(request), work: Some(work), ..Default::default() }
    };
    let stub = |role, name: &str| {
        let leader = cluster.address(cluster.leader()).parse().unwrap();
        v1::allocations_client::AllocationsClient::new(cluster.credentials(role, name).channel(&leader))
    };
    cluster.cli_as("user", "ben");
    let (mut hog, mut ben) = (stub("operator", &current_user()), stub("user", "ben"));
    // These are reservations, since the nodes have no such user to run a job as.
    let mut measure = |phase: &str| {
        let (mut times, mut start) = (Vec::new(), None);
        for number in 0..200 {
            let (key, began) = (format!("{phase}-{number}"), Instant::now());
            let made = runtime
                .block_on(ben.create(v1::CreateRequest { work: None, ..job(key.clone()) }))
                .unwrap()
                .into_inner();
            times.push(began.elapsed());
            start = made.start.map(|start| (start.seconds - made.submitted.unwrap().seconds) / 60);
            let cancel = v1::CancelRequest { key: key + "-cancel", id: made.id, ..Default::default() };
            runtime.block_on(ben.cancel(cancel)).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        times.sort();
        println!("{phase}: accepted in {:.2?} (median of 200), with a start in {} minutes", times[100], start.unwrap());
        times[100].as_secs_f64()
    };
    let idle = measure("idle");
    for batch in 0..WAITING / 500 {
        let requests = (0..500).map(|number| job(format!("{batch}-{number}"))).collect();
        runtime.block_on(hog.batch_create(v1::BatchCreateRequest { requests })).unwrap();
    }
    assert_eq!(cluster.cli.show(WAITING as u64)["state"], "queued");
    println!("With {WAITING} jobs waiting it takes {:.2} times as long", measure("busy") / idle);
}
