//! Acknowledged writes: how many a second, and how long one takes on an idle cluster. Each run has a fresh cluster.

use std::thread::sleep;
use std::time::Duration;

use berth_harness::Cluster;
use berth_proto::v1;

use crate::figures::{Samples, Target, best_of, report_against};
use crate::fleet::StandInFleet;
use crate::grpc::Connection;
use crate::load::{block_on, rate, timed};
use crate::peers::etcd::{self, Etcd};
use crate::peers::nomad::{self, Nomad};
use crate::peers::slurm::{self, Slurm};
use crate::peers::{JOB_MEMORY_MIB, JOB_SCRIPT};
use crate::repeated::Repeated;
use crate::requests::{self, BOOK_EVERYTHING, booking};

const ROUNDS: usize = 3;
const NODES: usize = 1250;
const GRPC_CLIENTS: [usize; 5] = [128, 256, 512, 1024, 2048];
const CONNECTIONS: usize = 8;
const CALLS: usize = 40_000;
const BATCH: usize = 1000;
const BATCHES: usize = 100;

/// Measures the writes a second of a new cluster, given the number of clients and the number of calls.
type Load<'a> = &'a dyn Fn(usize, usize) -> f64;

/// One way to write to one system.
struct Contender<'a> {
    name: &'static str,
    clients: &'static [usize],
    calls: usize,
    load: Load<'a>,
}

/// Finds each contender's best number of clients in short runs, and then lets them take turns at full length.
fn compare<const N: usize>(contenders: [Contender; N]) -> [Samples; N] {
    println!("  Each has the number of clients with which it is fastest, in a run of a third of the length:");
    let best = contenders
        .each_ref()
        .map(|it| best_of(&format!("{}: clients", it.name), it.clients, |clients| (it.load)(clients, it.calls / 3)));
    let round = |_| std::array::from_fn(|at| (contenders[at].load)(best[at], contenders[at].calls));
    let rounds: Vec<[f64; N]> = (0..ROUNDS).map(round).collect();
    std::array::from_fn(|at| rounds.iter().map(|round| round[at]).collect())
}

/// Gives `measure` a way to connect to the leader. The stand-in agents are dropped before their controllers.
fn on_berth<T>(measure: impl FnOnce(&dyn Fn() -> Connection) -> T) -> T {
    let cluster = Cluster::start(3, "");
    cluster.set_policy(BOOK_EVERYTHING);
    let (_fleet, leader, credentials) =
        (StandInFleet::join(&cluster, NODES), cluster.leader(), requests::operator(&cluster));
    measure(&|| Connection::over(requests::open_channel(&cluster, leader, &credentials)))
}

fn on_etcd<T>(measure: impl FnOnce(&dyn Fn() -> Connection) -> T) -> T {
    let etcd = Etcd::start();
    let leader = etcd.leader();
    measure(&|| etcd.connect(leader))
}

/// Many clients, which share a few connections.
fn many_clients(count: usize, connect: &dyn Fn() -> Connection) -> Vec<Connection> {
    let connections: Vec<_> = (0..CONNECTIONS.min(count)).map(|_| connect()).collect();
    connections.into_iter().cycle().take(count).collect()
}

fn singly(request: &Repeated, clients: usize, calls: usize) -> f64 {
    on_berth(|connect| rate(&mut many_clients(clients, connect), calls, async |berth| request.book(berth).await))
}

/// Times 300 calls, with a pause before each in which the cluster falls idle.
fn one_at_a_time(mut connection: Connection, call: impl AsyncFn(&mut Connection)) -> Vec<Duration> {
    let time = |_| {
        sleep(Duration::from_millis(5));
        timed(|| block_on(call(&mut connection)))
    };
    (0..300).map(time).collect()
}

