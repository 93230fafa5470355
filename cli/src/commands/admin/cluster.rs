//! `berth cluster` forms, shows and changes the group of controllers.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::connection::client_file;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::{Session, probe};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::time::local;
use berth_cli_common::{call, terminal};
use berth_client::{Address, CallError, Client, Credentials};
use berth_proto::refusal::Reason;
use berth_proto::{convert, v1};
use clap::Subcommand;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::backup::{backup, restore};
use super::cert::cluster::warn_of_former_member;
use crate::flags::{KeyFlag, StaleFlag};
use crate::output;
use crate::output::cluster::member_problem;

/// How long `status` waits for a leader: long enough for an election, yet short enough to report a lost quorum
/// promptly.
pub const ELECTION_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// Add a controller that runs on an empty data folder; it votes once it has caught up
    #[command(after_help = "Example:\n  berth cluster add ctl4:7400")]
    Add {
        /// The new controller's address, as agents and the other controllers reach it
        address: Address,
    },
    /// Remove a member for good; refused if those left would have no quorum
    #[command(after_help = "Example:\n  berth cluster remove ctl2:7400")]
    Remove {
        /// The member's address or id
        member: String,
    },
    /// Swap a member for a controller on an empty data folder, as after a lost disk, or rebuild one that has withdrawn
    #[command(after_help = "Examples:\n  berth cluster replace ctl2:7400\n  berth cluster replace ctl2:7400 ctl4:7400")]
    Replace {
        /// The old member's address or id
        member: String,
        /// The new controller's address [default: the same]
        address: Option<Address>,
    },
    /// Change the address of a member that has kept its data folder
    #[command(after_help = "Example:\n  berth cluster move ctl2:7400 10.0.0.12:7400")]
    Move {
        /// Its id, or the address that the group has for it
        member: String,
        /// Its new address
        address: Address,
    },
    /// Hand the leadership to another member
    #[command(after_help = "Example:\n  berth cluster transfer ctl2:7400")]
    Transfer {
        /// The new leader's address or id [default: any member that has caught up]
        member: Option<String>,
    },
    /// Write the whole ledger to a checksummed file, while the cluster runs
    #[command(after_help = "Example:\n  berth cluster backup monday.berth")]
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
        #[command(flatten)]
        staleness: StaleFlag,
    },
    /// Form a new group from a backup, on running controllers with empty data folders
    #[command(after_help = "Example:\n  berth cluster restore monday.berth ctl1:7400 ctl2:7400 ctl3:7400")]
    Restore {
        /// A file that `berth cluster backup` wrote
        file: PathBuf,
        /// 1, 3 or 5 controllers [default: those of the client file]
        #[arg(value_name = "ADDRESS", value_delimiter = ',')]
        addresses: Vec<Address>,
        /// Accept a backup that was made under another CA
        #[arg(long)]
        other_ca: bool,
    },
    /// Accept the controllers' clocks after a jump or a long outage, so that bookings start and time limits apply again
    #[command(
        after_help = "Check the clocks in `berth cluster status` first.\n\nExample:\n  berth cluster accept-time"
    )]
    AcceptTime {
        #[command(flatten)]
        key: KeyFlag,
    },
}

