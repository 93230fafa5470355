//! Acknowledged writes: how many a second, and how long one takes on an idle cluster. Each round has fresh clusters.

use std::thread::sleep;
use std::time::Duration;

use berth_harness::Cluster;

use crate::figures::{Samples, Target, report_against};
use crate::fleet::StandInFleet;
use crate::load::{block_on, rate, timed};
use crate::peers::etcd::Etcd;
use crate::peers::nomad::{self, Nomad};
use crate::peers::slurm::{self, Slurm};
use crate::requests::{self, BOOK_EVERYTHING, Stub, book, booking, check_booked, create_all};

const ROUNDS: usize = 3;
const NODES: usize = 1250;
const CLIENTS: usize = 512;
const CONNECTIONS: usize = 8;
const CALLS: usize = 40_000;
const BATCH: usize = 1000;
const BATCHES: usize = 100;

/// Gives `measure` a way to connect to a new cluster. The stand-in agents are dropped before their controllers.
fn on_fresh_cluster<T>(measure: impl FnOnce(&dyn Fn() -> Stub) -> T) -> T {
    let cluster = Cluster::start(3, "");
    cluster.set_policy(BOOK_EVERYTHING);
    let (_fleet, leader, credentials) =
        (StandInFleet::join(&cluster, NODES), cluster.leader(), requests::operator(&cluster));
    measure(&|| requests::connect(&cluster, leader, &credentials))
}

/// Many clients, which share a few connections.
fn many_clients<C: Clone>(connect: impl Fn() -> C) -> Vec<C> {
    let connections: Vec<_> = (0..CONNECTIONS).map(|_| connect()).collect();
    connections.into_iter().cycle().take(CLIENTS).collect()
}

/// Times 300 calls, with a pause before each in which the cluster falls idle.
fn one_at_a_time(mut call: impl AsyncFnMut()) -> Vec<Duration> {
    let time = |_| {
        sleep(Duration::from_millis(5));
        timed(|| block_on(call()))
    };
    (0..300).map(time).collect()
}

fn single_bookings(connect: &dyn Fn() -> Stub) -> f64 {
    rate(&mut many_clients(connect), CALLS, async |stub| book(stub).await)
}

pub fn bookings() {
    let [mut puts, mut singles, mut batched] = [(); 3].map(|()| Vec::new());
    let (mut put_times, mut booking_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let etcd = Etcd::start();
        let leader = etcd.leader();
        let mut client = etcd.connect(leader);
        put_times.extend(one_at_a_time(async || client.put().await.unwrap()));
        puts.push(rate(&mut many_clients(|| etcd.connect(leader)), CALLS, async |client| client.put().await.unwrap()));
        drop(etcd);
        on_fresh_cluster(|connect| {
            let mut stub = connect();
            booking_times.extend(one_at_a_time(async || book(&mut stub).await));
            singles.push(single_bookings(connect));
        });
        batched.push(on_fresh_cluster(|connect| {
            let batch = async |stub: &mut Stub| {
                create_all(stub, (0..BATCH).map(|_| booking()).collect()).await.iter().for_each(check_booked);
            };
            rate(&mut [(); 4].map(|()| connect()), BATCHES, batch) * BATCH as f64
        }));
    }
    let puts = Samples::from_iter(puts).report("etcd: puts", "a second");
    let singles = Samples::from_iter(singles).report("Berth: bookings, one to a request", "a second");
    report_against("  to etcd", singles / puts, "times", Target::AtLeast(1.2));
    let batched = Samples::from_iter(batched).report("Berth: bookings, by batch create", "a second");
    report_against("  to etcd", batched / puts, "times", Target::AtLeast(3.0));
    let put = Samples::from_iter(put_times).report("etcd: one put, idle", "ms");
    let one = Samples::from_iter(booking_times).report("Berth: one booking, idle", "ms");
    report_against("  to etcd", one / put, "times", Target::AtMost(1.25));
}

pub fn submits() {
    let [mut by_nomad, mut by_rest, mut by_sbatch, mut by_berth] = [(); 4].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        let servers = Nomad::start();
        let mut clients: Vec<_> = (0..128).map(|_| servers.connect()).collect();
        by_nomad.push(rate(&mut clients, 4000, async |client| nomad::submit(client).await.unwrap()));
        drop(servers);
        let mut slurm = Slurm::start(2);
        by_rest.push(rate(&mut slurm.rest_connections(16), 2000, async |client| slurm::submit(client).await.unwrap()));
        by_sbatch.push(rate(&mut [(); 8], 1000, async |()| {
            let mut sbatch = tokio::process::Command::from(slurm.command("sbatch -Q --begin=now+1day --wrap true"));
            assert!(sbatch.status().await.unwrap().success());
        }));
        drop(slurm);
        by_berth.push(on_fresh_cluster(single_bookings));
    }
    let nomad = Samples::from_iter(by_nomad).report("Nomad: submits", "a second");
    let rest = Samples::from_iter(by_rest).report("Slurm: submits through slurmrestd", "a second");
    let sbatch = Samples::from_iter(by_sbatch).report("Slurm: submits through sbatch", "a second");
    let berth = Samples::from_iter(by_berth).report("Berth: bookings, one to a request", "a second");
    report_against("  to Nomad", berth / nomad, "times", Target::AtLeast(4.0));
    report_against("  to Slurm's better", berth / rest.max(sbatch), "times", Target::AtLeast(2.0));
}
