//! What the daemons' settings have in common. One struct serves for both a daemon's flags and its file.

use std::path::{Path, PathBuf};

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_client::Role;
use berth_formats::settings;
use clap::Args;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::enrolment::Enrolment;
use super::logging::LogFormat;

const DEFAULT_DATA_ROOT: &str = "/var/lib/berth";

/// The settings that only one daemon has. Each is an `Option`, so that a flag that is not given leaves the file's value.
pub trait OwnSettings: Args + Default + DeserializeOwned + Serialize {
    const ROLE: Role;
    /// What its data folder is for.
    const DATA: &str;

    /// The paths that are relative to the settings file, when they come from one.
    fn paths(&mut self) -> Vec<&mut Option<PathBuf>>;
}

#[derive(Args, Default, Deserialize, Serialize)]
#[serde(bound = "")]
pub struct DaemonSettings<Own: OwnSettings> {
    #[arg(long, value_name = "DIR")]
    #[arg(help = format!("The folder for {} [default: {DEFAULT_DATA_ROOT}/{}]", Own::DATA, Own::ROLE))]
    pub data: Option<PathBuf>,
    #[arg(long, value_name = "TOKEN")]
    #[arg(help = format!(
        "A token from `berth token --role {}`, used unless it has a valid certificate [default: $BERTH_JOIN_TOKEN]",
        Own::ROLE
    ))]
    pub join: Option<String>,
    /// Its name, which must be the certificate's [default for a join: the token's, or this host's]
    #[arg(long)]
    pub name: Option<String>,
    /// The cluster's CA certificate; give it with --cert and --key in place of --join
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    #[arg(long, value_name = "FILE", help = format!("Its own certificate, with the role {}", Own::ROLE))]
    pub cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    #[command(flatten)]
    #[serde(flatten)]
    pub own: Own,
}

impl<Own: OwnSettings> DaemonSettings<Own> {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, files::MAX_SETTINGS_MIB)?;
        // List the keys by way of JSON, because TOML leaves out those that are not set.
        let keys = serde_json::to_value(Self::default()).context("cannot list the settings")?;
        let keys = Vec::from_iter(keys.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
        let mut file: Self = settings::parse_flattened::<_, Own>(&text, &keys).malformed(path.display())?;
        let paths = [&mut file.data, &mut file.ca, &mut file.cert, &mut file.key].into_iter().chain(file.own.paths());
        for path_in_file in paths.flatten() {
            *path_in_file = files::beside(path, &path_in_file);
        }
        Ok(file)
    }

    /// The settings that are set, by key.
    pub fn table(&self) -> Result<toml::Table> {
        toml::Table::try_from(self).malformed("the settings")
    }

    fn over(self, file: Self) -> Result<Self> {
        toml::Table::from_iter(file.table()?.into_iter().chain(self.table()?)).try_into().malformed("the settings")
    }

    pub fn over_file(self, global: &GlobalFlags) -> Result<Self> {
        if global.dev {
            return Err(Failure::usage("--dev is for clients; `berth dev` starts its own daemons"));
        }
        self.over(global.config.as_deref().map(Self::read).transpose()?.unwrap_or_default())
    }

    pub fn enrolment(&self) -> Enrolment {
        Enrolment {
            role: Own::ROLE,
            data: self.data.clone().unwrap_or_else(|| Path::new(DEFAULT_DATA_ROOT).join(Own::ROLE.to_string())),
            files: [self.ca.clone(), self.cert.clone(), self.key.clone()],
            token: self.join.clone(),
            name: self.name.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::agent::AgentSettings;
    use crate::daemons::controller::ControllerSettings;

    fn read<Own: OwnSettings>(folder: &Path, text: &str) -> Result<DaemonSettings<Own>> {
        let path = folder.join("settings.toml");
        std::fs::write(&path, text).unwrap();
        DaemonSettings::read(&path)
    }

    #[test]
    fn flags_override_a_file_whose_paths_are_relative_to_itself() {
        let folder = tempfile::tempdir().unwrap();
        let text = "data = 'state'\nca = 'ca.pem'\nnotify = 'tell'\n[tuning]\nheartbeat_ms = 7";
        let flags = ControllerSettings { ca: Some("other.pem".into()), ..Default::default() };
        let given = flags.over(read(folder.path(), text).unwrap()).unwrap();
        assert_eq!((given.data, given.ca), (Some(folder.path().join("state")), Some("other.pem".into())));
        assert_eq!(given.own.notify, Some(folder.path().join("tell")));
        assert_eq!(given.own.tuning.unwrap().heartbeat_ms, 7);
    }

    #[test]
    fn a_mistake_in_a_file_is_named_with_its_line_and_key() {
        let folder = tempfile::tempdir().unwrap();
        for (mistake, cause) in [
            ("cret = 'x'", "line 2, column 1: cret: unknown field `cret`, expected one of `data`, "),
            ("lisen = 'x'", "`log_format`, `listen`, "),
            ("cert = 1", "line 2, column 8: cert: invalid type"),
            ("listen = 'x'", "line 2, column 10: listen: invalid socket address"),
            ("[tuning]\nbeat = 1", "line 3, column 1: tuning: unknown field `beat`"),
        ] {
            let found: Result<ControllerSettings> = read(folder.path(), &format!("name = 'c1'\n{mistake}"));
            let failure = found.err().unwrap();
            assert!(failure.status() == 2 && failure.message.contains(cause), "{failure:?}");
        }
    }

    #[test]
    fn each_of_an_agents_keys_is_also_a_flag() {
        for argument in AgentSettings::augment_args(clap::Command::new("agent")).get_arguments() {
            let names = [Vec::from_iter(argument.get_long()), argument.get_all_aliases().unwrap_or_default()].concat();
            assert!(names.contains(&&*argument.get_id().as_str().replace('_', "-")), "{names:?}");
        }
    }
}
