//! A cluster of 8 GPUs on 2 nodes, in which a test controls each daemon's disk, clock and network.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use berth_client::{Address, Client};
use berth_proto::v1::{self, cluster_client::ClusterClient};
use nix::sys::signal::Signal;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::history::{CAP, CAPPED_ACCOUNT};
use super::locking_jobs::LockingJobs;
use super::network::{Network, Proxies};
use crate::harness::{Cluster, Daemon, WAIT_TIMEOUT, current_user, eventually, fleet, wait_for};
use crate::support::host_faults::{HostFaults, UnsyncedTail};

/// This is so low that snapshots and log purges happen all through a test.
const SNAPSHOT_ENTRIES: u64 = 10;
/// The port to which the `Moved` fault moves a controller.
const OTHER_PORT: u16 = 7500;
const FIRST_AGENT_HOST: u8 = 101;

pub struct Testbed {
    pub cluster: Cluster,
    /// The disk and clock of each of the cluster's controllers.
    pub hosts: Vec<HostFaults>,
    /// The controllers that should be members.
    pub group: Vec<usize>,
    pub network: Box<dyn Network>,
    pub jobs: Arc<LockingJobs>,
    planted: String,
    channels: Vec<Channel>,
    runtime: Runtime,
}

/// A group in which every member answers, votes and has caught up.
pub struct SettledGroup {
    pub leader: usize,
    pub term: u64,
}

impl Testbed {
    pub fn start() -> Self {
        Self::three_controllers(Proxies::new(), "")
    }

    /// Starts a group of three. Every daemon gets `planted` as its `BERTH_PLANTED`.
    pub fn three_controllers(network: impl Network + 'static, planted: &str) -> Self {
        Self::new(Box::new(network), 3, format!("snapshot_entries = {SNAPSHOT_ENTRIES}"), planted)
    }

    /// Starts a group of one, in which no election or snapshot comes between the steps of a test.
    pub fn one_controller(planted: &str) -> Self {
        Self::new(Box::new(Proxies::new()), 1, String::new(), planted)
    }

    fn new(network: Box<dyn Network>, controllers: usize, tuning: String, planted: &str) -> Self {
        let mut cluster = Cluster::empty();
        cluster.tuning = tuning;
        let jobs = Arc::new(LockingJobs::in_folder(cluster.path("jobs")));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (hosts, group, channels) = Default::default();
        let mut testbed = Self { cluster, hosts, group, network, jobs, planted: planted.into(), channels, runtime };
        testbed.group = (0..controllers).map(|_| testbed.start_new_controller()).collect();
        testbed.cluster.cli.ok("cluster init --timeout 60");
        testbed
            .cluster
            .add_fleet(&format!("{}[policy.accounts.{CAPPED_ACCOUNT}]\ncaps = {{ gpus = {CAP} }}\n", fleet(2, 4)));
        for agent in 0..testbed.cluster.agents.len() {
            let address = SocketAddrV4::new(testbed.agent_host(agent), testbed.address(0).port());
            let daemon = &mut testbed.cluster.agents[agent];
            testbed.network.attach(daemon, address);
            daemon.command.env("BERTH_PLANTED", planted);
            daemon.start();
        }
        testbed.cluster.await_agents();
        testbed
    }

    /// Starts a controller that is in no group yet, and returns its index.
    pub fn start_new_controller(&mut self) -> usize {
        let index = self.cluster.controllers.len();
        let address = self.address(index);
        let daemon = self.cluster.add_controller();
        self.hosts.push(HostFaults::attach(daemon));
        self.network.attach(daemon, address);
        self.network.open_port(SocketAddrV4::new(*address.ip(), OTHER_PORT));
        daemon.command.env("BERTH_PLANTED", &self.planted);
        daemon.start();
        let _inside = self.runtime.enter();
        self.channels
            .push(self.cluster.credentials("operator", &current_user()).channel(&address.to_string().parse().unwrap()));
        index
    }

    pub fn controller(&mut self, index: usize) -> &mut Daemon {
        &mut self.cluster.controllers[index]
    }

    pub fn address(&self, controller: usize) -> SocketAddrV4 {
        self.cluster.address(controller).parse().unwrap()
    }

    pub fn other_address(&self, controller: usize) -> SocketAddrV4 {
        SocketAddrV4::new(*self.address(controller).ip(), OTHER_PORT)
    }

    pub fn agent_host(&self, agent: usize) -> Ipv4Addr {
        let [a, b, c, _] = self.address(0).ip().octets();
        Ipv4Addr::new(a, b, c, FIRST_AGENT_HOST + agent as u8)
    }

    pub fn others(&self, controller: usize) -> Vec<usize> {
        self.group.iter().copied().filter(|&member| member != controller).collect()
    }

    pub fn runtime(&self) -> Handle {
        self.runtime.handle().clone()
    }

    pub fn channels(&self) -> Vec<Channel> {
        self.group.iter().map(|&member| self.channels[member].clone()).collect()
    }

    fn client(&self) -> Client {
        let addresses: Vec<Address> = self.group.iter().map(|&at| self.cluster.address(at).parse().unwrap()).collect();
        Client::new(&addresses, &self.cluster.credentials("operator", &current_user()), WAIT_TIMEOUT)
    }

