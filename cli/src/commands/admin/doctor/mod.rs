//! `berth doctor` finds common mistakes on this host and in its cluster, and says how to fix each.

mod certificates;
mod cluster;
mod findings;
mod host;

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::connection::client_file;
use berth_cli_common::connection::known_members::KnownMembers;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_client::{Address, Client};
use clap::Args;

use self::findings::{Findings, Verdict};
use crate::daemons::agent::AgentSettings;
use crate::daemons::controller::ControllerSettings;
use crate::daemons::enrolment::Enrolment;
use crate::daemons::login::LoginSettings;
use crate::output::{self, count};

// These are the users in the packaged systemd units.
const CONTROLLER_USER: &str = "berth";
const LOGIN_USER: &str = "berth-login";

#[derive(Args)]
#[command(after_help = "\
It checks your own client settings, and each daemon that has a settings file in /etc/berth. To check the daemons, run \
it as root. If you name any file, those in /etc/berth are not checked. \
It exits with 1 if it finds a fault.

Examples:
  berth doctor
  berth doctor --agent /etc/berth/agent.toml --json")]
pub struct DoctorArgs {
    /// An agent's settings [default: /etc/berth/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// A controller's settings [default: /etc/berth/controller.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    controller: Option<PathBuf>,
    /// A login node's settings [default: /etc/berth/login.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    login_node: Option<PathBuf>,
}

pub async fn doctor(global: &GlobalFlags, args: DoctorArgs) -> Result<ExitCode> {
    let names_files =
        [&args.agent, &args.controller, &args.login_node, &global.config].iter().any(|path| path.is_some());
    let default_file = |name, user| host::default_settings_file(name, user).filter(|_| !names_files);
    let mut findings = Findings::default();

    let path = default_file("controller.toml", CONTROLLER_USER);
    check_controller(&mut findings, global, args.controller, path).await;
    check_agent(&mut findings, global, args.agent.or(default_file("agent.toml", "root"))).await?;
    let path = default_file("login.toml", LOGIN_USER);
    check_login_node(&mut findings, global, args.login_node, path).await;
    check_client(&mut findings, global).await;

    output::print(global, &findings)?;
    match findings.all.iter().filter(|finding| finding.verdict == Verdict::Fault).count() {
        0 => Ok(ExitCode::SUCCESS),
        faults => Err(Failure::failed(format_args!("found {}", count(faults as u64, "fault")))),
    }
}

/// `named` is the settings file that a flag gives, and `packaged` the one in `/etc/berth`.
async fn check_controller(
    findings: &mut Findings,
    global: &GlobalFlags,
    named: Option<PathBuf>,
    packaged: Option<PathBuf>,
) {
    let Some(settings) = findings.settings("controller", named.or(packaged.clone()), ControllerSettings::read) else {
        return;
    };
    if let Some(path) = &packaged {
        host::check_readable(findings, path, CONTROLLER_USER);
    }
    host::check_controller(findings, &settings);
    let own_address = settings.own_address();
    let client =
        check_daemon(findings, global, &settings.enrolment(), Vec::from_iter(own_address.clone()), Vec::new()).await;
    if let Some((client, own_address)) = client.zip(own_address) {
        cluster::check_follows_leader(findings, &client, &own_address).await;
    }
}

async fn check_agent(findings: &mut Findings, global: &GlobalFlags, path: Option<PathBuf>) -> Result<()> {
    let Some(settings) = findings.settings("agent", path, AgentSettings::read) else { return Ok(()) };
    host::check_agent(findings, &settings)?;
    let enrolment = settings.enrolment();
    let named = settings.own.controllers.clone().unwrap_or_default();
    check_daemon(findings, global, &enrolment, named, berth_agent::known_controllers(&enrolment.data)).await;
    Ok(())
}

async fn check_login_node(
    findings: &mut Findings,
    global: &GlobalFlags,
    named: Option<PathBuf>,
    packaged: Option<PathBuf>,
) {
    let Some(settings) = findings.settings("login", named.or(packaged.clone()), LoginSettings::read) else { return };
    if let Some(path) = &packaged {
        host::check_readable(findings, path, LOGIN_USER);
    }
    host::check_socket(findings, &settings.socket());
    let enrolment = settings.enrolment();
    let learnt = KnownMembers::in_data_folder(&enrolment.data).load();
    check_daemon(findings, global, &enrolment, settings.controllers(), learnt).await;
}

/// Checks the user's own client file and certificate, and then the cluster that they lead to.
async fn check_client(findings: &mut Findings, global: &GlobalFlags) {
    let has_daemon = !findings.all.is_empty();
    findings.part = "client";
    match client_file::open(global) {
        Ok(access) => {
            certificates::check(findings, &access.credentials);
            let named = &access.controllers;
            let mut learnt = access.learnt_members();
            learnt.retain(|address| !named.contains(address));
            let client = Client::new(&[named.clone(), learnt].concat(), &access.credentials, global.timeout);
            if let Some(client) = cluster::check_reach(findings, &client, named).await {
                findings.part = "cluster";
                cluster::check_group(findings, &client).await;
            }
        }
        // A compute node needs no client.
        Err(_) if has_daemon && client_file::find(global).is_err() => {}
        Err(failure) => {
            findings.fault("settings", failure.message, "see `berth cert join --help`, or start `berth login-node`")
        }
    }
}

/// Checks a daemon's certificate, and that it can reach the controllers. Returns a client of those that answer.
///
/// `named` are the controllers in its settings, and `learnt` those that it has heard of since.
async fn check_daemon(
    findings: &mut Findings,
    global: &GlobalFlags,
    enrolment: &Enrolment,
    named: Vec<Address>,
    learnt: Vec<Address>,
) -> Option<Client> {
    let new_token = format!("a new one from `berth token --role {}`", enrolment.role);
    match enrolment.unused_token().map(|token| (token, enrolment.find())) {
        Ok((None, Ok((credentials, joined)))) => {
            certificates::check(findings, &credentials);
            let mut all = [named.clone(), learnt, joined].concat();
            all.sort();
            all.dedup();
            return cluster::check_reach(findings, &Client::new(&all, &credentials, global.timeout), &named).await;
        }
        Ok((None, Err(failure))) => {
            findings.fault("certificate", failure.message, "mend `ca`, `cert` and `key`, or join with a token")
        }
        Ok((Some(_), _)) => {
            let remedy = format!("start it; if its log says that the token was refused, give it {new_token}");
            findings.fault("token", "it has a token, and has not joined", remedy)
        }
        Err(failure) => findings.fault("token", failure.message, format!("mend `join`, or give it {new_token}")),
    }
    None
}
