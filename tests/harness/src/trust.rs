//! Clusters that sign their own certificates, and the nodes and people that join them with tokens.

use std::fs;

use berth_client::Credentials;
use tonic::transport::Channel;

use crate::{Cli, Cluster, Daemon, current_user, eventually, fleet};

pub const LOGIN_SOCKET: &str = "login.sock";

impl Cluster {
    /// Starts a group that can sign, and writes a fleet file for `n1` to `n3`. Each controller has its own CA file, as
    /// it would on its own host.
    pub fn start_entrusted(controllers: usize) -> Self {
        let mut cluster = Self::empty();
        for _ in 0..controllers {
            let name = cluster.add_controller().name.clone();
            cluster.write(&format!("{name}-ca.pem"), &cluster.read("certs/ca.pem"));
            cluster.edit(&format!("{name}.toml"), "certs/ca.pem", &format!("{name}-ca.pem"));
        }
        cluster.controllers.iter_mut().for_each(Daemon::start);
        cluster.cli.ok("cluster init --timeout 60");
        cluster.cli.ok("cert entrust --timeout 60");
        cluster.write("fleet.toml", &fleet(3, 1));
        cluster
    }

    #[track_caller]
    pub fn edit(&self, file: &str, from: &str, to: &str) {
        assert!(self.read(file).contains(from), "{file} has no {from:?}");
        self.write(file, &self.read(file).replace(from, to));
    }

    /// Issues a new certificate in place of one that a removal has revoked.
    pub fn reissue(&self, role: &str, name: &str) {
        for extension in ["pem", "key"] {
            fs::remove_file(self.path(format!("certs/{role}-{name}.{extension}"))).unwrap();
        }
        self.cli.ok(&format!("cert issue --role {role} --name {name}"));
    }

    #[track_caller]
    pub fn token(&self, flags: &str) -> String {
        self.cli.ok(&format!("token --timeout 60 {flags}")).trim().to_owned()
    }

    pub fn agent_command(token: &str, name: &str, data: &str) -> String {
        let user = current_user();
        format!("agent --join {token} --name {name} --data {data} --fleet fleet.toml --allow-user {user} --timeout 60")
    }

    #[track_caller]
    pub fn join_agent(&mut self, token: &str, name: &str) {
        self.agents.push(self.cli.spawn(name, &Self::agent_command(token, name, name)));
        self.await_agents();
    }

    /// Joins a person by token, into a folder of their own, and returns their CLI.
    #[track_caller]
    pub fn join_person(&self, role: &str, name: &str) -> Cli {
        let token = self.token(&format!("--role {role} --name {name}"));
        self.cli.ok(&format!("cert join {token} --out {role}-{name} --timeout 60"));
        Cli { config: Some(self.path(format!("{role}-{name}/client.toml"))), ..self.cli.clone() }
    }

    /// Loads the credentials that a join has written to `folder`.
    pub fn joined_credentials(&self, folder: &str) -> Credentials {
        let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|file| self.path(folder).join(file));
        Credentials::load(&ca, &cert, &key).unwrap()
    }

    /// Starts a login node. Returns its daemon, and the CLI of a user there who has no certificate files.
    #[track_caller]
    pub fn login_node(&self) -> (Daemon, Cli) {
        let token = self.token("--role login");
        let line =
            format!("login-node --join {token} --name login1 --data login1 --socket {LOGIN_SOCKET} --timeout 60");
        let daemon = self.cli.spawn("login1", &line);
        eventually("it serves its socket", || daemon.log().contains("serves its users"));
        fs::create_dir(self.path("home")).unwrap();
        (daemon, Cli { config: Some(self.path(LOGIN_SOCKET)), ..Cli::in_folder(&self.path("home")) })
    }

    /// Opens a new connection to one controller. Call it inside a tokio runtime.
    pub fn dial(&self, controller: usize, credentials: &Credentials) -> Channel {
        credentials.channel(&self.address(controller).parse().unwrap())
    }
}
