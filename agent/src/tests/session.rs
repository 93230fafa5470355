//! The whole agent, against controllers that the test plays on loopback.

use std::fs;

use berth_client::{Address, CONTROLLER_DNS_NAME, Credentials};
use berth_nvml_stand_in::{Driver as Gpus, StandIn, code};
use berth_proto::refusal::Reason;
use berth_proto::v1::agents_server::{Agents, AgentsServer};
use berth_proto::v1::{self, output::Content};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use super::TIMEOUT;
use super::test_node::{own_name, supervisor_command};
use crate::{Error, NodeSource, RealNode, Settings};

struct TestCluster {
    folder: TempDir,
    ca: CertifiedIssuer<'static, KeyPair>,
    library: StandIn,
}

impl TestCluster {
    fn new() -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let folder = TempDir::new().unwrap();
        let library = StandIn::install(folder.path(), &Gpus::with_gpus(1)).unwrap();
        Self { folder, ca: CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap(), library }
    }

    fn credentials(&self, role: &str) -> Credentials {
        let (mut subject, key) =
            (CertificateParams::new([CONTROLLER_DNS_NAME.into()]).unwrap(), KeyPair::generate().unwrap());
        subject.distinguished_name.push(DnType::CommonName, "gpu01");
        subject.distinguished_name.push(DnType::OrganizationalUnitName, role);
        let pems = [
            ("ca".to_owned(), self.ca.pem()),
            (format!("{role}.pem"), subject.signed_by(&key, &self.ca).unwrap().pem()),
            (format!("{role}.key"), key.serialize_pem()),
        ];
        let [ca, cert, key] = pems.map(|(name, pem)| {
            let path = self.folder.path().join(name);
            fs::write(&path, pem).map(|()| path).unwrap()
        });
        Credentials::load(&ca, &cert, &key).unwrap()
    }

    fn settings(&self, controller: &Address) -> Settings {
        let (nvml_library, lock_directory) =
            (Some(self.library.library().into()), Some(self.folder.path().join("locks")));
        Settings {
            data: self.folder.path().join("data"),
            controllers: vec![controller.clone()],
            credentials: self.credentials("agent"),
            node: NodeSource::Real(RealNode { nvml_library, lock_directory, unconfined: true, ..RealNode::default() }),
            address: None,
            metrics_listen: None,
            scripts: Default::default(),
            allowed_users: vec![own_name()],
            supervisor: supervisor_command(),
        }
    }

    async fn controller(&self) -> Controller {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        let ((sessions_in, sessions), (outputs_in, outputs)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        drop(self.credentials("controller"));
        let [ca, cert, key] =
            ["ca", "controller.pem", "controller.key"].map(|name| fs::read(self.folder.path().join(name)).unwrap());
        let tls =
            ServerTlsConfig::new().identity(Identity::from_pem(cert, key)).client_ca_root(Certificate::from_pem(ca));
        let mut server = tonic::transport::Server::builder().tls_config(tls).unwrap();
        let routes = server.add_service(AgentsServer::new(Relay { sessions: sessions_in, outputs: outputs_in }));
        tokio::spawn(routes.serve_with_incoming(TcpListenerStream::new(listener)));
        Controller { address, sessions, outputs }
    }
}

struct Controller {
    address: Address,
    sessions: mpsc::UnboundedReceiver<Session>,
    outputs: mpsc::UnboundedReceiver<Vec<v1::OutputPiece>>,
}

impl Controller {
    async fn accept(&mut self) -> (Session, v1::Heartbeat) {
        let mut session = self.sessions.recv().await.unwrap();
        let first = session.heartbeats.message().await.unwrap().unwrap();
        (session, first)
    }
}

struct Session {
    heartbeats: Streaming<v1::Heartbeat>,
    replies: mpsc::UnboundedSender<Result<v1::Reply, Status>>,
}

impl Session {
    fn send(&self, reply: Result<v1::Reply, Status>) {
        self.replies.send(reply).unwrap();
    }

    /// Answers heartbeats until one has what is wanted.
    async fn until<T>(&mut self, wanted: impl Fn(v1::Heartbeat) -> Option<T>) -> T {
        loop {
            let heartbeat = self.heartbeats.message().await.unwrap().unwrap();
            self.send(Ok(v1::Reply { answers: heartbeat.sequence, ..Default::default() }));
            if let Some(found) = wanted(heartbeat) {
                return found;
            }
        }
    }
}

