//! The `berth cert` commands that call the cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::time::{local, rfc3339};
use berth_cli_common::{call, terminal};
use berth_client::{Client, Identity, Role};
use berth_ledger::Span;
use berth_proto::convert::{duration, timestamp};
use berth_proto::v1;
use clap::Args;

use crate::certificates::authority::{Authority, DEFAULT_FOLDER};
use crate::flags::parse_span;
use crate::output;

#[derive(Args)]
#[command(after_help = "\
The key is kept in the controllers' data folders, and left out of backups.

Example:
  berth cert entrust --dir certs")]
pub struct EntrustArgs {
    /// The folder of the CA that the cluster uses
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
    /// How long the certificates that the cluster signs last [default: as it was, or 365d]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    lifetime: Option<Span>,
}

#[derive(Args)]
#[command(after_help = "\
Daemons move to the new CA within seconds, and people at their next command. `berth cert status` shows who has moved.

Examples:
  berth cert rotate --dir certs-2027
  berth cert rotate --finish")]
pub struct RotateArgs {
    /// Start a rotation to the CA in this folder, which `berth cert init` made
    #[arg(long, value_name = "DIR", required_unless_present = "finish", conflicts_with = "finish")]
    dir: Option<PathBuf>,
    /// Move the controllers too, and stop trusting the old CA
    #[arg(long)]
    finish: bool,
    /// Finish although some holders still need the old CA, and lock them out
    #[arg(long, conflicts_with = "dir")]
    force: bool,
}

#[derive(Args)]
#[command(after_help = "\
It revokes every certificate that the holder has now, and closes their connections. One that is issued later is valid.

Example:
  berth cert revoke --role agent --name gpu01 --why 'its disk was stolen'")]
pub struct RevokeArgs {
    /// controller, agent, login, operator or user
    #[arg(long)]
    role: Role,
    /// The holder's name, as it is in the certificate
    #[arg(long)]
    name: String,
}

async fn send_ca_key(
    global: &GlobalFlags,
    dir: &Path,
    lifetime: Option<Span>,
    rotate: bool,
) -> Result<v1::TrustStatus> {
    let authority = Authority::open(dir)?;
    let client = Session::open(global)?.client;
    let request = v1::EntrustRequest { lifetime: lifetime.map(duration), rotate, ..authority.entrust_request() };
    Ok(call!(client.trust.entrust(request))?)
}

pub async fn entrust(global: &GlobalFlags, EntrustArgs { dir, lifetime }: EntrustArgs) -> Result<ExitCode> {
    let status = send_ca_key(global, &dir, lifetime, false).await?;
    terminal::note("certificates now renew themselves, and `berth token` admits a node");
    output::print(global, &status)
}

pub async fn rotate(global: &GlobalFlags, RotateArgs { dir, force, .. }: RotateArgs) -> Result<ExitCode> {
    let Some(dir) = dir else {
        let client = Session::open(global)?.client;
        if !call!(client.trust.get_trust(v1::GetTrustRequest {}))?.rotating {
            terminal::warn("no rotation is under way, so there is nothing to finish");
        }
        return output::print(global, &call!(client.trust.finish_rotation(v1::FinishRotationRequest { force }))?);
    };
    let status = send_ca_key(global, &dir, None, true).await?;
    terminal::note(
        "both CAs are trusted now; once everyone with a certificate file of their own has run a command, end with \
         `berth cert rotate --finish`. Back the new CA's folder up: the old one is then of no use",
    );
    output::print(global, &status)
}

pub async fn revoke(global: &GlobalFlags, RevokeArgs { role, name }: RevokeArgs) -> Result<ExitCode> {
    let client = Session::open(global)?.client;
    let who = Identity { role, name: name.clone() };
    let request = v1::RevokeRequest { role: role.to_string(), name };
    let known = call!(client.trust.get_trust(v1::GetTrustRequest {}))?.holders;
    let status = call!(client.trust.revoke(request))?;
    if who == *client.credentials().identity() {
        terminal::warn("that was your own certificate; `berth cert issue` makes another from the CA's folder");
    } else if !known.iter().any(|holder| (&holder.role, &holder.name) == (&request.role, &request.name)) {
        terminal::warn(format_args!(
            "no {who} has joined or renewed; if that is a slip, `berth cert status` lists those who have"
        ));
    }
    if role == Role::Controller {
        terminal::warn("a controller has the CA's key, so also run `berth cluster remove` and `berth cert rotate`");
    }
    output::print(global, &status)
}

pub const ROTATE_AFTER_REMOVAL: &str = "whoever reads that disk can act as anyone, so move to a new CA: \
    `berth cert init --dir NEW`, `berth cert rotate --dir NEW`, and then `berth cert rotate --finish`";

/// Warns that a removed member's disk still holds the CA's key. The removal has succeeded by now, so a failure here is
/// ignored.
pub async fn warn_of_former_member(client: &Client) {
    if call!(client.trust.get_trust(v1::GetTrustRequest {})).is_ok_and(|trust| trust.entrusted) {
        terminal::warn(format_args!(
            "the old member's disk holds the CA's key, so erase it. If you cannot, {ROTATE_AFTER_REMOVAL}"
        ));
    }
}

pub async fn status(global: &GlobalFlags) -> Result<ExitCode> {
    let client = Session::open(global)?.client;
    output::print(global, &call!(client.trust.get_trust(v1::GetTrustRequest {}))?)
}

pub async fn renew(global: &GlobalFlags) -> Result<ExitCode> {
    let client = Session::open(global)?.client;
    client.renew(true).await.map_err(|error| match error {
        berth_client::trust::RenewalError::Call(error) => error.into(),
        other => Failure::failed(other),
    })?;
    let leaf = &client.credentials().current().leaf;
    let expires = Some(timestamp(leaf.expires));
    if global.json {
        terminal::print_json(&serde_json::json!({"expires": rfc3339(expires)}))
    } else {
        terminal::print_text(&format!("The certificate of {} lasts until {}\n", leaf.holder, local(expires)))
    }
}
