//! A cluster set up by hand, as an operator would: certificates, settings files, daemons, `cluster init`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_client::{Address, Client, Credentials};
use tempfile::TempDir;

use super::{Cli, Daemon, current_user, eventually, wait_for};

const PORT: u16 = 7400;
const MAX_CONTROLLERS: usize = 9;
/// A debug build on a busy machine can take longer than the default heartbeat to answer one.
const UNOPTIMISED_TIMERS: &str = "heartbeat_ms = 200\nelection_min_ms = 400\nelection_max_ms = 460";

pub struct Cluster {
    pub controllers: Vec<Daemon>,
    pub agents: Vec<Daemon>,
    /// The operator, who is this Unix user. The client file names every controller added so far.
    pub cli: Cli,
    /// The `[tuning]` table of controllers added from now on.
    pub tuning: String,
    /// Each cluster has loopback addresses of its own, so no two tests want one port.
    pub network: String,
    folder: TempDir,
}

impl Cluster {
    /// Starts a cluster with an agent for each node of the fleet file `fleet`, under that file's policy.
    pub fn start(controllers: usize, fleet: &str) -> Self {
        Self::start_tuned(controllers, fleet, "")
    }

    /// Like [`Self::start`], with `tuning` added to each controller's `[tuning]` table.
    pub fn start_tuned(controllers: usize, fleet: &str, tuning: &str) -> Self {
        let mut cluster = Self::empty();
        cluster.tuning = tuning.into();
        (0..controllers).for_each(|_| cluster.add_controller().start());
        cluster.init_with_fleet(fleet);
        cluster
    }

    /// Forms a group of the controllers, which must be running, and starts an agent for each node of `fleet`.
    pub fn init_with_fleet(&mut self, fleet: &str) {
        self.cli.ok("cluster init --timeout 60");
        self.add_fleet(fleet);
        self.agents.iter_mut().for_each(Daemon::start);
        self.await_agents();
    }