struct Relay {
    sessions: mpsc::UnboundedSender<Session>,
    outputs: mpsc::UnboundedSender<Vec<v1::OutputPiece>>,
}

#[tonic::async_trait]
impl Agents for Relay {
    type SessionStream = UnboundedReceiverStream<Result<v1::Reply, Status>>;

    async fn session(&self, call: Request<Streaming<v1::Heartbeat>>) -> Result<Response<Self::SessionStream>, Status> {
        let (replies, stream) = mpsc::unbounded_channel();
        let _ = self.sessions.send(Session { heartbeats: call.into_inner(), replies });
        Ok(Response::new(stream.into()))
    }

    async fn send_output(
        &self,
        call: Request<Streaming<v1::OutputPiece>>,
    ) -> Result<Response<v1::SendOutputResponse>, Status> {
        let pieces: Result<Vec<_>, _> = tokio_stream::StreamExt::collect(call.into_inner()).await;
        let _ = self.outputs.send(pieces?);
        Ok(Response::new(v1::SendOutputResponse {}))
    }

    type ReceiveInputStream = UnboundedReceiverStream<Result<v1::Input, Status>>;

    async fn receive_input(
        &self,
        _: Request<Streaming<v1::InputPiece>>,
    ) -> Result<Response<Self::ReceiveInputStream>, Status> {
        Err(Status::not_found("no writer waits"))
    }
}

/// Runs the agent until the scenario ends, or until it stops by itself.
async fn run_agent_during(settings: Settings, scenario: impl Future<Output = ()>) -> Result<(), Error> {
    tokio::time::timeout(TIMEOUT, crate::run(settings, || (), scenario)).await.expect("the scenario never ended")
}

#[tokio::test]
async fn a_job_gets_a_discovered_gpu_and_its_output_goes_to_the_controller_named() {
    let cluster = TestCluster::new();
    let (mut leader, mut reader) = (cluster.controller().await, cluster.controller().await);
    let settings = cluster.settings(&leader.address);
    let scenario = async {
        let (mut session, first) = leader.accept().await;
        assert_eq!((first.sequence, first.report.unwrap().attempts), (1, Vec::new()));
        let inventory = first.inventory.unwrap();
        assert_eq!(inventory.unenforced, ["devices", "memory", "cpus"]);
        let uuid = inventory.hardware.unwrap().gpus.remove(0).uuid;
        let id = Some(v1::AttemptId { epoch: 1, allocation: 7, number: 1 });
        let arguments = vec!["printenv".into(), "CUDA_VISIBLE_DEVICES".into()];
        let work = Some(v1::Work { arguments, directory: "/".into(), ..Default::default() });
        let gpus = vec![v1::HeldGpu { uuid: uuid.clone(), ..Default::default() }];
        let tasks = vec![v1::Task {
            gpus: gpus.iter().map(|gpu: &v1::HeldGpu| gpu.uuid.clone()).collect(),
            ..Default::default()
        }];
        let assignments = vec![v1::Assignment {
            id,
            user: own_name(),
            share: Some(v1::Share { cores: vec![0], gpus, ..Default::default() }),
            remaining_ms: 600_000,
            steps: vec![v1::StepOrder { work, tasks, ..Default::default() }],
            ..Default::default()
        }];
        let (ticket, controller) = ("t".into(), reader.address.to_string());
        let output_requests =
            vec![v1::OutputRequest { ticket, controller, attempt: id, follow: true, ..Default::default() }];
        let orders = Some(v1::Orders { epoch: 1, index: 1, assignments, results_request: None });
        session.send(Ok(v1::Reply { answers: 1, orders, output_requests, ..Default::default() }));
        let mut report = session.until(|beat| beat.report?.attempts.pop().filter(|attempt| attempt.released)).await;

        let pieces = reader.outputs.recv().await.unwrap();
        assert_eq!(pieces[0], v1::OutputPiece { ticket: "t".into(), output: None });
        let contents: Vec<_> = pieces.into_iter().filter_map(|piece| piece.output?.content).collect();
        let end = v1::OutputEnd { ending: report.steps.remove(0).ending, error: String::new() };
        assert_eq!(contents, [Content::Stdout(format!("{uuid}\n").into()), Content::End(end)]);
    };
    run_agent_during(settings, scenario).await.unwrap();
}

