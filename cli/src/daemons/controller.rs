//! `berth controller`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_controller::{Error, Limits, Settings, Tuning};
use berth_proto::{Address, Role};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::enrolment::Enrolment;
use super::logging::LogFormat;
use crate::args::Global;
use crate::failure::{Failure, Result};
use crate::files;
use crate::interrupts::Interrupts;

const DEFAULT_DATA: &str = "/var/lib/berth/controller";
const DEFAULT_PORT: u16 = 7400;

const AFTER_HELP: &str = "\
A settings file is TOML with the flags' names as keys, paths relative to itself, and [tuning] and [limits] tables. Flags \
override it. BERTH_LOG sets the log's level. New controllers wait for `berth cluster init`.

Examples:
  berth controller --config /etc/berth/controller.toml
  berth controller --join TOKEN
  berth controller --data ctl1 --ca ca.pem --cert controller-ctl1.pem --key controller-ctl1.key";

/// Both the flags and the settings file.
#[derive(Args, Default, Deserialize, Serialize)]
#[command(after_help = AFTER_HELP)]
#[serde(default, deny_unknown_fields)]
pub struct ControllerSettings {
    /// The folder for its copy of the ledger [default: /var/lib/berth/controller]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Where to serve clients, agents and the other controllers [default: 0.0.0.0:7400]
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Where to serve /metrics to Prometheus, over plain HTTP, such as 0.0.0.0:7401
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// A token from `berth token --role controller`, used unless it has joined already [default: $BERTH_JOIN_TOKEN]
    #[arg(long, value_name = "TOKEN")]
    pub join: Option<String>,
    /// The name to join under [default: the token's, or this host's]
    #[arg(long)]
    pub name: Option<String>,
    /// In place of a join: the cluster's CA certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Its own certificate, with the role controller
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// A program to run when a booking starts, moves or ends, with the event as JSON on its standard input
    #[arg(long, value_name = "FILE")]
    pub notify: Option<PathBuf>,
    /// How long that program may take [default: 10]
    #[arg(long, value_name = "SECONDS")]
    pub notify_timeout_s: Option<u64>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub tuning: Tuning,
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub limits: Limits,
}

impl ControllerSettings {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file: Self = files::read_settings(path)?;
        super::anchor(path, [&mut file.data, &mut file.ca, &mut file.cert, &mut file.key, &mut file.notify]);
        Ok(file)
    }

    pub fn enrolment(&self) -> Enrolment {
        Enrolment {
            role: Role::Controller,
            data: self.data.clone().unwrap_or_else(|| DEFAULT_DATA.into()),
            files: [self.ca.clone(), self.cert.clone(), self.key.clone()],
            token: self.join.clone(),
            name: self.name.clone(),
        }
    }

    /// Where this host reaches it.
    pub fn own_address(&self) -> Option<Address> {
        let mut listen = self.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into());
        if listen.ip().is_unspecified() {
            listen.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        listen.to_string().parse().ok()
    }
}

pub async fn run(global: &Global, flags: ControllerSettings) -> Result<ExitCode> {
    let file = super::settings_file(global)?.map(ControllerSettings::read).transpose()?.unwrap_or_default();
    let (program, limit_s) = (flags.notify.or(file.notify), flags.notify_timeout_s.or(file.notify_timeout_s));
    let notify = program.map(|program| super::notify::command(&program, limit_s)).transpose()?;
    let enrolment = Enrolment {
        role: Role::Controller,
        data: flags.data.or(file.data).unwrap_or_else(|| DEFAULT_DATA.into()),
        files: [flags.ca.or(file.ca), flags.cert.or(file.cert), flags.key.or(file.key)],
        token: flags.join.or(file.join),
        name: flags.name.or(file.name),
    };
    let settings = Settings {
        credentials: enrolment.find_or_join(global.timeout).await?.0,
        data: enrolment.data,
        listen: flags.listen.or(file.listen).unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
        metrics_listen: flags.metrics_listen.or(file.metrics_listen),
        notify,
        limits: file.limits,
        tuning: file.tuning,
    };
    let log = flags.log_format.or(file.log_format).unwrap_or_default();
    log.start()?;
    let served = berth_controller::run(settings, super::pulse, Interrupts::catch()?.first()).await;
    log.finish(served.map_err(|error| Failure::refusal(matches!(error, Error::BadTuning(_)), error)))
}