    /// Makes an operator's call, and retries until it is answered. Panics if it is refused.
    #[track_caller]
    pub fn call_leader<T, F>(&self, call: impl Fn(ClusterClient<Channel>) -> F) -> T
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.runtime.block_on(async { self.client().cluster(call).await }).unwrap()
    }

    /// Makes one call to one controller. `None` if it fails or times out.
    pub fn call_once<T, F>(&self, controller: usize, call: impl FnOnce(ClusterClient<Channel>) -> F) -> Option<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let stub = ClusterClient::new(self.channels[controller].clone());
        let reply = self.runtime.block_on(async { timeout(Duration::from_secs(10), call(stub)).await });
        Some(reply.ok()?.ok()?.into_inner())
    }

    pub fn status(&self, controller: usize) -> Option<v1::ClusterStatus> {
        self.call_once(controller, |mut stub| async move { stub.status(v1::StatusRequest {}).await })
    }

    /// The status of `member`, as the controller `asked` reports it.
    pub fn member(&self, member: usize, asked: usize) -> Option<v1::Member> {
        self.status(asked)?.members.into_iter().find(|found| found.address == self.cluster.address(member))
    }

    /// True if the controller can serve a linearizable read, which takes a leader with a quorum.
    pub fn has_quorum(&self, controller: usize) -> bool {
        self.call_once(controller, |mut stub| async move { stub.get_policy(v1::GetPolicyRequest::default()).await })
            .is_some()
    }

    #[track_caller]
    pub fn await_settled(&self) -> SettledGroup {
        wait_for("the group has settled", || {
            self.group.iter().all(|&member| self.has_quorum(member)).then_some(())?;
            let status = self.status(self.group[0])?;
            let leader = *self.group.iter().find(|&&member| self.cluster.address(member) == status.leader)?;
            let term = status.members[0].term?;
            let votes = |member: &v1::Member| member.term == Some(term) && member.role() != v1::member::Role::Learner;
            (status.members.len() == self.group.len() && status.members.iter().all(votes))
                .then_some(SettledGroup { leader, term })
        })
    }

    /// Waits until every node has reported to a restored ledger. Only then does the ledger call an id unknown.
    #[track_caller]
    pub fn await_recovery(&self) {
        self.cluster.await_agents();
        self.cluster.cli.refuses("show 0 --timeout 60", 1, "there is no allocation 0");
    }

    #[track_caller]
    pub fn hand_leadership_to(&self, successor: usize) {
        eventually("the chosen controller leads", || {
            let request = v1::TransferLeadershipRequest { member: self.cluster.address(successor), from_member: None };
            self.call_once(successor, |mut stub| async move { stub.transfer_leadership(request).await });
            self.await_settled().leader == successor
        });
    }

    /// Lists every allocation, ended ones too. It starts over unless all pages have the same revision.
    pub fn ledger(&self) -> v1::ListResponse {
        let read = async || {
            let (client, mut ledger) = (self.client(), None::<v1::ListResponse>);
            loop {
                let page_token = ledger.as_ref().map(|so_far| so_far.next_page_token.clone()).unwrap_or_default();
                let request =
                    &v1::ListRequest { include_ended: true, page_size: 5000, page_token, ..Default::default() };
                let mut page =
                    client.allocations(|mut stub| async move { stub.list(request.clone()).await }).await.unwrap();
                if let Some(so_far) = ledger {
                    (so_far.revision == page.revision).then_some(())?;
                    page.allocations.splice(..0, so_far.allocations);
                }
                if page.next_page_token.is_empty() {
                    return Some(page);
                }
                ledger = Some(page);
            }
        };
        wait_for("the ledger stands still", || self.runtime.block_on(read()))
    }

    /// Freezes all controllers before it kills any, so that none can react to the death of another.
    pub fn kill_all(&mut self) {
        self.group.iter().for_each(|&member| self.cluster.controllers[member].signal(Signal::SIGSTOP));
        self.group.iter().for_each(|&member| self.cluster.controllers[member].kill());
    }

    pub fn start_all(&mut self) {
        self.group.iter().for_each(|&member| self.cluster.controllers[member].start());
    }

    /// Cuts the power of all controllers and brings it back. Returns how many bytes of their logs were lost.
    pub fn cut_power(&mut self, tail: UnsyncedTail) -> u64 {
        self.kill_all();
        let lost = self.group.iter().map(|&member| self.hosts[member].lose_unsynced(tail)).sum();
        self.start_all();
        lost
    }

    /// Keeps a controller down until the others have purged the log entries that it needs, and restarts it. Returns
    /// true if it then installed a snapshot.
    pub fn force_snapshot_transfer(&mut self, victim: usize, mut write: impl FnMut()) -> bool {
        let installs = |testbed: &Self| {
            testbed.cluster.controllers[victim].log().matches("installing the leader's snapshot").count()
        };
        self.controller(victim).kill();
        let (before, others) = (installs(self), self.others(victim));
        eventually("the others have a leader", || self.has_quorum(others[0]));
        let applied = wait_for("a member answers", || self.member(others[0], others[0])?.applied);
        eventually("the others have purged their logs", || {
            write();
            others.iter().all(|&other| self.member(other, other).and_then(|member| member.purged) > Some(applied + 5))
        });
        self.controller(victim).start();
        self.await_settled();
        installs(self) > before
    }
}
