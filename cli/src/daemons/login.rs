//! `berth login-node` hands out short-lived certificates to the users of this host.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::connection::client_file::DEFAULT_SOCKET;
use berth_cli_common::connection::known_members::KnownMembers;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_client::trust::{self, socket};
use berth_client::{Address, Client, Role};
use berth_daemon::watchdog;
use clap::Args;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::enrolment::missing_setting;
use super::settings::{DaemonSettings, OwnSettings};
use super::systemd::notify_alive;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

const AFTER_HELP: &str = "\
Each user here gets a certificate for their own Unix name, which lasts an hour, and needs no file. It does not need \
root. A settings file is TOML with the flags' names as keys, and paths relative to itself.

Examples:
  berth login-node --join TOKEN
  berth login-node --config /etc/berth/login.toml";

pub type LoginSettings = DaemonSettings<Login>;

#[derive(Args, Default, Deserialize, Serialize)]
#[command(after_help = AFTER_HELP)]
pub struct Login {
    /// The socket to listen on; clients find any but the default through $BERTH_SOCKET [default: /run/berth/login.sock]
    #[arg(long, value_name = "FILE")]
    pub socket: Option<PathBuf>,
    /// The controllers' addresses [default: those learnt when it joined]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub controllers: Option<Vec<Address>>,
}

impl OwnSettings for Login {
    const ROLE: Role = Role::Login;
    const DATA: &str = "the credentials that a join gives, and the members' addresses";

    fn paths(&mut self) -> Vec<&mut Option<PathBuf>> {
        vec![&mut self.socket]
    }
}

impl LoginSettings {
    pub fn controllers(&self) -> Vec<Address> {
        self.own.controllers.clone().unwrap_or_default()
    }

    pub fn socket(&self) -> PathBuf {
        self.own.socket.clone().unwrap_or_else(|| DEFAULT_SOCKET.into())
    }
}

pub async fn run(global: &GlobalFlags, flags: LoginSettings) -> Result<ExitCode> {
    let given = flags.over_file(global)?;
    let enrolment = given.enrolment();
    let path = given.socket();
    let (credentials, joined) = enrolment.find_or_join(global.timeout).await?;
    let known = KnownMembers::in_data_folder(&enrolment.data);
    let mut controllers = [known.load(), given.controllers(), joined].concat();
    let mut seen = BTreeSet::new();
    controllers.retain(|address| seen.insert(address.clone()));
    if controllers.is_empty() {
        return Err(missing_setting("controllers"));
    }
    given.log_format.unwrap_or_default().start()?;
    let interrupts = Interrupts::catch()?;
    if let Some(folder) = path.parent() {
        files::make_folder(folder)?;
    }
    let listener = socket::bind(&path).context(format_args!("cannot listen on {}", path.display()))?;
    tracing::info!("{} serves its users at {}", credentials.identity(), path.display());

    let cluster = watch::Sender::new(Client::new(&controllers, &credentials, CALL_TIMEOUT));
    let mut current = cluster.subscribe();
    // Save the members' addresses, so that a restart finds the group even after all the original members have been
    // replaced.
    let save_members = async {
        while current.changed().await.is_ok() {
            let controllers = current.borrow_and_update().addresses();
            if let Err(failure) = known.save(&controllers) {
                tracing::warn!("{}", failure.message);
            }
        }
    };
    tokio::select! {
        never = watchdog::ping_while_healthy(notify_alive, || async { true }) => match never {},
        never = socket::serve(listener, cluster.subscribe()) => match never {},
        never = trust::keep_current(&cluster) => match never {},
        () = save_members => {}
        () = interrupts.first() => {}
    }
    Ok(ExitCode::SUCCESS)
}
