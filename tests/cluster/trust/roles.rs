//! Every RPC in every role, at the leader and through a follower.

use std::cell::Cell;
use std::collections::BTreeSet;

use berth_client::trust::{self, CredentialSource, PrivateKey};
use berth_client::{CONTROLLER_DNS_NAME, Credentials};
use berth_ledger::Span;
use berth_proto::convert::{duration, timestamp};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use prost::Message;
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::raw_grpc;
use crate::harness::{Cli, Cluster, current_user, eventually, wait_for};

use Caller::*;
use Code::{InvalidArgument, NotFound, Unavailable};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Anonymous,
    /// Owns every allocation here.
    User,
    OtherUser,
    /// The user's running job.
    Job,
    /// The agent of the node on which that job runs.
    Agent,
    OtherAgent,
    Login,
    Operator,
    Controller,
}

const EVERYONE: &[Caller] = &[Anonymous, User, OtherUser, Job, Agent, OtherAgent, Login, Operator, Controller];
const CERTIFIED: &[Caller] = &[User, OtherUser, Job, Agent, OtherAgent, Login, Operator, Controller];
const RENEWABLE: &[Caller] = &[User, OtherUser, Agent, OtherAgent, Login, Operator, Controller];
const PEOPLE: &[Caller] = &[User, OtherUser, Job, Operator];
const OWNER_OR_OPERATOR: &[Caller] = &[User, Job, Operator];
const OWNER: &[Caller] = &[User, Job];
const OPERATOR: &[Caller] = &[Operator];
const AGENTS: &[Caller] = &[Agent, OtherAgent];
const CONTROLLER: &[Caller] = &[Controller];

const DONE: &[Code] = &[Code::Ok];
const TOKEN: &[u8] = b"a token's secret";
/// The secrets in each job's script, environment and output, each with the only call that may show it.
const SECRETS: [(&str, &str); 3] = [
    ("script-secret", "berth.v1.Cluster/Backup"),
    ("environment-secret", "berth.v1.Cluster/Backup"),
    ("output-secret", "berth.v1.Allocations/Logs"),
];