#[tokio::test]
async fn a_driver_fault_is_reported_and_clears_by_itself() {
    let cluster = TestCluster::new();
    cluster.library.set(&Gpus { failure: Some(code::DRIVER_NOT_LOADED), ..Gpus::with_gpus(2) }).unwrap();
    let mut leader = cluster.controller().await;
    let settings = cluster.settings(&leader.address);
    let scenario = async {
        let (mut session, first) = leader.accept().await;
        assert!(first.inventory.unwrap().driver_fault.starts_with("NVML failed"));
        cluster.library.set(&Gpus::with_gpus(2)).unwrap();
        let mended = session.until(|beat| beat.inventory).await;
        assert_eq!((mended.driver_fault.as_str(), mended.hardware.unwrap().gpus.len()), ("", 2));
    };
    run_agent_during(settings, scenario).await.unwrap();
}

#[tokio::test]
async fn the_agent_follows_a_hint_leaves_a_silent_leader_and_remembers_the_group() {
    let cluster = TestCluster::new();
    let (mut follower, mut leader, mut successor) =
        (cluster.controller().await, cluster.controller().await, cluster.controller().await);
    let settings = cluster.settings(&follower.address);
    let scenario = async {
        let hint = Reason::NotLeader.status_with_metadata("ask another", [("leader", leader.address.to_string())]);
        follower.accept().await.0.send(Err(hint));
        let (silent, _) = leader.accept().await;
        silent.send(Ok(v1::Reply {
            answers: 1,
            controllers: vec![successor.address.to_string()],
            ..Default::default()
        }));
        let (_, first) = successor.accept().await;
        assert!(first.sequence == 1 && first.inventory.is_some() && first.report.is_some());
    };
    run_agent_during(settings, scenario).await.unwrap();
    let scenario = async { assert_eq!(successor.accept().await.1.inventory.unwrap().incarnation, 2) };
    run_agent_during(Settings { controllers: vec![], ..cluster.settings(&follower.address) }, scenario).await.unwrap();
}

#[tokio::test]
async fn the_agent_beats_as_slowly_as_it_is_told_and_takes_that_for_no_silence() {
    let cluster = TestCluster::new();
    let mut leader = cluster.controller().await;
    let settings = cluster.settings(&leader.address);
    let scenario = async {
        let (mut session, mut last) = leader.accept().await;
        loop {
            session.send(Ok(v1::Reply { answers: last.sequence, heartbeat_interval_ms: 4000, ..Default::default() }));
            let next = session.heartbeats.message().await.unwrap().expect("the session goes on");
            if next.utc_ms - std::mem::replace(&mut last, next.clone()).utc_ms > 3500 {
                break;
            }
        }
    };
    run_agent_during(settings, scenario).await.unwrap();
}

#[tokio::test]
async fn a_refusal_stops_the_agent_with_its_cause() {
    for reason in [Reason::NameTaken, Reason::SessionReplaced, Reason::Malformed] {
        let cluster = TestCluster::new();
        let mut leader = cluster.controller().await;
        let settings = cluster.settings(&leader.address);
        let scenario = async {
            let (replaced, _) = leader.accept().await;
            replaced.send(Ok(v1::Reply { answers: 1, ..Default::default() }));
            replaced.send(Err(tonic::Status::unavailable("replaced by a session that may be its own")));
            leader.accept().await.0.send(Err(reason.status("the cause")));
            std::future::pending().await
        };
        assert!(
            run_agent_during(settings, scenario)
                .await
                .unwrap_err()
                .to_string()
                .ends_with("refused this node: the cause")
        );
    }
}

#[tokio::test]
async fn only_an_agent_s_certificate_for_this_very_node_will_do() {
    let cluster = TestCluster::new();
    let address = cluster.controller().await.address;
    let as_user = Settings { credentials: cluster.credentials("user"), ..cluster.settings(&address) };
    assert!(matches!(run_agent_during(as_user, std::future::pending()).await, Err(Error::Trust(_))));
    let other = crate::devices::discovery::without_gpus("gpu02".parse().unwrap(), None).unwrap();
    let as_other = Settings { node: NodeSource::Simulated(other), ..cluster.settings(&address) };
    assert!(matches!(run_agent_during(as_other, std::future::pending()).await, Err(Error::WrongNode { .. })));
}
