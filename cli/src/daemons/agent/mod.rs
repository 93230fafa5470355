//! `berth agent` checks its settings, and starts the agent.

mod flags;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use berth_agent::{GpuRules, NodeSource, RealNode, Scripts, Settings};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_formats::idset;
use berth_ledger::{Label, NodeName};
use nix::sys::stat::{Mode, umask};
use nix::unistd::AccessFlags;

use self::flags::real_node_keys;
pub use self::flags::{Agent, AgentSettings};
use super::enrolment::missing_setting;
use super::systemd::notify_alive;

pub const NVML_VARIABLE: &str = "BERTH_NVML_LIBRARY";
/// The first argument that makes this program a job's supervisor.
pub const SUPERVISE: &str = "supervise";

impl AgentSettings {
    pub fn data(&self) -> Result<PathBuf> {
        files::absolute(&self.enrolment().data)
    }

    fn node(&self, certified: &str) -> Result<NodeSource> {
        let Some(fleet) = &self.own.fleet else { return self.own.real_node().map(NodeSource::Real) };
        let given = self.table()?;
        if let Some(key) = real_node_keys().into_iter().find(|key| given.contains_key(key)) {
            return Err(Failure::usage(format_args!(
                "`{key}` is for a real node, and `fleet` makes this one simulated"
            )));
        }
        let name: NodeName = certified.parse().malformed("the certificate")?;
        let spec = files::read_fleet(fleet)?.node(&name);
        let missing = || Failure::usage(format_args!("it has no node {name}")).at(fleet.display());
        spec.map(NodeSource::Simulated).ok_or_else(missing)
    }
}

impl Agent {
    pub fn scripts(&self) -> Result<Scripts> {
        let program = |key, path: &Option<PathBuf>| {
            let Some(path) = path else { return Ok(None) };
            nix::unistd::eaccess(path, AccessFlags::X_OK)
                .malformed(format_args!("{key}: cannot run {}", path.display()))?;
            if path.is_dir() {
                return Err(Failure::usage(format_args!("{key}: cannot run {}: it is a folder", path.display())));
            }
            files::absolute(path).map(Some)
        };
        let seconds = |key, given: Option<u64>, default| match given {
            Some(0 | 86_401..) => Err(Failure::usage(format_args!("{key}: give 1 to 86400 seconds"))),
            _ => Ok(given.map_or(default, Duration::from_secs)),
        };
        Ok(Scripts {
            prolog: program("prolog", &self.prolog)?,
            epilog: program("epilog", &self.epilog)?,
            health_check: program("health_check", &self.health_check)?,
            health_interval: seconds("health_interval_s", self.health_interval_s, Scripts::default().health_interval)?,
            limit: seconds("script_limit_s", self.script_limit_s, Scripts::default().limit)?,
        })
    }

    fn address(&self) -> Result<Option<String>> {
        let is_name = |host: &str| host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
        match &self.address {
            Some(host) if host.parse::<IpAddr>().is_err() && !is_name(host) => Err(Failure::usage(format_args!(
                "address: give a host name or an IP address with no port, not {host:?}"
            ))),
            given => Ok(given.clone()),
        }
    }

    pub fn real_node(&self) -> Result<RealNode> {
        let labels = |key, names: &Option<Vec<String>>| -> Result<BTreeSet<Label>> {
            names.iter().flatten().map(|name| name.parse().malformed(key)).collect()
        };
        let reserved = self.reserved_cores.as_deref().map(idset::parse).transpose().malformed("reserved_cores")?;
        if let Some(root) = &self.sysroot {
            root.read_dir().malformed(format_args!("sysroot: cannot read {}", root.display()))?;
        }
        let is_harmless = |xid: &&u64| self.harmless_xids.iter().flatten().any(|harmless| harmless == *xid);
        if let Some(xid) = self.fatal_xids.iter().flatten().find(is_harmless) {
            return Err(Failure::usage(format_args!("Xid {xid} is in both fatal_xids and harmless_xids")));
        }
        if self.processes_per_core == Some(0) {
            return Err(Failure::usage("processes_per_core: give at least 1"));
        }
        Ok(RealNode {
            nvml_library: self.nvml_library.clone().or_else(|| files::path_variable(NVML_VARIABLE)),
            sysroot: self.sysroot.as_deref().map(files::absolute).transpose()?,
            lock_directory: self.lock_directory.clone(),
            cgroup: self.cgroup.clone(),
            unconfined: self.unconfined.unwrap_or_default(),
            processes_per_core: self.processes_per_core,
            gpu_rules: GpuRules {
                allowed_processes: self.allow_processes.clone().unwrap_or_default(),
                kill_strangers: self.kill_strangers.unwrap_or_default(),
                resting_memory_mib: self.resting_memory_mib.unwrap_or(GpuRules::default().resting_memory_mib),
                fatal_xids: self.fatal_xids.clone().unwrap_or_default(),
                harmless_xids: self.harmless_xids.clone().unwrap_or_default(),
                name_by_uuid: self.gpus_by_uuid.unwrap_or_default(),
            },
            reserved_cores: reserved.unwrap_or_default(),
            partitions: labels("partitions", &self.partitions)?,
            features: labels("features", &self.features)?,
            rack: self.rack.as_deref().map(str::parse).transpose().malformed("rack")?,
        })
    }
}

pub async fn run(global: &GlobalFlags, flags: AgentSettings) -> Result<ExitCode> {
    // Users must be able to read their jobs' cgroups but not write to them, whatever umask the agent inherited.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let given = flags.over_file(global)?;
    let enrolment = given.enrolment();
    let named = given.own.controllers.clone().unwrap_or_default();
    if named.is_empty() && enrolment.files.iter().any(Option::is_some) {
        return Err(missing_setting("controllers"));
    }
    let (credentials, joined) = enrolment.find_or_join(global.timeout).await?;
    let controllers = [named, joined].concat();
    let program = std::env::current_exe().context("cannot find this program")?;
    let settings = Settings {
        node: given.node(&credentials.identity().name)?,
        data: given.data()?,
        scripts: given.own.scripts()?,
        address: given.own.address()?,
        metrics_listen: given.own.metrics_listen,
        controllers,
        credentials,
        allowed_users: given.own.allow_users.unwrap_or_default(),
        supervisor: vec![program.into(), SUPERVISE.into()],
    };
    let log = given.log_format.unwrap_or_default();
    log.start()?;
    log.finish(berth_agent::run(settings, notify_alive, Interrupts::catch()?.first()).await.map_err(Failure::failed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_could_not_be_honoured_are_refused_by_name() {
        for (own, cause) in [
            (Agent { fleet: Some("f".into()), rack: Some("r0".into()), ..Default::default() }, "`rack`"),
            (Agent { reserved_cores: Some("3-".into()), ..Default::default() }, "reserved_cores: "),
        ] {
            let failure = AgentSettings { own, ..Default::default() }.node("n1").err().unwrap();
            assert!(failure.status() == 2 && failure.message.contains(cause), "{failure:?}");
        }
    }
}