/// The method, who may call it, what they get, and the request. All others must be turned away.
/// A request that would harm the cluster is one that fails just after the check of who is calling.
type Row = (&'static str, &'static [Caller], &'static [Code], fn(&Fixture) -> Vec<u8>);

#[rustfmt::skip]
const TABLE: &[Row] = &[
    ("berth.v1.Allocations/Create", PEOPLE, DONE, |f| f.reservation().encode_to_vec()),
    ("berth.v1.Allocations/BatchCreate", PEOPLE, DONE, |f| v1::BatchCreateRequest { requests: vec![f.reservation()] }.encode_to_vec()),
    ("berth.v1.Allocations/Get", PEOPLE, DONE, |f| v1::GetRequest { id: f.job, ..Default::default() }.encode_to_vec()),
    ("berth.v1.Allocations/List", PEOPLE, DONE, empty),
    ("berth.v1.Allocations/Watch", PEOPLE, DONE, |_| v1::WatchRequest { after: Some(0), filter: None }.encode_to_vec()),
    ("berth.v1.Allocations/GetUsage", PEOPLE, DONE, empty),
    ("berth.v1.Allocations/CancelMatching", PEOPLE, &[InvalidArgument], empty),
    ("berth.v1.Allocations/Plan", PEOPLE, DONE, empty),
    ("berth.v1.Allocations/Cancel", OWNER_OR_OPERATOR, DONE, |f| v1::CancelRequest { key: f.unique_name(), id: f.waiting_job(""), ..Default::default() }.encode_to_vec()),
    ("berth.v1.Allocations/Hold", OWNER_OR_OPERATOR, DONE, |f| v1::HoldRequest { key: f.unique_name(), id: f.waiting_job("") }.encode_to_vec()),
    ("berth.v1.Allocations/Release", OWNER_OR_OPERATOR, DONE, |f| v1::ReleaseRequest { key: f.unique_name(), id: f.waiting_job("--hold") }.encode_to_vec()),
    ("berth.v1.Allocations/Update", OWNER_OR_OPERATOR, DONE, |f| v1::UpdateRequest { key: f.unique_name(), id: f.job, name: f.unique_name(), ..Default::default() }.encode_to_vec()),
    ("berth.v1.Allocations/Extend", OWNER_OR_OPERATOR, DONE, Fixture::extend),
    ("berth.v1.Allocations/Requeue", OWNER_OR_OPERATOR, DONE, |f| v1::RequeueRequest { key: f.unique_name(), id: f.cancelled_job(), hold: false }.encode_to_vec()),
    ("berth.v1.Allocations/Exec", OWNER, DONE, Fixture::exec),
    ("berth.v1.Allocations/ExecInherited", OWNER, DONE, Fixture::exec_inherited),
    ("berth.v1.Allocations/Logs", OWNER, DONE, |f| v1::LogsRequest { id: f.job, ..Default::default() }.encode_to_vec()),
    ("berth.v1.Allocations/SendInput", OWNER, DONE, |f| v1::Input { target: Some(v1::input::Target { id: f.job, ..Default::default() }), ..Default::default() }.encode_to_vec()),

    ("berth.v1.Fleet/ListNodes", PEOPLE, DONE, empty),
    ("berth.v1.Fleet/Drain", OPERATOR, DONE, |f| f.drain_request("n2")),
    ("berth.v1.Fleet/Resume", OPERATOR, DONE, |f| f.drain_request("n2")),
    ("berth.v1.Fleet/DeclareDead", OPERATOR, &[NotFound], |f| f.drain_request("n9")),
    ("berth.v1.Fleet/RemoveNode", OPERATOR, &[NotFound], |f| f.drain_request("n9")),

    ("berth.v1.Cluster/Status", PEOPLE, DONE, empty),
    ("berth.v1.Cluster/Audit", PEOPLE, DONE, empty),
    ("berth.v1.Cluster/GetPolicy", PEOPLE, DONE, empty),
    ("berth.v1.Cluster/GetGraph", PEOPLE, DONE, empty),
    ("berth.v1.Cluster/Backup", OPERATOR, DONE, empty),
    ("berth.v1.Cluster/Init", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/Restore", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/SetPolicy", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/SetGraph", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/AddMember", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/RemoveMember", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/ReplaceMember", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/MoveMember", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Cluster/TransferLeadership", OPERATOR, &[NotFound], |_| v1::TransferLeadershipRequest { member: "1".into(), from_member: None }.encode_to_vec()),
    ("berth.v1.Cluster/AcceptTime", OPERATOR, &[InvalidArgument], empty),

    ("berth.v1.Trust/Join", EVERYONE, DONE, |f| v1::JoinRequest { secret: TOKEN.into(), name: f.unique_name(), public_key: PrivateKey::generate().public_key(), hosts: vec![] }.encode_to_vec()),
    ("berth.v1.Trust/Renew", RENEWABLE, DONE, empty),
    ("berth.v1.Trust/Vouch", &[Agent, Login], DONE, |f| v1::VouchRequest { user: current_user(), public_key: PrivateKey::generate().public_key(), job: f.job }.encode_to_vec()),
    ("berth.v1.Trust/CreateToken", OPERATOR, DONE, |_| token().encode_to_vec()),
    ("berth.v1.Trust/RevokeToken", OPERATOR, DONE, |_| v1::RevokeTokenRequest { id: "00000000".into() }.encode_to_vec()),
    ("berth.v1.Trust/Revoke", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Trust/Entrust", OPERATOR, &[InvalidArgument], empty),
    ("berth.v1.Trust/FinishRotation", OPERATOR, DONE, empty),
    ("berth.v1.Trust/GetTrust", OPERATOR, DONE, empty),
    ("berth.v1.Trust/ListActions", OPERATOR, DONE, empty),

    ("berth.v1.Agents/Session", AGENTS, &[InvalidArgument, Unavailable], empty),
    ("berth.v1.Agents/SendOutput", AGENTS, &[NotFound], empty),
    ("berth.v1.Agents/ReceiveInput", AGENTS, &[NotFound], empty),

    // An empty request is for a member with the id 0.
    ("berth.raft.Peer/Append", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/Vote", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/InstallSnapshot", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/TakeOver", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/ProbeLeader", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/ReadIndex", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/Relay", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/RequestOutput", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/Record", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/NoteHolder", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/Compare", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Peer/Rebuild", CONTROLLER, &[Unavailable], empty),
    ("berth.raft.Upgrade/Meet", CONTROLLER, DONE, empty),
    ("berth.raft.Peer/Identify", CONTROLLER, DONE, empty),

    ("grpc.health.v1.Health/Check", CERTIFIED, DONE, empty),
    ("grpc.health.v1.Health/Watch", CERTIFIED, DONE, empty),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", CERTIFIED, &[InvalidArgument], empty),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", CERTIFIED, &[InvalidArgument], empty),
];

fn empty(_: &Fixture) -> Vec<u8> {
    Vec::new()
}

fn token() -> v1::CreateTokenRequest {
    let ttl = Some(duration(Span::from_secs(3600)));
    v1::CreateTokenRequest { digest: trust::digest(TOKEN), role: "agent".into(), names: vec![], ttl }
}

struct Fixture {
    cluster: Cluster,
    user: Cli,
    job: u64,
    count: Cell<u64>,
}

impl Fixture {
    const JOB: &str = "submit --export ALL,A=environment-secret job.sh";

    fn new() -> Self {
        let mut cluster = Cluster::start_entrusted(3);
        let token = cluster.token("");
        ["n1", "n2"].into_iter().for_each(|name| cluster.join_agent(&token, name));
        cluster
            .write("job.sh", "#!/bin/sh\n# script-secret\nprintf 'output-%s\\n' secret\ntouch began\nexec sleep 900\n");
        let user = cluster.cli_as("user", &current_user());
        let job = user.id(&Self::JOB.replace("job.sh", "-w n1 job.sh"));
        eventually("the job runs", || cluster.path("began").exists());
        for (role, name) in [("user", "bo"), ("operator", "olga"), ("login", "login1")] {
            cluster.cli.ok(&format!("cert issue --role {role} --name {name}"));
        }
        Self { cluster, user, job, count: Cell::new(0) }
    }

    fn dial(&self, caller: Caller, controller: usize) -> Channel {
        let cluster = &self.cluster;
        let credentials = match caller {
            Anonymous => return raw_grpc::dial_without_certificate(cluster, controller, CONTROLLER_DNS_NAME),
            User => cluster.credentials("user", &current_user()),
            OtherUser => cluster.credentials("user", "bo"),
            Job => {
                Credentials::open(CredentialSource::Socket { path: cluster.path("n1/jobs.sock"), job: self.job })
                    .unwrap()
                    .0
            }
            Agent => cluster.joined_credentials("n1/tls"),
            OtherAgent => cluster.joined_credentials("n2/tls"),
            Login => cluster.credentials("login", "login1"),
            Operator => cluster.credentials("operator", "olga"),
            Controller => cluster.credentials("controller", "ctl1"),
        };
        cluster.dial(controller, &credentials)
    }

    fn unique_name(&self) -> String {
        format!("fresh{}", self.count.replace(self.count.get() + 1))
    }

    fn reservation(&self) -> v1::CreateRequest {
        let start = Some(v1::request::Start::NotBefore(timestamp(trust::now() + Span::from_days(2))));
        let request = Some(v1::Request { start, ..Default::default() });
        v1::CreateRequest { key: self.unique_name(), request, ..Default::default() }
    }

    fn waiting_job(&self, flags: &str) -> u64 {
        self.user.id(&Self::JOB.replace("job.sh", &format!("--timeout 60 --begin now+24h {flags} job.sh")))
    }

    fn cancelled_job(&self) -> u64 {
        let id = self.waiting_job("");
        self.user.ok(&format!("cancel {id} --timeout 60"));
        id
    }

    fn extend(&self) -> Vec<u8> {
        let until = Some(timestamp(trust::now() + Span::from_secs(7200 + self.count.get())));
        v1::ExtendRequest { key: self.unique_name(), id: self.job, until, by: None }.encode_to_vec()
    }

    fn exec(&self) -> Vec<u8> {
        let work = Some(v1::Work { arguments: vec!["true".into()], directory: "/".into(), ..Default::default() });
        v1::ExecRequest { key: self.unique_name(), id: self.job, work, ..Default::default() }.encode_to_vec()
    }

    fn exec_inherited(&self) -> Vec<u8> {
        let v1::ExecRequest { key, id, work, .. } = Message::decode(&*self.exec()).unwrap();
        let inherit = Some(v1::exec_inherited_request::Inherit::LikeRun(Default::default()));
        v1::ExecInheritedRequest { key, id, work, inherit }.encode_to_vec()
    }

    /// The other maintenance requests use the same field numbers, so this message serves for them too.
    fn drain_request(&self, node: &str) -> Vec<u8> {
        let (key, node, reason) = (self.unique_name(), node.into(), "a trial".into());
        v1::DrainRequest { key, node, reason, ..Default::default() }.encode_to_vec()
    }
}

/// Returns all replies, or only the first if the stream has no end.
async fn call(channel: Channel, caller: Caller, method: &str, message: Vec<u8>) -> Result<Vec<u8>, Status> {
    let mut request = Request::new(futures::stream::iter([message]));
    if caller != Controller {
        // Only a controller is believed when it says this.
        request.metadata_mut().insert("berth-on-behalf-of", "operator:olga".parse().unwrap());
    }
    let (mut replies, mut all) = (raw_grpc::call(channel, &format!("/{method}"), request).await?, Vec::new());
    while let Some(reply) = replies.message().await? {
        all.extend(reply);
        if method.ends_with("/Watch") || method.ends_with("/SendInput") {
            break;
        }
    }
    Ok(all)
}

#[test]
fn the_table_has_every_rpc() {
    let descriptors = [
        berth_proto::DESCRIPTORS,
        berth_controller::PEER_DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let served = descriptors.into_iter().flat_map(|set| berth_proto::methods(set).unwrap());
    let served = BTreeSet::from_iter(served.map(|(path, _)| path));
    let listed = BTreeSet::from_iter(TABLE.iter().map(|(method, ..)| format!("/{method}")));
    let mismatched = Vec::from_iter(served.symmetric_difference(&listed));
    assert!(mismatched.is_empty(), "say in the table who may call {mismatched:?}");
}

#[test]
fn each_rpc_answers_its_roles_and_no_other_and_shows_no_secret() {
    let (fixture, runtime) = (Fixture::new(), Runtime::new().unwrap());
    let _inside = runtime.enter();
    let client = fixture.cluster.client();
    runtime.block_on(client.trust(|mut stub| async move { stub.create_token(token()).await })).unwrap();
    let (leader, mut wrong) = (fixture.cluster.leader(), Vec::new());
    for controller in [leader, (leader + 1) % 3] {
        for &caller in EVERYONE {
            let channel = fixture.dial(caller, controller);
            for &(method, allowed, codes, request) in TABLE {
                let (message, is_allowed) = (request(&fixture), allowed.contains(&caller));
                let answer = wait_for(&format!("{method} is answered for {caller:?}"), || {
                    let answer = runtime.block_on(call(channel.clone(), caller, method, message.clone()));
                    let is_transient = |status: &Status| {
                        std::error::Error::source(status).is_some()
                            || status.code() == Unavailable && !codes.contains(&Unavailable)
                    };
                    (!answer.as_ref().is_err_and(is_transient)).then_some(answer)
                });
                let is_right = match &answer {
                    Ok(_) => is_allowed && codes == DONE,
                    Err(status) if is_allowed => codes.contains(&status.code()),
                    Err(status) if caller == Anonymous => Reason::BadCertificate.matches(status),
                    Err(status) => Reason::NotAllowed.matches(status),
                };
                if !is_right {
                    let answer = answer.as_ref().map(Vec::len).map_err(|status| (status.code(), status.message()));
                    wrong.push(format!("{method} as {caller:?} at {controller}: {answer:?}"));
                }
                let shown =
                    answer.map_or_else(|it| it.message().into(), |it| String::from_utf8_lossy(&it).into_owned());
                for (secret, only_by) in SECRETS {
                    if shown.contains(secret) != (is_allowed && method == only_by) {
                        wrong.push(format!("{method} as {caller:?} at {controller}: wrong about {secret}"));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let owners = fixture.cluster.cli.rows("list --all").into_iter().map(|it| it["user"].as_str().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(owners), [current_user(), "bo".into(), "olga".into()].into());
}
