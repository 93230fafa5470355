//! `berth policy` shows and sets the site's rules.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::connection::calls;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::{call, files, terminal};
use berth_client::Client;
use berth_formats::fleet::policy_changes;
use berth_formats::hostlist;
use berth_ledger::Policy;
use berth_proto::v1;
use clap::Subcommand;

use crate::flags::KeyFlag;
use crate::output;
use crate::output::policy::Applied;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the rules in force, as a file that `apply` takes
    #[command(after_help = "Example:\n  berth policy show")]
    Show,
    /// Replace all the rules with a file's, and list what changes; it needs an operator's certificate
    #[command(after_help = "Examples:\n  berth policy apply --dry-run policy.toml\n  berth policy apply policy.toml")]
    Apply {
        /// TOML with a [policy] table; a key that it leaves out returns to its default
        file: PathBuf,
        /// Only list what would change
        #[arg(short = 'n', long)]
        dry_run: bool,
        #[command(flatten)]
        key: KeyFlag,
    },
}

pub async fn policy(global: &GlobalFlags, command: PolicyCommand) -> Result<ExitCode> {
    let PolicyCommand::Apply { file, dry_run, key } = command else {
        return output::print(global, &fetch_policy(&Session::open(global)?.client).await?);
    };
    let policy = files::read_policy(&file)?;
    let client = &Session::open(global)?.client;
    let changes = policy_changes(&fetch_policy(client).await?, &policy);
    warn_of_unknown_nodes(client, &policy).await?;
    if !dry_run {
        let request = v1::SetPolicyRequest { key: key.or_fresh(), policy: Some((&policy).into()) };
        call!(client.cluster.set_policy(request)).map_err(|error| write_failure(error, &request.key))?;
    }
    output::print(global, &Applied { changes, dry_run })
}

async fn fetch_policy(client: &Client) -> Result<Policy> {
    Policy::try_from(call!(client.cluster.get_policy(v1::GetPolicyRequest { stale: false }))?)
        .context("cannot read the policy")
}

/// This is only a warning, because a policy may be applied before its nodes join.
async fn warn_of_unknown_nodes(client: &Client, policy: &Policy) -> Result<()> {
    if policy.sharing.partitions.values().all(|partition| partition.nodes.is_empty()) {
        return Ok(());
    }
    let nodes = calls::list_nodes(client, false).await?;
    let known = BTreeSet::from_iter(nodes.iter().filter_map(|node| Some(node.hardware.as_ref()?.name.as_str())));
    for (name, partition) in &policy.sharing.partitions {
        let listed = partition.nodes.iter().map(|node| node.as_str());
        let unknown = hostlist::compress(listed.filter(|node| !known.contains(node)));
        if !unknown.is_empty() {
            terminal::warn(format_args!("partition {name} lists nodes that have not joined: {unknown:.200}"));
        }
    }
    Ok(())
}
