//! `berth adopt` confines a login to its user's allocation on this node.

use std::process::ExitCode;

use berth_agent::Adoption;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use clap::{Args, value_parser};
use nix::unistd::{Pid, User};
use serde_json::json;

use crate::daemons::agent::AgentSettings;

const AFTER_HELP: &str = "\
The login joins its user's newest allocation on this node, and ends with it. If the user has none, the login \
cannot open any GPU, unless the user is root. Run it as root from PAM, as the last session line of /etc/pam.d/sshd:

  session required pam_exec.so /usr/bin/berth adopt --config /etc/berth/agent.toml

Example:
  berth adopt --config /etc/berth/agent.toml --user ana --pid 4242";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct AdoptArgs {
    /// The user who is logging in
    #[arg(long, env = "PAM_USER")]
    user: String,
    /// The process to confine, with all that it starts later [default: this command's parent]
    #[arg(long, value_parser = value_parser!(i32).range(2..))]
    pid: Option<i32>,
}

pub fn adopt(global: &GlobalFlags, args: AdoptArgs) -> Result<ExitCode> {
    if std::env::var_os("PAM_TYPE").is_some_and(|call| call == "close_session") {
        return Ok(ExitCode::SUCCESS);
    }
    let adoption = match confine(global, &args) {
        // A failure refuses the login. Root must still get in, since only root can fix the cause.
        Err(failure) if User::from_name(&args.user).ok().flatten().is_some_and(|user| user.uid.is_root()) => {
            terminal::warn(&failure.message);
            Adoption::Exempt
        }
        adoption => adoption?,
    };
    let (allocation, sentence) = match adoption {
        Adoption::Joined { allocation } => {
            (Some(allocation), format!("This login is part of allocation {allocation}."))
        }
        Adoption::Guest => (None, "You have no allocation on this node, so this login can use no GPU.".into()),
        Adoption::Exempt => (None, "This login is root's, and is not confined.".into()),
    };
    if global.json {
        terminal::print_json(&json!({"allocation": allocation, "confined": adoption != Adoption::Exempt}))
    } else {
        terminal::print_text(&(sentence + "\n"))
    }
}

fn confine(global: &GlobalFlags, args: &AdoptArgs) -> Result<Adoption> {
    let settings = AgentSettings::default().over_file(global)?;
    let pid = args.pid.map_or_else(Pid::parent, Pid::from_raw);
    berth_agent::adopt(&settings.data()?, &settings.own.real_node()?, &args.user, pid).map_err(Failure::failed)
}
