//! `berth agent`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_agent::{NodeSource, RealNode, Settings};
use berth_formats::idset;
use berth_ledger::{Label, NodeName};
use berth_proto::{Address, Role};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::args::Global;
use crate::failure::{Context, Failure, Result};
use crate::files;
use crate::interrupts::Interrupts;

pub const NVML_VARIABLE: &str = "BERTH_NVML_LIBRARY";
const DEFAULT_DATA: &str = "/var/lib/berth/agent";
const SIMULATED: &str = "A simulated node";
const REAL: &str = "This machine";

const AFTER_HELP: &str = "\
The node's name is the one in its certificate. A settings file is TOML with the flags' names as keys (with _ for -, \
and the lists allow_users, partitions and features), and paths relative to itself. Flags override it. BERTH_LOG sets \
the log's level.

Examples:
  berth agent --config /etc/berth/agent.toml
  berth agent --controllers ctl1:7400 --ca ca.pem --cert agent-gpu01.pem --key agent-gpu01.key";

/// Both the flags and the settings file.
#[derive(Args, Default, Deserialize, Serialize)]
#[command(after_help = AFTER_HELP)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// The folder for its identity, and its jobs' records and output [default: /var/lib/berth/agent]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The controllers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub controllers: Option<Vec<Address>>,
    /// The cluster's CA certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Its own certificate, with the role agent
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Run jobs of these system accounts too, such as root
    #[arg(long = "allow-user", value_name = "USER,...", value_delimiter = ',')]
    pub allow_users: Option<Vec<String>>,

    /// Be a node of this fleet file; its jobs really run, on this machine
    #[arg(long, value_name = "FILE", help_heading = SIMULATED)]
    pub fleet: Option<PathBuf>,
    /// Which node; it must be the name in the certificate
    #[arg(long, value_name = "NODE", help_heading = SIMULATED)]
    pub name: Option<String>,

    /// NVIDIA's management library [default: $BERTH_NVML_LIBRARY, or the system's]
    #[arg(long, value_name = "FILE", help_heading = REAL)]
    pub nvml_library: Option<PathBuf>,
    /// The folder for the lock of each GPU, which all agents on this machine must share
    #[arg(long, value_name = "DIR", help_heading = REAL)]
    pub lock_directory: Option<PathBuf>,
    /// Cores kept for the system, such as 0-1
    #[arg(long, value_name = "CORES", help_heading = REAL)]
    pub reserved_cores: Option<String>,
    /// The partitions that it is in
    #[arg(long = "partition", value_name = "NAME,...", value_delimiter = ',', help_heading = REAL)]
    pub partitions: Option<Vec<String>>,
    /// Features that jobs may ask for with --constraint
    #[arg(long = "feature", value_name = "NAME,...", value_delimiter = ',', help_heading = REAL)]
    pub features: Option<Vec<String>>,
    /// The rack that it stands in
    #[arg(long, value_name = "NAME", help_heading = REAL)]
    pub rack: Option<String>,
}

impl AgentSettings {
    fn read(path: &Path) -> Result<Self> {
        let mut file: Self = files::read_settings(path)?;
        let Self { data, ca, cert, key, fleet, nvml_library, lock_directory, .. } = &mut file;
        super::anchor(path, [data, ca, cert, key, fleet, nvml_library, lock_directory]);
        Ok(file)
    }

    fn over(self, file: Self) -> Self {
        Self {
            data: self.data.or(file.data),
            controllers: self.controllers.or(file.controllers),
            ca: self.ca.or(file.ca),
            cert: self.cert.or(file.cert),
            key: self.key.or(file.key),
            allow_users: self.allow_users.or(file.allow_users),
            fleet: self.fleet.or(file.fleet),
            name: self.name.or(file.name),
            nvml_library: self.nvml_library.or(file.nvml_library),
            lock_directory: self.lock_directory.or(file.lock_directory),
            reserved_cores: self.reserved_cores.or(file.reserved_cores),
            partitions: self.partitions.or(file.partitions),
            features: self.features.or(file.features),
            rack: self.rack.or(file.rack),
        }
    }

