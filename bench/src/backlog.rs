//! A million waiting jobs, each with its own key, name and script.

use std::cell::Cell;
use std::time::Duration;

use berth_harness::{Cluster, eventually};
use berth_proto::v1;

use crate::figures::{Samples, Target, report, report_against};
use crate::fleet::StandInFleet;
use crate::load::{block_on, rate, timed};
use crate::process;
use crate::requests::{self, Stub, create_all};

const JOBS: usize = 1_000_000;
const BATCH: usize = 1000;
const USERS: usize = 20;
const MEMORY: Target = Target::AtMost(500.0);

fn job(number: usize) -> v1::CreateRequest {
    let request = requests::gpus(1 << fastrand::u32(0..4), Duration::from_hours(fastrand::u64(1..=12)));
    let job = requests::running(&format!("python train.py --seed {number}"), "/home/lab/sweeps", request);
    v1::CreateRequest { name: format!("sweep-{number}"), ..job }
}

fn submit(stubs: &mut [Stub], jobs: std::ops::Range<usize>) -> f64 {
    let next = Cell::new(jobs.start);
    let batch = async |stub: &mut Stub| {
        let first = next.replace(next.get() + BATCH);
        create_all(stub, (first..first + BATCH).map(job).collect()).await;
    };
    rate(stubs, jobs.len() / BATCH, batch) * BATCH as f64
}

fn await_reads(cluster: &Cluster, controller: usize) {
    let through = cluster.cli_through(controller);
    eventually("it answers", || through.run(&format!("show {JOBS}")).status == Some(0));
}

pub fn measure() {
    // A log this short makes a controller that has been away need a snapshot.
    let mut cluster = Cluster::start_tuned(3, "", "snapshot_entries = 10");
    let (_fleet, leader) = (StandInFleet::join(&cluster, 16), cluster.leader());
    let (term, follower) = (cluster.term(), (leader + 1) % 3);
    let as_user = |number| {
        let name = format!("user{number}");
        cluster.cli_as("user", &name);
        requests::connect(&cluster, leader, &cluster.credentials("user", &name))
    };
    let mut stubs: Vec<_> = (0..USERS).map(as_user).collect();
    report("Submitted by batch create", submit(&mut stubs, 0..JOBS - 50_000), "a second");
    cluster.controllers[follower].kill();
    submit(&mut stubs, JOBS - 50_000..JOBS);
    report_against(
        "The leader at its largest",
        process::peak_resident_mib(&cluster.controllers[leader]),
        "MiB",
        MEMORY,
    );
    report_against("A follower", process::peak_resident_mib(&cluster.controllers[(leader + 2) % 3]), "MiB", MEMORY);

    let mut page = |_| {
        let request = v1::ListRequest { page_token: fastrand::usize(1..JOBS - 500).to_string(), ..Default::default() };
        timed(|| assert_eq!(block_on(stubs[0].list(request)).unwrap().get_ref().allocations.len(), 500))
    };
    let page = Samples::from_iter((0..101).map(&mut page)).report("A page of 500 from List", "ms");
    report_against("  median", page, "ms", Target::AtMost(20.0));

    std::thread::sleep(Duration::from_secs(5));
    let catch_up = timed(|| {
        cluster.controllers[follower].start();
        await_reads(&cluster, follower);
    });
    assert!(cluster.controllers[follower].log().contains("installing the leader's snapshot"));
    report("A follower starts, and takes a snapshot", catch_up.as_secs_f64(), "s");
    report_against("  at its largest", process::peak_resident_mib(&cluster.controllers[follower]), "MiB", MEMORY);
    report_against("  elections so far", (cluster.term() - term) as f64, "", Target::AtMost(0.0));

    let mut restart = |_| {
        cluster.controllers[follower].kill();
        let time = timed(|| {
            cluster.controllers[follower].start();
            await_reads(&cluster, follower);
        });
        time.as_secs_f64()
    };
    let restart = Samples::from_iter((0..3).map(&mut restart)).report("From a restart to a current read", "s");
    report_against("  median", restart, "s", Target::AtMost(10.0));
    let failover = timed(|| {
        cluster.controllers[leader].kill();
        cluster.cli.ok("submit --timeout 60 --wrap true");
    });
    report("From a killed leader to the next write", failover.as_secs_f64(), "s");
}
