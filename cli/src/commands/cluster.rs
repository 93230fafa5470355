//! `berth cluster`

use std::cell::Cell;
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use berth_proto::refusal::Reason;
use berth_proto::{Address, CallError, Client, convert, v1};
use clap::Subcommand;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::args::Global;
use crate::client_file::{self, ClientFile};
use crate::failure::{Failure, Kind, Result};
use crate::render::time::rfc3339;
use crate::render::{Report, escape, optional, present, table, word};
use crate::session::{Session, call};
use crate::terminal;

/// `status` rides out an election, but says promptly when there is no quorum.
const ELECTION_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Form a group from running controllers with empty data folders; it needs an operator's certificate
    #[command(after_help = "Example:\n  berth cluster init ctl1:7400 ctl2:7400 ctl3:7400 --config operator-ana.toml")]
    Init {
        /// 1, 3 or 5 controllers, as agents and the others reach them [default: those of the client file]
        #[arg(value_name = "ADDRESS", value_delimiter = ',')]
        addresses: Vec<Address>,
    },
    /// Show the leader and the members; exit with 1 if there is no leader
    #[command(after_help = "Example:\n  berth cluster status --json")]
    Status,
}

pub async fn cluster(global: &Global, command: ClusterCommand) -> Result<ExitCode> {
    let status = match command {
        ClusterCommand::Init { addresses } => {
            let file = ClientFile::read(&client_file::find(global)?.path)?;
            let addresses = if addresses.is_empty() { &file.controllers } else { &addresses };
            let first = Client::new(&addresses[..1], &file.credentials()?, global.timeout);
            init(&first, addresses).await?;
            status_with_leader(&first, global.timeout).await?
        }
        ClusterCommand::Status => {
            status_with_leader(&Session::open(global)?.client, ELECTION_PATIENCE.min(global.timeout)).await?
        }
    };
    terminal::print(global, &status)?;
    if status.members.is_empty() {
        return Err(Failure::failed("the controllers are in no group yet; form one with `berth cluster init`"));
    }
    if status.leader.is_empty() {
        return Err(Failure::failed(
            "there is no leader: more than half of the members must be up and reach each other",
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// `member` must be a client of one of `addresses`.
pub async fn init(member: &Client, addresses: &[Address]) -> Result<()> {
    let request = &v1::InitRequest { addresses: convert::texts(addresses) };
    let tries = Cell::new(0);
    let init = member.cluster(|mut stub| {
        tries.set(tries.get() + 1);
        async move { stub.init(request.clone()).await }
    });
    let Err(error) = init.await else { return Ok(()) };
    // A try of ours whose answer was lost may be what formed it.
    if tries.get() > 1 && matches!(&error, CallError::Refused(status) if Reason::AlreadyInitialised.matches(status)) {
        let members = call!(member.cluster.status(v1::StatusRequest {}))?.members;
        if BTreeSet::from_iter(members.iter().map(|it| &it.address)) == BTreeSet::from_iter(&request.addresses) {
            return Ok(());
        }
    }
    Err(match Failure::from(error) {
        failure if failure.kind == Kind::Unknown => {
            failure.advise("`berth cluster status` shows whether it has formed")
        }
        failure => failure,
    })
}

/// Asks each controller in turn, since one that is cut off knows of no leader.
async fn status_with_leader(client: &Client, patience: Duration) -> Result<v1::ClusterStatus> {
    let deadline = Instant::now() + patience;
    let mut best = v1::ClusterStatus::default();
    loop {
        let status = call!(client.cluster.status(v1::StatusRequest {}))?;
        if !status.members.is_empty() {
            best = status;
        }
        if !best.leader.is_empty() || Instant::now() >= deadline {
            return Ok(best);
        }
        client.move_on();
        sleep(Duration::from_millis(50)).await;
    }
}

impl Report for v1::ClusterStatus {
    fn json(&self) -> Value {
        let member = |member: &v1::Member| {
            json!({
                "id": member.id,
                "address": member.address,
                "role": word(member.role().as_str_name()),
                "reachable": member.reachable,
                "applied": member.applied,
                "version": present(&member.version),
                "term": member.term,
                "snapshot": member.snapshot,
                "purged": member.purged,
            })
        };
        json!({
            "leader": present(&self.leader),
            "members": Value::from_iter(self.members.iter().map(member)),
            "epoch": self.epoch,
            "ledger_time": rfc3339(self.ledger_time),
            "time_disputed": self.time_disputed,
        })
    }

    fn text(&self) -> String {
        let row = |member: &v1::Member| {
            [
                member.address.clone(),
                word(member.role().as_str_name()),
                if member.reachable { "yes" } else { "no" }.to_owned(),
                optional(member.term),
                optional(member.applied),
                member.version.clone(),
                member.id.to_string(),
            ]
        };
        let header = ["ADDRESS", "ROLE", "REACHABLE", "TERM", "APPLIED", "VERSION", "ID"];
        let leader = escape(present(&self.leader).unwrap_or("none"));
        format!("Leader: {leader}\n\n{}", table(header, self.members.iter().map(row)))
    }
}