pub async fn cluster(global: &GlobalFlags, command: ClusterCommand) -> Result<ExitCode> {
    let is_status = matches!(command, ClusterCommand::Status);
    let is_restore = matches!(command, ClusterCommand::Restore { .. });
    let is_leaving = matches!(command, ClusterCommand::Remove { .. } | ClusterCommand::Replace { .. });
    let open = || Session::open(global).map(|session| session.client);
    let status = match command {
        ClusterCommand::Init { addresses } => {
            let (addresses, credentials) = check_new_group(global, addresses).await?;
            let first = Client::new(&addresses[..1], &credentials, global.timeout).with_reason(global.why.as_deref());
            init(&first, &addresses).await?;
            status_with_leader(&first, global.timeout).await?
        }
        ClusterCommand::Restore { file, addresses, other_ca } => {
            let (addresses, credentials) = check_new_group(global, addresses).await?;
            restore(global, &credentials, &addresses, &file, other_ca).await?;
            terminal::note("jobs that were waiting in the backup are held; `berth release ID` lets one go");
            status_with_leader(&Client::new(&addresses, &credentials, global.timeout), global.timeout).await?
        }
        ClusterCommand::Status => status_with_leader(&open()?, ELECTION_TIMEOUT.min(global.timeout)).await?,
        ClusterCommand::Add { address } => {
            let client = open()?;
            call!(client.cluster.add_member(v1::AddMemberRequest { address: address.into() }))
                .map_err(membership_failure)?
        }
        ClusterCommand::Remove { member } => {
            let client = open()?;
            let is_named = |known: &v1::Member| known.address == member || known.id.to_string() == member;
            if !status_with_leader(&client, global.timeout).await?.members.iter().any(is_named) {
                terminal::warn(format_args!("{member} is not a member, so there is nothing to remove"));
            }
            call!(client.cluster.remove_member(v1::RemoveMemberRequest { member })).map_err(membership_failure)?
        }
        ClusterCommand::Replace { member, address } => {
            let address = address.map_or_else(|| member.parse(), Ok).malformed("the new controller's address")?;
            let client = open()?;
            let address = String::from(address);
            call!(client.cluster.replace_member(v1::ReplaceMemberRequest { member, address }))
                .map_err(membership_failure)?
        }
        ClusterCommand::Move { member, address } => {
            let client = open()?;
            let address = String::from(address);
            call!(client.cluster.move_member(v1::MoveMemberRequest { member, address })).map_err(membership_failure)?
        }
        ClusterCommand::Transfer { member } => {
            let client = open()?;
            let member = member.unwrap_or_default();
            let members = status_with_leader(&client, global.timeout).await?.members;
            let leader = members.iter().find(|member| member.role() == v1::member::Role::Leader);
            // With no new leader named, say who should hand over. A retry then does not move the leadership a second time.
            let from_member = leader.filter(|_| member.is_empty()).map(|leader| leader.id);
            call!(client.cluster.transfer_leadership(v1::TransferLeadershipRequest { member, from_member }))?
        }
        ClusterCommand::Backup { file, staleness } => return backup(global, file, staleness.stale).await,
        ClusterCommand::AcceptTime { key } => {
            let client = open()?;
            let request = v1::AcceptTimeRequest { key: key.or_fresh() };
            call!(client.cluster.accept_time(request)).map_err(|error| write_failure(error, &request.key))?
        }
    };
    // The answer to a change may come from the moment between two leaders, so ask again.
    let status = if status.leader.is_empty() && !is_status {
        status_with_leader(&open()?, global.timeout).await?
    } else {
        status
    };
    output::print(global, &status)?;
    for (problem, remedy) in status.members.iter().filter_map(member_problem) {
        terminal::warn(format_args!("{problem}; {remedy}"));
    }
    if is_restore && status.time_disputed {
        terminal::note(
            "ledger time is the backup's until the nodes report; `berth cluster status` warns if it stays so",
        );
    } else {
        warn_if_time_disputed(&status);
    }
    if is_leaving {
        warn_of_former_member(&open()?).await;
    }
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

/// Returns the new group's addresses: those given, or else those in the client file. It refuses an address that belongs
/// to a group which is still running, because that group's agents would switch to the new one.
async fn check_new_group(global: &GlobalFlags, addresses: Vec<Address>) -> Result<(Vec<Address>, Credentials)> {
    let access = client_file::open(global)?;
    let addresses = if addresses.is_empty() { access.controllers.clone() } else { addresses };
    let learnt = access.learnt_members();
    let others =
        BTreeSet::from_iter(access.controllers.iter().chain(&learnt).filter(|address| !addresses.contains(address)));
    let answers = join_all(others.iter().map(|other| probe(&access.credentials, other, ELECTION_TIMEOUT))).await;
    for (other, members) in others.into_iter().zip(answers) {
        if let Some(taken) = members.iter().flatten().find(|member| addresses.contains(member)) {
            return Err(Failure::failed(format_args!(
                "{taken} is in a group already, with {other}; nothing was changed. `berth cluster replace {taken}` \
                 brings an empty controller into that group; to give the group up, stop its controllers first"
            )));
        }
    }
    Ok((addresses, access.credentials))
}

fn membership_failure(error: CallError) -> Failure {
    Failure::from(error).with_advice_if_unknown("the change may be under way, and repeating the command finishes it")
}

/// Forms a group from `addresses`. `member` must be a client of one of them.
pub async fn init(member: &Client, addresses: &[Address]) -> Result<()> {
    let request = &v1::InitRequest { addresses: convert::to_strings(addresses) };
    let tries = Cell::new(0);
    let init = member.cluster(|mut stub| {
        tries.set(tries.get() + 1);
        async move { stub.init(member.request(request.clone())).await }
    });
    let Err(error) = init.await else { return Ok(()) };
    // An earlier try may have formed the group, and only its answer was lost.
    if tries.get() > 1 && matches!(&error, CallError::Refused(status) if Reason::AlreadyInitialised.matches(status)) {
        let members = call!(member.cluster.status(v1::StatusRequest {}))?.members;
        if BTreeSet::from_iter(members.iter().map(|member| &member.address)) == BTreeSet::from_iter(&request.addresses)
        {
            return Ok(());
        }
    }
    Err(Failure::from(error).with_advice_if_unknown("`berth cluster status` shows whether it has formed"))
}

/// Gets a status that names a leader, if there is one before the timeout. It asks each controller in turn, because one
/// that is cut off from the others knows of no leader.
pub async fn status_with_leader(client: &Client, timeout: Duration) -> Result<v1::ClusterStatus, CallError> {
    let deadline = Instant::now() + timeout;
    let mut best = v1::ClusterStatus::default();
    loop {
        let status = call!(client.cluster.status(v1::StatusRequest {}))?;
        if !status.members.is_empty() {
            best = status;
        }
        if !best.leader.is_empty() || Instant::now() >= deadline {
            return Ok(best);
        }
        client.try_next_controller();
        sleep(Duration::from_millis(50)).await;
    }
}

pub fn warn_if_time_disputed(status: &v1::ClusterStatus) {
    if status.time_disputed {
        terminal::warn(format_args!(
            "ledger time is {}, far from the clocks, so nothing ends by the time, and bookings may wait; \
             mend the clocks, or run `berth cluster accept-time` if they are right",
            local(status.ledger_time)
        ));
    }
}
