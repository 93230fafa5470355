//! `berth controller` checks its settings, and starts the controller.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_client::{Address, Role};
use berth_controller::{ControllerError, Exit, Limits, Settings, Tuning};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::notify::command;
use super::settings::{DaemonSettings, OwnSettings};
use super::systemd::notify_alive;

const DEFAULT_PORT: u16 = 7400;

const AFTER_HELP: &str = "\
A settings file is TOML with the flags' names as keys, paths relative to itself, and [tuning] and [limits] tables. Flags \
override it. BERTH_LOG sets the log's level. New controllers wait for `berth cluster init`.

Examples:
  berth controller --config /etc/berth/controller.toml
  berth controller --join TOKEN
  berth controller --data ctl1 --ca ca.pem --cert controller-ctl1.pem --key controller-ctl1.key";

pub type ControllerSettings = DaemonSettings<Controller>;

#[derive(Args, Default, Deserialize, Serialize)]
#[command(after_help = AFTER_HELP)]
pub struct Controller {
    /// Where to serve clients, agents and the other controllers [default: 0.0.0.0:7400]
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Where to serve /metrics to Prometheus, over plain HTTP, such as 0.0.0.0:7401
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    /// A program to run when a booking starts, moves or ends, with the event as JSON on its standard input
    #[arg(long, value_name = "FILE")]
    pub notify: Option<PathBuf>,
    /// How long that program may take [default: 10]
    #[arg(long, value_name = "SECONDS")]
    pub notify_timeout_s: Option<u64>,
    #[arg(skip)]
    pub tuning: Option<Tuning>,
    #[arg(skip)]
    pub limits: Option<Limits>,
}

impl OwnSettings for Controller {
    const ROLE: Role = Role::Controller;
    const DATA: &str = "its copy of the ledger";

    fn paths(&mut self) -> Vec<&mut Option<PathBuf>> {
        vec![&mut self.notify]
    }
}

impl ControllerSettings {
    fn listen(&self) -> SocketAddr {
        self.own.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into())
    }

    /// The address at which this host can reach the controller.
    pub fn own_address(&self) -> Option<Address> {
        let mut listen = self.listen();
        if listen.ip().is_unspecified() {
            listen.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        listen.to_string().parse().ok()
    }
}

pub async fn run(global: &GlobalFlags, flags: ControllerSettings) -> Result<ExitCode> {
    let given = flags.over_file(global)?;
    let notify = given.own.notify.as_ref().map(|program| command(program, given.own.notify_timeout_s));
    let notify = notify.transpose()?;
    let enrolment = given.enrolment();
    let settings = Settings {
        credentials: enrolment.find_or_join(global.timeout).await?.0,
        data: enrolment.data,
        listen: given.listen(),
        metrics_listen: given.own.metrics_listen,
        notify,
        limits: given.own.limits.unwrap_or_default(),
        tuning: given.own.tuning.unwrap_or_default(),
    };
    let log = given.log_format.unwrap_or_default();
    log.start()?;
    let served = berth_controller::run(settings, notify_alive, Interrupts::catch()?.first()).await;
    let served = served.map_err(|error| Failure::usage_if(matches!(error, ControllerError::BadTuning(_)), error));
    log.finish(served.and_then(|exit| if exit == Exit::Restart { Err(restart()) } else { Ok(()) }))
}

/// Restarts the controller with `exec`. The process id stays the same, so a service manager sees no stop. It returns
/// only if it fails.
fn restart() -> Failure {
    let mut arguments = std::env::args_os();
    let error = Command::new(arguments.next().unwrap_or_default()).args(arguments).exec();
    Failure::failed(format!("cannot restart to rebuild the data folder: {error}; start this controller again"))
}
