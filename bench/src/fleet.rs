//! Stand-ins for many agents, in one thread. Each has its own certificate and connection, and heartbeats and looks for
//! a controller as the real one does. They only pretend to run jobs.

use std::convert::Infallible;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use berth_agent::session::{Action, ControllerSearch, KnownCluster, NodeSnapshot, Session};
use berth_client::trust::{CertificateSigner, CertificateSpec, PrivateKey};
use berth_client::{Address, Credentials, Identity, Role};
use berth_harness::{Cluster, eventually};
use berth_ledger::{NodeSpec, Span};
use berth_proto::v1;
use berth_proto::v1::agents_client::AgentsClient;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::{load, pretend_jobs};

/// A fleet file of nodes with 8 GPUs and 64 cores.
pub fn file(nodes: usize) -> String {
    let hardware = "sockets = 2\ncores_per_socket = 32\nmemory_mib = 1048576\ngpus = [{ type = 'h100', count = 8 }]";
    format!("[[nodes]]\nnames = 'n[00001-{nodes:05}]'\n{hardware}\n")
}

pub struct StandInFleet {
    counts: Arc<SessionCounts>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct SessionCounts {
    controllers: Vec<(Address, AtomicUsize)>,
    sessions: AtomicUsize,
}

impl SessionCounts {
    fn held_by(&self, controller: &Address) -> &AtomicUsize {
        &self.controllers.iter().find(|(address, _)| address == controller).expect("no member is added").1
    }
}

#[derive(Default)]
pub struct Census {
    /// How many sessions the agents have opened so far.
    pub sessions: usize,
    /// How many each controller holds now.
    pub held: Vec<usize>,
}

impl Census {
    pub fn connected(&self) -> usize {
        self.held.iter().sum()
    }
}

impl StandInFleet {
    /// Starts `size` agents, and returns once all are connected and none is left on a leader that has followers.
    pub fn join(cluster: &Cluster, size: usize) -> Self {
        let fleet = Self::start(&cluster.path(""), &cluster.addresses(), 0..size);
        eventually("all agents are connected", || {
            let census = fleet.census();
            let share = size.div_ceil((census.held.len() - 1).max(1));
            let is_shared = || census.held.iter().all(|&held| held <= share + (share / 10).max(16));
            census.connected() == size && (census.held.len() == 1 || is_shared() && census.held[cluster.leader()] == 0)
        });
        fleet
    }

    /// Starts the agents that have these places in a fleet [`file`]. `folder` is the cluster's.
    pub fn start(folder: &Path, controllers: &[String], places: Range<usize>) -> Self {
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        let ca_key = PrivateKey::from_pem(&read("certs/ca.key")).unwrap();
        let signer = CertificateSigner::new(&read("certs/ca.pem"), ca_key).unwrap();
        let controllers: Vec<Address> = controllers.iter().map(|address| address.parse().unwrap()).collect();
        let held = controllers.iter().map(|address| (address.clone(), AtomicUsize::new(0))).collect();
        let counts = Arc::new(SessionCounts { controllers: held, sessions: AtomicUsize::new(0) });
        let [cert, key] = ["pem", "key"].map(|extension| folder.join(format!("stand-in-{}.{extension}", places.start)));
        let ca = folder.join("certs/ca.pem");
        let agent = |spec: NodeSpec| {
            let private_key = PrivateKey::generate();
            let holder = Identity { role: Role::Agent, name: spec.name.to_string() };
            let certificate = CertificateSpec::new(holder, private_key.public_key(), Span::from_days(1));
            fs::write(&cert, signer.sign(certificate).unwrap()).unwrap();
            fs::write(&key, private_key.pem()).unwrap();
            let credentials = Credentials::load(&ca, &cert, &key).unwrap();
            let known = KnownCluster::new(0, controllers.clone());
            Agent {
                spec,
                credentials,
                cluster: known,
                counts: counts.clone(),
                report: v1::Report::default(),
                booted: Instant::now(),
            }
        };
        let agents: Vec<_> =
            berth_formats::fleet::parse(&file(places.end)).unwrap().nodes().skip(places.start).map(agent).collect();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            load::runtime().block_on(async {
                // Machines do not boot in the same millisecond.
                for agent in agents {
                    tokio::spawn(agent.run());
                    sleep(Duration::from_micros(500)).await;
                }
                let _ = stopped.await;
            });
        });
        Self { counts, stop: Some((stop, thread)) }
    }

    pub fn census(&self) -> Census {
        let held = self.counts.controllers.iter().map(|(_, held)| held.load(Ordering::Relaxed)).collect();
        Census { sessions: self.counts.sessions.load(Ordering::Relaxed), held }
    }
}

