//! One user's flood, and watchers that never read, beside everyone else's work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use berth_client::Credentials;
use berth_proto::v1;
use berth_proto::v1::agents_client::AgentsClient;
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::cluster_client::ClusterClient;
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::harness::{Cluster, Daemon, eventually, fleet, wait_for};
use crate::support::sessions::await_agents_on_followers;

const CALLERS_PER_CONTROLLER: u64 = 150;
const CALLS_EACH: u64 = 10_000;

/// The flood ends when this is dropped.
struct Flood {
    answered: Arc<AtomicU64>,
    _stalled: Vec<Streaming<v1::WatchEvent>>,
    _threads: Runtime,
}

impl Flood {
    /// Sends writes, listings, reads and audits to every controller. Each caller sends again as soon as it is answered.
    fn start(cluster: &Cluster) -> Self {
        cluster.cli_as("user", "ana");
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (answered, mut stalled) = (Arc::new(AtomicU64::new(0)), Vec::new());
        let inside = threads.enter();
        for controller in 0..cluster.controllers.len() {
            let mut stub = AllocationsClient::new(narrow_connection(cluster, controller));
            for _ in 0..4 {
                let watch = wait_for("it watches", || threads.block_on(stub.watch(v1::WatchRequest::default())).ok());
                stalled.push(watch.into_inner());
            }
            let channel = cluster.dial(controller, &cluster.credentials("user", "ana"));
            for caller in 0..CALLERS_PER_CONTROLLER {
                threads.spawn(keep_calling(channel.clone(), caller, answered.clone()));
            }
        }
        drop(inside);
        Self { answered, _stalled: stalled, _threads: threads }
    }

    fn answered(&self) -> u64 {
        self.answered.load(Ordering::Relaxed)
    }
}

/// A connection whose window a few events fill, so that the controller can send no more.
pub fn narrow_connection(cluster: &Cluster, controller: usize) -> Channel {
    let own = Identity::from_pem(cluster.read("certs/user-ana.pem"), cluster.read("certs/user-ana.key"));
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(cluster.read("certs/ca.pem"))).identity(own);
    let endpoint = Endpoint::from_shared(format!("https://{}", cluster.address(controller))).unwrap();
    endpoint.tls_config(tls).unwrap().initial_stream_window_size(1024).connect_lazy()
}

async fn keep_calling(channel: Channel, caller: u64, answered: Arc<AtomicU64>) {
    let (mut allocations, mut group) = (AllocationsClient::new(channel.clone()), ClusterClient::new(channel));
    let start = berth_proto::convert::timestamp(berth_client::trust::now() + berth_ledger::Span::from_days(2));
    let request = Some(v1::Request { start: Some(v1::request::Start::NotBefore(start)), ..Default::default() });
    for _ in 0..CALLS_EACH {
        let create =
            v1::CreateRequest { key: uuid::Uuid::new_v4().to_string(), request: request.clone(), ..Default::default() };
        let is_answered = match caller % 4 {
            0 => allocations.create(create).await.is_ok(),
            1 => allocations.list(v1::ListRequest::default()).await.is_ok(),
            2 => allocations.get(v1::GetRequest { id: 1, ..Default::default() }).await.is_ok(),
            _ => group.audit(v1::AuditRequest::default()).await.is_ok(),
        };
        answered.fetch_add(is_answered.into(), Ordering::Relaxed);
    }
}

fn terms(cluster: &Cluster) -> Vec<Value> {
    wait_for("every member answers", || {
        let status = cluster.cli.json("cluster status --timeout 60");
        let terms = Vec::from_iter(status["members"].as_array().unwrap().iter().map(|member| member["term"].clone()));
        terms.iter().all(|term| term.is_u64() && *term == terms[0]).then_some(terms)
    })
}

#[test]
fn a_flood_and_stalled_watchers_start_no_election_and_cost_no_agent_its_session() {
    let mut cluster = Cluster::empty();
    for _ in 0..3 {
        // The timers are long, so that load from other tests starts no election.
        let file = format!("{}.toml", cluster.add_controller().name);
        let settings = cluster.read(&file);
        let timers = "heartbeat_ms = 500\nelection_min_ms = 1400\nelection_max_ms = 1600\n";
        cluster.write(&file, &format!("{}[tuning]\n{timers}", settings.split("[tuning]").next().unwrap()));
    }
    cluster.controllers.iter_mut().for_each(Daemon::start);
    cluster.init_with_fleet(&fleet(2, 0));
    await_agents_on_followers(&cluster);
    let sessions = || Vec::from_iter(cluster.agents.iter().map(|agent| agent.log().matches("left the").count()));
    let before = (terms(&cluster), sessions());

    let flood = Flood::start(&cluster);
    for round in 1..=3 {
        eventually("the flood goes on", || flood.answered() > round * 2000);
        assert_eq!(cluster.cli.ok("run -N2 --timeout 60 echo ran"), "ran\nran\n");
    }
    drop(flood);
    assert_eq!((terms(&cluster), sessions()), before);
}

/// The median and the longest time that a follower takes to answer a heartbeat, over 10 s.
async fn heartbeat_times(cluster: &Cluster, agent: &Credentials, incarnation: u64) -> [Duration; 2] {
    let cores = vec![v1::Core { socket: 0, numa: None, cpus: vec![0] }];
    let hardware = Some(v1::Hardware { name: "probe".into(), cores, boards: 1, memory_mib: 1, ..Default::default() });
    let (machine, fault) = ("probe".into(), "it only measures".into());
    let inventory = Some(v1::Inventory { machine, incarnation, hardware, fault, ..Default::default() });
    let (beats, queue) = mpsc::unbounded_channel();
    beats
        .send(v1::Heartbeat { sequence: 1, inventory, report: Some(Default::default()), ..Default::default() })
        .unwrap();
    let mut stub = AgentsClient::new(cluster.dial((cluster.leader() + 1) % 3, agent));
    let mut replies = stub.session(UnboundedReceiverStream::new(queue)).await.unwrap().into_inner();
    replies.message().await.unwrap();
    let mut times = Vec::new();
    for sequence in 2..202 {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let sent = Instant::now();
        beats.send(v1::Heartbeat { sequence, ..Default::default() }).unwrap();
        while replies.message().await.unwrap().unwrap().answers < sequence {}
        times.push(sent.elapsed());
    }
    times.sort();
    [times[times.len() / 2], times[times.len() - 1]]
}

#[test]
#[ignore = "a measurement"]
fn heartbeats_under_a_flood() {
    let (cluster, runtime) = (Cluster::start(3, &fleet(2, 0)), Runtime::new().unwrap());
    cluster.cli.ok("cert issue --role agent --name probe");
    let (agent, before) = (cluster.credentials("agent", "probe"), terms(&cluster));
    println!("quiet: median and longest heartbeat {:.1?}", runtime.block_on(heartbeat_times(&cluster, &agent, 1)));
    let (flood, began) = (Flood::start(&cluster), Instant::now());
    let times = runtime.block_on(heartbeat_times(&cluster, &agent, 2));
    println!("flood of {:.0} calls a second: {times:.1?}", flood.answered() as f64 / began.elapsed().as_secs_f64());
    drop(flood);
    assert_eq!(terms(&cluster), before);
}