pub fn bookings() {
    let booking = Repeated::new(&booking());
    let put = async |client: &mut Connection| etcd::put(client).await.unwrap();
    let puts = |clients, calls| on_etcd(|connect| rate(&mut many_clients(clients, connect), calls, put));
    let singles = |clients, calls| singly(&booking, clients, calls);
    let batches = |clients, calls| {
        let batch = async |berth: &mut Connection| booking.book_batch(berth, BATCH).await;
        on_berth(|connect| rate(&mut many_clients(clients, connect), calls, batch)) * BATCH as f64
    };
    let [puts, singles, batched] = compare([
        Contender { name: "etcd", clients: &GRPC_CLIENTS, calls: CALLS, load: &puts },
        Contender { name: "Berth, singly", clients: &GRPC_CLIENTS, calls: CALLS, load: &singles },
        Contender { name: "Berth, by batch", clients: &[2, 4, 8], calls: BATCHES, load: &batches },
    ]);
    let puts = puts.report("etcd: puts", "a second");
    let singles = singles.report("Berth: bookings, one to a request", "a second");
    report_against("  to etcd", singles / puts, "times", Target::AtLeast(1.2));
    let batched = batched.report("Berth: bookings, by batch create", "a second");
    report_against("  to etcd", batched / puts, "times", Target::AtLeast(3.0));

    let (mut put_times, mut booking_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        put_times.extend(on_etcd(|connect| one_at_a_time(connect(), put)));
        booking_times.extend(on_berth(|connect| one_at_a_time(connect(), async |berth| booking.book(berth).await)));
    }
    let put = Samples::from_iter(put_times).report("etcd: one put, idle", "ms");
    let one = Samples::from_iter(booking_times).report("Berth: one booking, idle", "ms");
    report_against("  to etcd", one / put, "times", Target::AtMost(1.25));
}

/// The job that the peers are sent too. Like Slurm's, it may run for an hour and does not start during the run.
fn batch_job() -> v1::CreateRequest {
    let mut job = requests::running("", "/", booking());
    job.work.as_mut().unwrap().script = JOB_SCRIPT.into();
    let memory = Some(v1::resources::Memory::MemoryPerNodeMib(JOB_MEMORY_MIB));
    job.request.as_mut().unwrap().resources =
        Some(v1::Resources { cpus_per_task: Some(1), memory, ..Default::default() });
    job
}

pub fn submits() {
    println!("  All are sent the same batch job: a script, one CPU and {JOB_MEMORY_MIB} MiB.");
    let job = Repeated::new(&batch_job());
    let nomad = |clients, calls| {
        let servers = Nomad::start();
        let mut clients: Vec<_> = (0..clients).map(|_| servers.connect()).collect();
        rate(&mut clients, calls, async |client| nomad::submit(client).await.unwrap())
    };
    let rest = |clients, calls| {
        let mut slurm = Slurm::start(2);
        rate(&mut slurm.rest_connections(clients), calls, async |client| slurm::submit(client).await.unwrap())
    };
    let sbatch = |clients, calls| {
        let slurm = Slurm::start(2);
        rate(&mut vec![(); clients], calls, async |()| {
            assert!(tokio::process::Command::from(slurm.sbatch()).status().await.unwrap().success());
        })
    };
    let berth = |clients, calls| singly(&job, clients, calls);
    let [nomad, rest, sbatch, berth] = compare([
        Contender { name: "Nomad", clients: &[16, 64, 256, 1024], calls: 6000, load: &nomad },
        Contender { name: "slurmrestd", clients: &[2, 4, 16, 64], calls: 6000, load: &rest },
        Contender { name: "sbatch", clients: &[2, 4, 8, 32], calls: 1000, load: &sbatch },
        Contender { name: "Berth", clients: &GRPC_CLIENTS, calls: CALLS, load: &berth },
    ]);
    let nomad = nomad.report("Nomad: submits", "a second");
    let rest = rest.report("Slurm: submits through slurmrestd", "a second");
    let sbatch = sbatch.report("Slurm: submits through sbatch", "a second");
    let berth = berth.report("Berth: submits, one to a request", "a second");
    report_against("  to Nomad", berth / nomad, "times", Target::AtLeast(20.0));
    report_against("  to Slurm's better", berth / rest.max(sbatch), "times", Target::AtLeast(20.0));
}
