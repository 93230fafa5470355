//! Three Nomad servers with no TLS, and no scheduler threads: a submit is only stored, which is its fastest.

use std::process::Command;

use berth_harness::{Daemon, wait_for};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::http::{CallError, Connection, require_number};
use super::{JOB_MEMORY_MIB, JOB_SCRIPT};
use crate::load::{block_on, new_key};

pub struct Nomad {
    leader: String,
    _servers: Vec<Daemon>,
    _folder: TempDir,
}

impl Nomad {
    pub fn start() -> Self {
        let (folder, hosts) = (tempfile::tempdir().unwrap(), ["127.1.1.1", "127.1.1.2", "127.1.1.3"]);
        let start = |(number, host): (usize, &&str)| {
            let name = format!("s{number}");
            let settings = json!({
                "name": name, "data_dir": folder.path().join(&name), "bind_addr": host, "log_level": "ERROR",
                "advertise": { "http": host, "rpc": host, "serf": host },
                "disable_update_check": true,
                "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
                "limits": { "http_max_conns_per_client": 0 },
                "server": {
                    "enabled": true, "bootstrap_expect": 3, "num_schedulers": 0,
                    "server_join": { "retry_join": hosts, "retry_interval": "1s" },
                },
            });
            let file = folder.path().join(format!("{name}.json"));
            std::fs::write(&file, settings.to_string()).unwrap();
            let mut nomad = Command::new("nomad");
            nomad.args(["agent", "-config"]).arg(file);
            super::start(folder.path(), &name, nomad)
        };
        let servers = hosts.iter().enumerate().map(start).collect();
        let ask = async || {
            let leader = open(hosts[0]).await?.call("GET", "/v1/status/leader", String::new()).await.ok()?;
            let leader = leader.as_str()?.split_once(':')?.0.to_owned();
            submit(&mut open(&leader).await?).await.ok().map(|()| leader)
        };
        Self { leader: wait_for("Nomad takes a job", || block_on(ask())), _servers: servers, _folder: folder }
    }

    pub fn connect(&self) -> Connection {
        block_on(open(&self.leader)).unwrap()
    }
}

async fn open(host: &str) -> Option<Connection> {
    let stream = TcpStream::connect((host, 4646)).await.ok()?;
    stream.set_nodelay(true).unwrap();
    Some(Connection::over(stream).await)
}

pub async fn submit(connection: &mut Connection) -> Result<(), CallError> {
    let task = json!({
        "Name": "t", "Driver": "raw_exec", "Config": { "command": "/bin/sh", "args": ["-c", JOB_SCRIPT] },
        "Env": { "PATH": "/usr/bin:/bin" }, "Resources": { "Cores": 1, "MemoryMB": JOB_MEMORY_MIB },
    });
    let job = json!({ "ID": new_key(), "Type": "batch", "TaskGroups": [{ "Name": "g", "Tasks": [task] }] });
    let answer = connection.call("PUT", "/v1/jobs", json!({ "Job": job }).to_string()).await?;
    require_number(answer, "JobModifyIndex")
}
