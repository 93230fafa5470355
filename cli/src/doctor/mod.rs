//! `berth doctor`: finds the usual mistakes on this host and in its cluster, and says how to mend each.

mod certificates;
mod cluster;
mod host;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_client::{Address, Client};
use clap::Args;
use serde_json::{Value, json};

use crate::args::Global;
use crate::daemons::agent::AgentSettings;
use crate::daemons::controller::ControllerSettings;
use crate::daemons::enrolment::Enrolment;
use crate::daemons::login::LoginSettings;
use crate::failure::{Failure, Result};
use crate::known_members::KnownMembers;
use crate::render::{Report, count, escape, present};
use crate::{client_file, terminal};

// As in the packaged units.
const CONTROLLER_USER: &str = "berth";
const LOGIN_USER: &str = "berth-login";

#[derive(Args)]
#[command(after_help = "\
It checks the client that you would be, and each daemon that has a settings file in /etc/berth, unless you name any file. For those, run it as root. \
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

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    Warning,
    Fault,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Fault => "fault",
        }
    }
}

struct Finding {
    verdict: Verdict,
    part: &'static str,
    check: &'static str,
    found: String,
    remedy: String,
}

#[derive(Default)]
struct Findings {
    all: Vec<Finding>,
    /// What is being checked now: the client, or one of the daemons.
    part: &'static str,
}

impl Findings {
    fn add(&mut self, verdict: Verdict, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.all.push(Finding {
            verdict,
            part: self.part,
            check,
            found: found.to_string(),
            remedy: remedy.to_string(),
        });
    }

    fn ok(&mut self, check: &'static str, found: impl ToString) {
        self.add(Verdict::Ok, check, found, "");
    }

    fn warn(&mut self, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.add(Verdict::Warning, check, found, remedy);
    }

    fn fault(&mut self, check: &'static str, found: impl ToString, remedy: impl ToString) {
        self.add(Verdict::Fault, check, found, remedy);
    }

    /// Turns to a daemon, if it has settings that can be read.
    fn settings<T>(&mut self, part: &'static str, path: Option<PathBuf>, read: fn(&Path) -> Result<T>) -> Option<T> {
        self.part = part;
        let path = path?;
        let settings = read(&path).map_err(|failure| self.fault("settings", failure.message, "mend that file")).ok()?;
        self.ok("settings", path.display());
        Some(settings)
    }

    /// Returns a client, with the daemon's certificate, of the controllers that answer.
    async fn daemon(
        &mut self,
        global: &Global,
        enrolment: &Enrolment,
        named: Vec<Address>,
        learnt: Vec<Address>,
    ) -> Option<Client> {
        let new_token = format!("a new one from `berth token --role {}`", enrolment.role);
        match enrolment.unused_token().map(|token| (token, enrolment.find())) {
            Ok((None, Ok((credentials, joined)))) => {
                certificates::check(self, &credentials);
                let mut all = [named.clone(), learnt, joined].concat();
                all.sort();
                all.dedup();
                return cluster::check_reach(self, &Client::new(&all, &credentials, global.timeout), &named).await;
            }
            Ok((None, Err(failure))) => {
                self.fault("certificate", failure.message, "mend `ca`, `cert` and `key`, or join with a token")
            }
            Ok((Some(_), _)) => {
                let remedy = format!("start it; if its log says that the token was refused, give it {new_token}");
                self.fault("token", "it has a token, and has not joined", remedy)
            }
            Err(failure) => self.fault("token", failure.message, format!("mend `join`, or give it {new_token}")),
        }
        None
    }
}

pub async fn doctor(global: &Global, args: DoctorArgs) -> Result<ExitCode> {
    let is_directed =
        [&args.agent, &args.controller, &args.login_node, &global.config].iter().any(|path| path.is_some());
    let usual = |name, user| host::usual_settings(name, user).filter(|_| !is_directed);
    let mut findings = Findings::default();

    let path = usual("controller.toml", CONTROLLER_USER);
    if let Some(settings) = findings.settings("controller", args.controller.or(path.clone()), ControllerSettings::read)
    {
        path.inspect(|path| host::check_readable(&mut findings, path, CONTROLLER_USER));
        host::check_controller(&mut findings, &settings);
        let client =
            findings.daemon(global, &settings.enrolment(), Vec::from_iter(settings.own_address()), Vec::new()).await;
        if let Some((client, own)) = client.zip(settings.own_address()) {
            cluster::check_in_touch(&mut findings, &client, &own).await;
        }
    }
    if let Some(settings) = findings.settings("agent", args.agent.or(usual("agent.toml", "root")), AgentSettings::read)
    {
        host::check_agent(&mut findings, &settings)?;
        let (enrolment, named) = (settings.enrolment(), settings.own.controllers.clone().unwrap_or_default());
        findings.daemon(global, &enrolment, named, berth_agent::known_controllers(&enrolment.data)).await;
    }
    let path = usual("login.toml", LOGIN_USER);
    if let Some(settings) = findings.settings("login", args.login_node.or(path.clone()), LoginSettings::read) {
        path.inspect(|path| host::check_readable(&mut findings, path, LOGIN_USER));
        host::check_socket(&mut findings, &settings.socket());
        let enrolment = settings.enrolment();
        let learnt = KnownMembers::in_data_folder(&enrolment.data).load();
        findings.daemon(global, &enrolment, settings.controllers(), learnt).await;
    }

    let has_daemon = !findings.all.is_empty();
    findings.part = "client";
    match client_file::open(global) {
        Ok(access) => {
            certificates::check(&mut findings, &access.credentials);
            let (named, mut learnt) =
                (&access.controllers, access.known_members().map(|it| it.load()).unwrap_or_default());
            learnt.retain(|address| !named.contains(address));
            let client = Client::new(&[named.clone(), learnt].concat(), &access.credentials, global.timeout);
            if let Some(client) = cluster::check_reach(&mut findings, &client, named).await {
                findings.part = "cluster";
                cluster::check_group(&mut findings, &client).await;
            }
        }
        // A compute node needs no client.
        Err(_) if has_daemon && client_file::find(global).is_err() => {}
        Err(failure) => {
            findings.fault("settings", failure.message, "see `berth cert join --help`, or start `berth login-node`")
        }
    }
    terminal::print(global, &findings)?;
    match findings.all.iter().filter(|finding| finding.verdict == Verdict::Fault).count() {
        0 => Ok(ExitCode::SUCCESS),
        faults => Err(Failure::failed(format_args!("found {}", count(faults as u64, "fault")))),
    }
}

impl Report for Findings {
    fn json(&self) -> Value {
        let finding = |Finding { verdict, part, check, found, remedy }: &Finding| json!({"verdict": verdict.word(), "part": part, "check": check, "found": found, "remedy": present(remedy)});
        self.all.iter().map(finding).collect()
    }

    fn text(&self) -> String {
        let lines = |Finding { verdict, part, check, found, remedy }: &Finding| {
            let remedy = present(remedy).map(|remedy| format!("{:9}To mend: {}\n", "", escape(remedy)));
            format!("{:9}{part} {check}: {}\n{}", verdict.word(), escape(found), remedy.unwrap_or_default())
        };
        self.all.iter().map(lines).collect()
    }
}
