//! Three members of etcd with no TLS.

use std::process::Command;
use std::time::Duration;

use berth_harness::{Daemon, wait_for};
use prost::Message;
use tempfile::TempDir;
use tonic::Status;
use tonic::transport::Endpoint;

use crate::grpc::Connection;
use crate::load::{block_on, new_key};

/// About what Berth stores for one booking.
const VALUE_BYTES: usize = 256;

#[derive(Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

#[derive(Message)]
struct MemberStatus {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

pub async fn put(member: &mut Connection) -> Result<(), Status> {
    member.call("/etcdserverpb.KV/Put", Put { key: new_key(), value: vec![b'x'; VALUE_BYTES] }).await
}

async fn status(mut member: Connection) -> Option<MemberStatus> {
    let status = member.call("/etcdserverpb.Maintenance/Status", ());
    tokio::time::timeout(Duration::from_secs(1), status).await.ok()?.ok()
}

pub struct Etcd {
    pub members: Vec<Daemon>,
    _folder: TempDir,
}

fn url(member: usize, port: u16) -> String {
    format!("http://127.1.0.{}:{port}", member + 1)
}

impl Etcd {
    /// Starts etcd with its default timers.
    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let all = Vec::from_iter((0..3).map(|member| format!("m{member}={}", url(member, 2380)))).join(",");
        let start = |member| {
            let (name, clients, peers) = (format!("m{member}"), url(member, 2379), url(member, 2380));
            let mut etcd = Command::new("etcd");
            etcd.current_dir(&folder).args(["--name", &name, "--initial-cluster", &all]);
            etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
            etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
            etcd.args(["--logger", "zap", "--log-level", "error"]).args(flags);
            super::start(folder.path(), &name, etcd)
        };
        Self { members: (0..3).map(start).collect(), _folder: folder }
    }

    /// Opens a new connection to one member.
    pub fn connect(&self, member: usize) -> Connection {
        let endpoint = Endpoint::from_shared(url(member, 2379)).unwrap();
        Connection::over(wait_for("etcd listens", || block_on(endpoint.connect()).ok()))
    }

    /// Waits until all three members name the same leader, and returns its index.
    pub fn leader(&self) -> usize {
        wait_for("etcd has a leader", || {
            let statuses: Vec<_> =
                (0..3).map(|member| block_on(status(self.connect(member)))).collect::<Option<_>>()?;
            let leader = statuses[0].leader;
            if statuses.iter().any(|status| status.leader != leader) {
                return None;
            }
            statuses.iter().position(|it| it.header.as_ref().is_some_and(|header| header.member_id == leader))
        })
    }
}
