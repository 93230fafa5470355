//! From the loss of a leader to the next acknowledged write.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_harness::{Cluster, eventually};
use berth_proto::v1;
use futures::future::join;

use crate::figures::{Samples, Target, judge};
use crate::fleet;
use crate::load::{block_on, timed};
use crate::peers::etcd::Etcd;
use crate::requests::{BOOK_EVERYTHING, booking, check_booked};

const TIMES: usize = 15;

/// So that the leader goes at any point between two heartbeats.
fn pause() {
    sleep(Duration::from_millis(fastrand::u64(300..500)));
}

fn etcd_killed(etcd: &mut Etcd) -> Duration {
    let leader = etcd.leader();
    let mut client = etcd.connect((leader + 1) % 3);
    block_on(client.put()).unwrap();
    pause();
    let time = timed(|| {
        etcd.members[leader].kill();
        // A put that went to the dead leader is never answered, so its best client does not wait for one.
        block_on(async { while !matches!(tokio::time::timeout(RETRY, client.put()).await, Ok(Ok(()))) {} });
    });
    etcd.members[leader].start();
    time
}

const RETRY: Duration = Duration::from_millis(25);

pub fn measure() {
    let mut etcd = Etcd::start();
    let by_etcd = Samples::from_iter((0..TIMES).map(|_| etcd_killed(&mut etcd))).report("etcd: leader killed", "ms");
    drop(etcd);

    let mut cluster = Cluster::start(3, &(fleet::file(2) + BOOK_EVERYTHING));
    let client = block_on(async { cluster.client() });
    let book = async || {
        let request = &booking();
        check_booked(&client.allocations(|mut stub| async move { stub.create(request.clone()).await }).await.unwrap());
    };
    let mut killed = |_| {
        block_on(book());
        let leader = cluster.leader();
        pause();
        let time = timed(|| {
            cluster.controllers[leader].kill();
            block_on(book());
        });
        cluster.controllers[leader].start();
        eventually("it has caught up", || cluster.through(leader).run("list").status == Some(0));
        time
    };
    let by_berth = Samples::from_iter((0..TIMES).map(&mut killed)).report("Berth: leader killed", "ms");
    judge("  to etcd", by_berth / by_etcd, "times", Target::AtMost(0.333));

    let handed_over = |_| {
        let leader = cluster.leader();
        let status = cluster.cli.json("cluster status");
        let members = status["members"].as_array().unwrap();
        let from_member = members.iter().find(|it| it["address"] == cluster.address(leader)).unwrap()["id"].as_u64();
        pause();
        let transfer = async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let request = &v1::TransferLeadershipRequest { member: String::new(), from_member };
            client.cluster(|mut stub| async move { stub.transfer_leadership(request.clone()).await }).await.unwrap()
        };
        let slowest_booking = async {
            let (began, mut slowest) = (Instant::now(), Duration::ZERO);
            while began.elapsed() < Duration::from_millis(300) {
                let asked = Instant::now();
                book().await;
                slowest = slowest.max(asked.elapsed());
            }
            slowest
        };
        let (_, slowest) = block_on(join(transfer, slowest_booking));
        assert_ne!(cluster.leader(), leader);
        slowest
    };
    let gap = Samples::from_iter((0..TIMES).map(handed_over)).report("Berth: slowest booking across a handover", "ms");
    judge("  median", gap, "ms", Target::AtMost(50.0));
}
