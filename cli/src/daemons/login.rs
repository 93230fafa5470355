//! `berth login-node`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use berth_proto::trust::{self, socket};
use berth_proto::{Address, Client, Role};
use clap::Args;
use serde::Deserialize;
use tokio::sync::watch;

use super::enrolment::Enrolment;
use super::logging::LogFormat;
use crate::args::Global;
use crate::client_file::{ClientFile, USUAL_SOCKET};
use crate::failure::{Context, Result};
use crate::files;
use crate::interrupts::Interrupts;

const DEFAULT_DATA: &str = "/var/lib/berth/login";
const PULSE_INTERVAL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(10);

const AFTER_HELP: &str = "\
Each user here gets a certificate for their own Unix name, which lasts an hour, and needs no file. It does not need \
root. A settings file is TOML with the flags' names as keys, and paths relative to itself.

Examples:
  berth login-node --join TOKEN
  berth login-node --config /etc/berth/login.toml";

/// Both the flags and the settings file.
#[derive(Args, Default, Deserialize)]
#[command(after_help = AFTER_HELP)]
#[serde(default, deny_unknown_fields)]
pub struct LoginSettings {
    /// The folder for the credentials that a join gives [default: /var/lib/berth/login]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to serve; for any other place, clients need $BERTH_SOCKET [default: /run/berth/login.sock]
    #[arg(long, value_name = "FILE")]
    socket: Option<PathBuf>,
    /// A token from `berth token --role login`, used unless it has joined already [default: $BERTH_JOIN_TOKEN]
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// The name to join under [default: the token's, or this host's]
    #[arg(long)]
    name: Option<String>,
    /// The controllers [default: those that the join named]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    controllers: Option<Vec<Address>>,
    /// In place of a join: the cluster's CA certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Its own certificate, with the role login
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

impl LoginSettings {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file: Self = files::read_settings(path)?;
        super::anchor(path, [&mut file.data, &mut file.socket, &mut file.ca, &mut file.cert, &mut file.key]);
        Ok(file)
    }

    fn over(self, file: Self) -> Self {
        Self {
            data: self.data.or(file.data),
            socket: self.socket.or(file.socket),
            join: self.join.or(file.join),
            name: self.name.or(file.name),
            controllers: self.controllers.or(file.controllers),
            ca: self.ca.or(file.ca),
            cert: self.cert.or(file.cert),
            key: self.key.or(file.key),
            log_format: self.log_format.or(file.log_format),
        }
    }

    pub fn controllers(&self) -> Vec<Address> {
        self.controllers.clone().unwrap_or_default()
    }

    pub fn socket(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(|| USUAL_SOCKET.into())
    }

    pub fn enrolment(&self) -> Enrolment {
        Enrolment {
            role: Role::Login,
            data: self.data.clone().unwrap_or_else(|| DEFAULT_DATA.into()),
            files: [self.ca.clone(), self.cert.clone(), self.key.clone()],
            token: self.join.clone(),
            name: self.name.clone(),
        }
    }
}

pub async fn run(global: &Global, flags: LoginSettings) -> Result<ExitCode> {
    let given = flags.over(super::settings_file(global)?.map(LoginSettings::read).transpose()?.unwrap_or_default());
    let (enrolment, path) = (given.enrolment(), given.socket());
    let (credentials, joined) = enrolment.find_or_join(global.timeout).await?;
    let controllers = [given.controllers(), joined.clone()].concat();
    if controllers.is_empty() {
        return Err(super::missing("controllers"));
    }
    given.log_format.unwrap_or_default().start()?;
    let interrupts = Interrupts::catch()?;
    path.parent().map(files::make_folder).transpose()?;
    let listener = socket::bind(&path).context(format_args!("cannot listen on {}", path.display()))?;
    tracing::info!("{} serves its users at {}", credentials.identity(), path.display());

    let cluster = watch::Sender::new(Client::new(&controllers, &credentials, PATIENCE));
    let mut aimed = cluster.subscribe();
    // So that it finds the group after a restart, even once every first member has been replaced.
    let keep_members = async {
        while aimed.changed().await.is_ok() {
            let controllers = aimed.borrow_and_update().addresses();
            if !joined.is_empty()
                && let Err(failure) = save_members(&enrolment.joined_file(), controllers)
            {
                tracing::warn!("{}", failure.message);
            }
        }
    };
    let keep_pulsing = async {
        loop {
            super::pulse();
            tokio::time::sleep(PULSE_INTERVAL).await;
        }
    };
    tokio::select! {
        () = keep_pulsing => {}
        never = socket::serve(listener, cluster.subscribe()) => match never {},
        never = trust::keep_current(&cluster) => match never {},
        () = keep_members => {}
        () = interrupts.first() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn save_members(path: &Path, controllers: Vec<Address>) -> Result<()> {
    files::replace(path, &ClientFile { controllers, ..files::read_settings(path)? }.to_toml()?)
}