impl Drop for StandInFleet {
    fn drop(&mut self) {
        let (stop, thread) = self.stop.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}

struct Agent {
    spec: NodeSpec,
    credentials: Credentials,
    cluster: KnownCluster,
    counts: Arc<SessionCounts>,
    report: v1::Report,
    /// The protocol's times count from here.
    booted: Instant,
}

impl Agent {
    async fn run(mut self) {
        let mut search = ControllerSearch::default();
        while let Some((controller, delay)) = search.next(&self.cluster.controllers) {
            sleep(delay).await;
            let mut session = Session::new(self.now());
            let Err(status) = self.run_session(&controller, &mut session).await;
            self.counts.held_by(&controller).fetch_sub(session.was_answered().into(), Ordering::Relaxed);
            search.on_session_end(self.now(), controller, &session, &status, fastrand::f64());
        }
    }

    async fn run_session(&mut self, controller: &Address, session: &mut Session) -> Result<Infallible, Status> {
        let (queue, queued) = mpsc::channel(1024);
        let _ = queue.try_send(session.heartbeat(self.now(), &self.cluster, self.snapshot()));
        let mut client = AgentsClient::new(self.credentials.channel_without_pings(controller));
        let (deadline, timed_out) = session.connect_deadline();
        let opened = timeout_at(self.booted + deadline, client.session(ReceiverStream::new(queued))).await;
        let mut replies = opened.map_err(|_| timed_out)??.into_inner();
        loop {
            tokio::select! {
                biased;
                reply = replies.message() => {
                    let reply = reply?.ok_or_else(|| Status::unavailable("it ended the session"))?;
                    for action in session.on_reply(self.now(), &mut self.cluster, reply)? {
                        match action {
                            Action::MarkConnected => {
                                self.counts.held_by(controller).fetch_add(1, Ordering::Relaxed);
                                self.counts.sessions.fetch_add(1, Ordering::Relaxed);
                            }
                            Action::ApplyOrders { orders, .. } => {
                                let report = pretend_jobs::report(orders);
                                if report != self.report {
                                    self.report = report;
                                    let _ = queue.try_send(session.heartbeat(self.now(), &self.cluster, self.snapshot()));
                                }
                            }
                            _ => {}
                        }
                    }
                }
                () = sleep_until(self.booted + session.next_wakeup()) => {
                    if session.poll(self.now())? {
                        let load = Some(self.random_load());
                        let _ = queue.try_send(session.unchanged_heartbeat(self.now(), &self.cluster, load, utc_ms()));
                    }
                }
            }
        }
    }

    fn now(&self) -> Duration {
        self.booted.elapsed()
    }

    fn snapshot(&self) -> NodeSnapshot {
        let (machine, hardware) = (self.spec.name.to_string(), Some((&self.spec).into()));
        let inventory = v1::Inventory { machine, incarnation: 1, hardware, ..Default::default() };
        let mut node =
            NodeSnapshot { inventory, load: Some(self.random_load()), utc_ms: utc_ms(), ..Default::default() };
        node.status.report = self.report.clone();
        node
    }

    fn random_load(&self) -> v1::Load {
        let reading = |gpu: &berth_ledger::Gpu| v1::GpuLoad {
            uuid: gpu.uuid.to_string(),
            busy_percent: Some(fastrand::u32(5..100)),
            memory_used_mib: Some(fastrand::u64(..80_000)),
            power_w: Some(fastrand::u32(..700)),
            idle_ms: None,
        };
        let gpus = self.spec.gpus.iter().map(reading).collect();
        v1::Load { average: 8.0, memory_used_mib: 4096, gpus, ..Default::default() }
    }
}

fn utc_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
