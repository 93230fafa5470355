//! The time from the loss of a leader to the next acknowledged write.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_client::Client;
use berth_harness::{Cluster, Daemon, eventually};
use berth_proto::v1;
use futures::future::join;
use nix::sys::signal::Signal;

use crate::figures::{Samples, Target, report, report_against};
use crate::fleet;
use crate::load::{block_on, timed};
use crate::peers::etcd::{self, Etcd};
use crate::requests::{BOOK_EVERYTHING, booking, check_booked};

const TIMES: usize = 15;
const RETRY: Duration = Duration::from_millis(25);
const LIKE_ETCD: &str = "etcd at 50 and 260 ms";
/// Berth's longest election timeout, and about the longest heartbeat that etcd allows beside it.
const LIKE_TIMERS: [&str; 4] = ["--heartbeat-interval", "50", "--election-timeout", "260"];

/// Sleeps for a random time, so that the leader is lost at any point between two heartbeats.
fn pause() {
    sleep(Duration::from_millis(fastrand::u64(300..500)));
}

#[derive(Clone, Copy)]
enum Fault {
    /// Its host refuses connections at once.
    Killed,
    /// It stops answering, as when its host loses power.
    Frozen,
}

impl Fault {
    const ALL: [Self; 2] = [Self::Killed, Self::Frozen];

    /// Times `write` from the moment at which the leader fails, and then brings the leader back.
    fn time(self, leader: &mut Daemon, write: impl Future<Output = ()>) -> Duration {
        pause();
        let time = timed(|| {
            match self {
                Self::Killed => leader.kill(),
                Self::Frozen => leader.signal(Signal::SIGSTOP),
            }
            block_on(write);
        });
        match self {
            Self::Killed => leader.start(),
            Self::Frozen => leader.signal(Signal::SIGCONT),
        }
        time
    }

    /// Prints the times of several failovers, and returns their median.
    fn report(self, system: &str, mut time: impl FnMut() -> Duration) -> f64 {
        let fault = match self {
            Self::Killed => "killed",
            Self::Frozen => "frozen",
        };
        Samples::from_iter((0..TIMES).map(|_| time())).report(&format!("{system}: leader {fault}"), "ms")
    }
}

fn measure_etcd(name: &str, flags: &[&str]) -> [f64; 2] {
    let mut etcd = Etcd::with_flags(flags);
    Fault::ALL.map(|fault| {
        fault.report(name, || {
            let leader = etcd.leader();
            let mut client = etcd.connect((leader + 1) % 3);
            block_on(etcd::put(&mut client)).unwrap();
            // A put that went to the lost leader is never answered, so its best client does not wait for one.
            let put =
                async { while !matches!(tokio::time::timeout(RETRY, etcd::put(&mut client)).await, Ok(Ok(()))) {} };
            fault.time(&mut etcd.members[leader], put)
        })
    })
}

async fn book(client: &Client) {
    let request = &booking();
    check_booked(&client.allocations(|mut stub| async move { stub.create(request.clone()).await }).await.unwrap());
}

pub fn measure() {
    let (stock, like) = (measure_etcd("stock etcd", &[]), measure_etcd(LIKE_ETCD, &LIKE_TIMERS));
    let mut cluster = Cluster::start(3, &(fleet::file(2) + BOOK_EVERYTHING));
    let client = block_on(async { cluster.client() });
    for (at, fault) in Fault::ALL.into_iter().enumerate() {
        let by_berth = fault.report("Berth", || {
            let leader = cluster.leader();
            // Like etcd's client above, this one talks to a follower.
            let client = client.with_controllers(&[cluster.address((leader + 1) % 3).parse().unwrap()]);
            block_on(book(&client));
            let time = fault.time(&mut cluster.controllers[leader], book(&client));
            eventually("it has caught up", || cluster.cli_through(leader).run("list").status == Some(0));
            time
        });
        report_against("  to stock etcd", by_berth / stock[at], "times", Target::AtMost(0.5));
        let (name, ratio) = (format!("  to {LIKE_ETCD}"), by_berth / like[at]);
        match fault {
            Fault::Killed => report_against(&name, ratio, "times", Target::AtMost(0.5)),
            Fault::Frozen => report(&name, ratio, "times"),
        }
    }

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
                book(&client).await;
                slowest = slowest.max(asked.elapsed());
            }
            slowest
        };
        let (_, slowest) = block_on(join(transfer, slowest_booking));
        assert_ne!(cluster.leader(), leader);
        slowest
    };
    let gap = Samples::from_iter((0..TIMES).map(handed_over)).report("Berth: slowest booking across a handover", "ms");
    report_against("  median", gap, "ms", Target::AtMost(50.0));
}