    /// Makes a CA and an operator's certificate, and no daemon yet.
    pub fn empty() -> Self {
        let folder = tempfile::Builder::new().prefix("berth-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let cli = Cli { config: Some(folder.path().join("client.toml")), ..Cli::in_folder(folder.path()) };
        cli.ok("cert init");
        cli.ok(&format!("cert issue --role operator --name {}", current_user()));
        let network = format!("127.{}.{}", fastrand::u8(2..255), fastrand::u8(..));
        Self { controllers: Vec::new(), agents: Vec::new(), cli, tuning: String::new(), network, folder }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// A file's contents; empty if it does not exist.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Submits a batch job that starts in this cluster's folder.
    #[track_caller]
    pub fn submit(&self, flags: &str, script: &str) -> u64 {
        self.cli.id(&format!("submit {flags} --wrap {}", shlex::try_quote(script).unwrap()))
    }

    /// Submits a job that adds a line to `NAME.runs`, waits for the file `NAME.go`, and exits with `status`.
    /// Returns once it runs.
    #[track_caller]
    pub fn start_job(&self, flags: &str, name: &str, status: u8) -> u64 {
        let id = self.submit(
            flags,
            &format!("echo $$ >>{name}.runs; until [ -e {name}.go ]; do sleep 0.1; done; exit {status}"),
        );
        eventually("the job runs", || !self.read(&format!("{name}.runs")).is_empty());
        id
    }

    #[track_caller]
    pub fn await_node(&self, name: &str, state: &str) {
        let matches = |node: &serde_json::Value| node["name"] == name && node["state"] == state;
        eventually(&format!("node {name} is {state}"), || self.cli.rows("nodes").iter().any(matches));
    }

    pub fn address(&self, controller: usize) -> String {
        format!("{}.{}:{PORT}", self.network, controller + 1)
    }

    pub fn addresses(&self) -> Vec<String> {
        (0..self.controllers.len()).map(|controller| self.address(controller)).collect()
    }

    fn certificate_settings(role: &str, name: &str) -> String {
        format!("ca = 'certs/ca.pem'\ncert = 'certs/{role}-{name}.pem'\nkey = 'certs/{role}-{name}.key'\n")
    }

    /// Adds a controller with an empty data folder, but does not start it.
    pub fn add_controller(&mut self) -> &mut Daemon {
        let index = self.controllers.len();
        assert!(index < MAX_CONTROLLERS);
        let (name, address) = (format!("ctl{}", index + 1), self.address(index));
        self.cli.ok(&format!("cert issue --role controller --name {name} --host {}.{}", self.network, index + 1));
        let certificates = Self::certificate_settings("controller", &name);
        let timers = if cfg!(debug_assertions) { UNOPTIMISED_TIMERS } else { "" };
        let settings =
            format!("data = '{name}'\nlisten = '{address}'\n{certificates}[tuning]\n{timers}\n{}\n", self.tuning);
        self.write(&format!("{name}.toml"), &settings);
        let command = self.cli.command(&format!("controller --config {name}.toml"));
        self.controllers.push(Daemon::new(&name, self.path(&name), command));
        self.client_file("client.toml", "operator", &current_user(), &self.addresses());
        &mut self.controllers[index]
    }

    /// Adds an agent, but does not start it. `settings` are further lines for its settings file.
    pub fn add_agent(&mut self, name: &str, settings: &str) -> &mut Daemon {
        self.cli.ok(&format!("cert issue --role agent --name {name}"));
        let (controllers, certificates, user) =
            (self.addresses(), Self::certificate_settings("agent", name), current_user());
        let settings = format!(
            "data = '{name}'\ncontrollers = {controllers:?}\nallow_users = ['{user}']\n{certificates}{settings}"
        );
        self.write(&format!("{name}.toml"), &settings);
        let command = self.cli.command(&format!("agent --config {name}.toml"));
        self.agents.push_mut(Daemon::new(name, self.path(name), command))
    }

    /// Sets the file's policy, and adds an agent for each of its nodes, ready to start.
    pub fn add_fleet(&mut self, fleet: &str) {
        if fleet.is_empty() {
            return;
        }
        self.write("fleet.toml", fleet);
        let file = berth_formats::fleet::parse(fleet).unwrap();
        for node in file.nodes() {
            self.add_agent(node.name.as_str(), "fleet = 'fleet.toml'\n");
        }
        if file.policy.is_some() {
            self.set_policy(fleet);
        }
    }

    pub fn set_policy(&self, file: &str) {
        let policy = Some((&berth_formats::fleet::parse_policy(file).unwrap()).into());
        let request = &berth_proto::v1::SetPolicyRequest { key: "policy".into(), policy };
        let set =
            async { self.client().cluster(|mut stub| async move { stub.set_policy(request.clone()).await }).await };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(set).unwrap();
    }

    /// Waits until every agent has a session.
    #[track_caller]
    pub fn await_agents(&self) {
        eventually("every agent is connected", || {
            let nodes = self.cli.rows("nodes --timeout 60");
            let connected = |name: &str| nodes.iter().any(|node| node["name"] == name && !node["load"].is_null());
            self.agents.iter().all(|agent| connected(&agent.name))
        });
    }

    /// Waits for a leader, and returns its index in `controllers`.
    #[track_caller]
    pub fn leader(&self) -> usize {
        wait_for("there is a leader", || {
            let status: serde_json::Value = serde_json::from_str(&self.cli.run("cluster status --json").stdout).ok()?;
            self.addresses().iter().position(|address| status["leader"] == **address)
        })
    }

    /// Waits until every member answers, and returns the highest Raft term.
    #[track_caller]
    pub fn term(&self) -> u64 {
        wait_for("every member answers", || {
            let status = self.cli.json("cluster status --timeout 60");
            let terms = status["members"].as_array()?.iter().map(|member| member["term"].as_u64());
            terms.collect::<Option<Vec<_>>>()?.into_iter().max()
        })
    }

    fn client_file(&self, file: &str, role: &str, name: &str, controllers: &[String]) -> Cli {
        let settings = format!("controllers = {controllers:?}\n{}", Self::certificate_settings(role, name));
        Cli { config: Some(self.write(file, &settings)), ..self.cli.clone() }
    }

    /// The operator's CLI, set up to call only this controller.
    pub fn cli_through(&self, controller: usize) -> Cli {
        let (file, address) = (format!("through-{controller}.toml"), self.address(controller));
        Cli { remembers_members: false, ..self.client_file(&file, "operator", &current_user(), &[address]) }
    }

    /// Issues a certificate to another person, and returns that person's CLI.
    pub fn cli_as(&self, role: &str, name: &str) -> Cli {
        self.cli.ok(&format!("cert issue --role {role} --name {name}"));
        self.client_file(&format!("{role}-{name}.toml"), role, name, &self.addresses())
    }

    pub fn credentials(&self, role: &str, name: &str) -> Credentials {
        let file = |extension| self.path(format!("certs/{role}-{name}.{extension}"));
        Credentials::load(&self.path("certs/ca.pem"), &file("pem"), &file("key")).unwrap()
    }

    /// The operator's gRPC client. Call it inside a tokio runtime.
    pub fn client(&self) -> Client {
        let addresses: Vec<Address> = self.addresses().iter().map(|address| address.parse().unwrap()).collect();
        Client::new(&addresses, &self.credentials("operator", &current_user()), Duration::from_secs(60))
    }
}

impl Drop for Cluster {
    /// Jobs outlive their agent by design, so they must be stopped separately.
    fn drop(&mut self) {
        for agent in &mut self.agents {
            agent.kill();
            let _ = berth_agent::stop_jobs(&agent.data);
        }
    }
}

/// A fleet file of identical nodes, named from `n1` up, with 8 cores each.
pub fn fleet(nodes: u32, gpus: u32) -> String {
    let gpus = if gpus == 0 { String::new() } else { format!("gpus = [{{ type = \"h100\", count = {gpus} }}]\n") };
    format!("[[nodes]]\nnames = \"n[1-{nodes}]\"\nsockets = 2\ncores_per_socket = 4\nmemory_mib = 8192\n{gpus}")
}
