//! `berth controller`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_controller::{Error, Settings, Tuning};
use berth_proto::Role;
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::args::Global;
use crate::failure::{Failure, Result};
use crate::files;
use crate::interrupts::Interrupts;

const DEFAULT_DATA: &str = "/var/lib/berth/controller";
const DEFAULT_PORT: u16 = 7400;

const AFTER_HELP: &str = "\
A settings file is TOML with the flags' names as keys, paths relative to itself, and a [tuning] table. Flags \
override it. BERTH_LOG sets the log's level. New controllers wait for `berth cluster init`.

Examples:
  berth controller --config /etc/berth/controller.toml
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
    /// The cluster's CA certificate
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
}

impl ControllerSettings {
    fn read(path: &Path) -> Result<Self> {
        let mut file: Self = files::read_settings(path)?;
        super::anchor(path, [&mut file.data, &mut file.ca, &mut file.cert, &mut file.key, &mut file.notify]);
        Ok(file)
    }
}

pub async fn run(global: &Global, flags: ControllerSettings) -> Result<ExitCode> {
    let file = super::settings_file(global)?.map(ControllerSettings::read).transpose()?.unwrap_or_default();
    let (ca, cert, key) = (flags.ca.or(file.ca), flags.cert.or(file.cert), flags.key.or(file.key));
    let (program, limit_s) = (flags.notify.or(file.notify), flags.notify_timeout_s.or(file.notify_timeout_s));
    let settings = Settings {
        notify: program.map(|program| super::notify::command(&program, limit_s)).transpose()?,
        data: flags.data.or(file.data).unwrap_or_else(|| DEFAULT_DATA.into()),
        listen: flags.listen.or(file.listen).unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
        credentials: super::credentials(Role::Controller, ca, cert, key)?,
        tuning: file.tuning,
    };
    super::start_logging()?;
    let served = berth_controller::run(settings, Interrupts::catch()?.first()).await;
    served.map_err(|error| Failure::refusal(matches!(error, Error::BadTuning(_)), error))?;
    Ok(ExitCode::SUCCESS)
}
