//! `berth token` makes, lists and revokes join tokens.

use std::process::ExitCode;

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::time::local;
use berth_cli_common::{call, terminal};
use berth_client::Role;
use berth_client::trust::JoinToken;
use berth_formats::hostlist;
use berth_ledger::Span;
use berth_proto::convert::{duration, to_strings};
use berth_proto::v1;
use clap::{Args, Subcommand};

use crate::flags::parse_span;
use crate::output;
use crate::output::trust::{Tokens, token_id, token_json};

#[derive(Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
The token names the controllers and pins the CA. Whoever has it can join, so pass it as you would a password.

Examples:
  berth token
  berth token --name 'gpu[01-64]' --ttl 30m
  berth token --role controller --name ctl4"
)]
pub struct TokenArgs {
    #[command(subcommand)]
    command: Option<TokenCommand>,
    #[command(flatten)]
    create: CreateArgs,
}

#[derive(Args)]
struct CreateArgs {
    /// agent, login, controller, operator or user
    #[arg(long, default_value = "agent")]
    role: Role,
    /// The names that may join with it, once each [default: any agent or login node whose name is new]
    #[arg(long, value_name = "NAMES")]
    name: Option<String>,
    /// How long it can be used, up to 7d
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_span)]
    ttl: Span,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make a token, as `berth token` alone does
    #[command(after_help = "Example:\n  berth token create --name gpu01")]
    Create(CreateArgs),
    /// List the tokens that can still be used
    #[command(after_help = "Example:\n  berth token list")]
    List,
    /// End a token early
    #[command(after_help = "Example:\n  berth token revoke 1f2e3d4c")]
    Revoke {
        /// The token's id, as `berth token list` shows it
        id: String,
    },
}

pub async fn token(global: &GlobalFlags, args: TokenArgs) -> Result<ExitCode> {
    let client = Session::open(global)?.client;
    let status = call!(client.trust.get_trust(v1::GetTrustRequest {}))?;
    let CreateArgs { role, name, ttl } = match args.command {
        None => args.create,
        Some(TokenCommand::Create(args)) => args,
        Some(TokenCommand::List) => return output::print(global, &Tokens(status.tokens)),
        Some(TokenCommand::Revoke { id }) => {
            if !status.tokens.iter().any(|token| token_id(token) == id) {
                terminal::warn(format_args!("there is no token {id}, so there is nothing to revoke"));
            }
            return output::print(
                global,
                &Tokens(call!(client.trust.revoke_token(v1::RevokeTokenRequest { id }))?.tokens),
            );
        }
    };
    let names = match name {
        None => Vec::new(),
        Some(names) if role.is_machine() => to_strings(hostlist::expand(&names).malformed("--name")?),
        Some(names) => to_strings(names.split(',')),
    };
    // The call above has brought this client's CAs up to date. The token uses the members' own addresses, and not the
    // client file's, because those are the ones that other machines can reach.
    let members = call!(client.cluster.status(v1::StatusRequest {}))?.members;
    let controllers = members.iter().filter_map(|member| member.address.parse().ok()).collect();
    let only = names.first().filter(|_| names.len() == 1).cloned();
    let token = JoinToken::generate(role, only, controllers, &client.credentials().current().bundle);
    let request =
        v1::CreateTokenRequest { digest: token.digest(), role: role.to_string(), names, ttl: Some(duration(ttl)) };
    let made = call!(client.trust.create_token(request))?;
    if global.json {
        let mut json = token_json(&made);
        json["token"] = token.to_string().into();
        return terminal::print_json(&json);
    }
    let command = match role {
        Role::Agent => "berth agent --join TOKEN",
        Role::Controller => "berth controller --join TOKEN",
        Role::Login => "berth login-node --join TOKEN",
        _ => "berth cert join TOKEN",
    };
    terminal::note(format_args!("use it with `{command}` before {}", local(made.expires)));
    terminal::print_text(&format!("{token}\n"))
}