    fn node(&self, certified: &str) -> Result<NodeSource> {
        if let Some(name) = self.name.as_ref().filter(|name| *name != certified) {
            return Err(Failure::usage(format_args!("the name is {name:?}, but the certificate is for {certified:?}")));
        }
        let Some(fleet) = &self.fleet else { return self.real_node().map(NodeSource::Real) };
        let only_for_real = [
            ("nvml_library", self.nvml_library.is_some()),
            ("lock_directory", self.lock_directory.is_some()),
            ("reserved_cores", self.reserved_cores.is_some()),
            ("partitions", self.partitions.is_some()),
            ("features", self.features.is_some()),
            ("rack", self.rack.is_some()),
        ];
        if let Some((key, _)) = only_for_real.into_iter().find(|(_, given)| *given) {
            return Err(Failure::usage(format_args!(
                "`{key}` is for a real node, and `fleet` makes this one simulated"
            )));
        }
        let name: NodeName = certified.parse().malformed("the certificate")?;
        let spec = files::read_fleet(fleet)?.node(&name);
        spec.map(NodeSource::Simulated).ok_or(format!("it has no node {name}")).malformed(fleet.display())
    }

    fn real_node(&self) -> Result<RealNode> {
        let labels = |key, names: &Option<Vec<String>>| -> Result<BTreeSet<Label>> {
            names.iter().flatten().map(|name| name.parse().malformed(key)).collect()
        };
        let reserved = self.reserved_cores.as_deref().map(idset::parse).transpose().malformed("reserved_cores")?;
        Ok(RealNode {
            nvml_library: self.nvml_library.clone().or_else(|| files::path_variable(NVML_VARIABLE)),
            lock_directory: self.lock_directory.clone(),
            reserved_cores: reserved.unwrap_or_default(),
            partitions: labels("partitions", &self.partitions)?,
            features: labels("features", &self.features)?,
            rack: self.rack.as_deref().map(str::parse).transpose().malformed("rack")?,
        })
    }
}

pub async fn run(global: &Global, flags: AgentSettings) -> Result<ExitCode> {
    let mut given = flags.over(super::settings_file(global)?.map(AgentSettings::read).transpose()?.unwrap_or_default());
    let controllers =
        given.controllers.take().filter(|all| !all.is_empty()).ok_or_else(|| super::missing("controllers"))?;
    let credentials = super::credentials(Role::Agent, given.ca.take(), given.cert.take(), given.key.take())?;
    let program = std::env::current_exe().context("cannot find this program")?;
    let settings = Settings {
        node: given.node(&credentials.identity().name)?,
        data: files::absolute(given.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA)))?,
        controllers,
        credentials,
        allowed_users: given.allow_users.unwrap_or_default(),
        supervisor: vec![program.into(), "supervise".into()],
    };
    super::start_logging()?;
    berth_agent::run(settings, Interrupts::catch()?.first()).await.map_err(Failure::failed)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_override_a_file_whose_paths_are_relative_to_itself() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.toml");
        std::fs::write(&path, "data = 'state'\nca = 'ca.pem'\npartitions = ['gpu']\n").unwrap();
        let flags = AgentSettings { ca: Some("other.pem".into()), ..Default::default() };
        let given = flags.over(AgentSettings::read(&path).unwrap());
        assert_eq!((given.data, given.ca), (Some(folder.path().join("state")), Some("other.pem".into())));
        assert_eq!(given.partitions.unwrap(), ["gpu"]);
    }

    #[test]
    fn settings_that_could_not_be_honoured_are_refused_by_name() {
        for (settings, cause) in [
            (AgentSettings { name: Some("n2".into()), ..Default::default() }, "the certificate is for \"n1\""),
            (AgentSettings { fleet: Some("f".into()), rack: Some("r0".into()), ..Default::default() }, "`rack`"),
            (AgentSettings { reserved_cores: Some("3-".into()), ..Default::default() }, "reserved_cores: "),
        ] {
            let failure = settings.node("n1").err().unwrap();
            assert!(failure.status() == 2 && failure.message.contains(cause), "{failure:?}");
        }
    }
}
