//! Checks that this host has what each daemon needs.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use berth_cli_common::failure::Result;
use berth_cli_common::files;
use berth_cli_common::text::shell_quote;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, Uid, User, eaccess};

use super::findings::Findings;
use crate::daemons::agent::AgentSettings;
use crate::daemons::controller::ControllerSettings;
use crate::output::count;

const MIN_FREE_MIB: u64 = 1024;

/// The daemon's settings file in `/etc/berth`. It is skipped if this user cannot read it and is not the daemon's user.
pub fn default_settings_file(name: &str, daemons_user: &str) -> Option<PathBuf> {
    let is_daemon = || User::from_name(daemons_user).ok().flatten().is_some_and(|user| user.uid == Uid::effective());
    let path = Path::new("/etc/berth").join(name);
    (eaccess(&path, AccessFlags::R_OK).is_ok() || path.exists() && is_daemon()).then_some(path)
}

/// Checks from its mode that the daemon's user can read the file. Opening it would prove nothing, since root can read
/// any file.
pub fn check_readable(findings: &mut Findings, path: &Path, daemons_user: &str) {
    let (Ok(Some(user)), Ok(file)) = (User::from_name(daemons_user), path.metadata()) else { return };
    let bit = match file {
        _ if file.uid() == user.uid.as_raw() => 0o400,
        _ if file.gid() == user.gid.as_raw() => 0o040,
        _ => 0o004,
    };
    if file.mode() & bit == 0 {
        let found = format!("the user {daemons_user} cannot read {}", path.display());
        let path = shell_quote(path);
        findings.fault("settings", found, format!("chgrp {daemons_user} {path} && chmod 640 {path}"));
    }
}

pub fn check_controller(findings: &mut Findings, settings: &ControllerSettings) {
    let tuning = settings.own.tuning.clone().unwrap_or_default();
    let limits = settings.own.limits.unwrap_or_default();
    if let Err(cause) = tuning.validate().and(limits.validate()) {
        findings.fault("settings", cause, "mend that file");
    }
    let data = settings.enrolment().data;
    check_data(findings, &data);
    if data.metadata().is_ok_and(|found| found.permissions().mode() & 0o007 != 0) {
        let found = format!("{} is open to other users, and holds scripts and the CA's key", data.display());
        findings.fault("data", found, format!("chmod 700 {}", shell_quote(&data)));
    }
}

pub fn check_agent(findings: &mut Findings, settings: &AgentSettings) -> Result<()> {
    let data = settings.data()?;
    check_data(findings, &data);
    if !berth_agent::is_running(&data) {
        findings.fault("process", "it is not running", "`systemctl start berth-agent`, and see its log if it stops");
    }
    if let Err(failure) = settings.own.scripts() {
        findings.fault("settings", failure.message, "mend that file, or make the program executable");
    }
    if settings.own.fleet.is_some() {
        findings.ok("hardware", "simulated");
        return Ok(());
    }
    let is_closed = |folder: &&Path| folder.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 == 0);
    if !Uid::effective().is_root() {
        findings.warn(
            "user",
            "this is not root, so only this user's jobs can run, unconfined",
            "run the agent as root",
        );
    } else if let Some(closed) = data.ancestors().skip(1).find(is_closed) {
        let found = format!("users cannot pass through {} to their scripts", closed.display());
        findings.fault("data", found, format!("chmod o+x {}", shell_quote(closed)));
    }
    let node = match settings.own.real_node() {
        Ok(node) => node,
        Err(failure) => {
            findings.fault("settings", failure.message, "mend that file");
            return Ok(());
        }
    };
    check_cgroups(findings, node.sysroot.as_deref().unwrap_or(Path::new("/")), node.unconfined);
    match berth_agent::discover(node.sysroot.as_deref(), node.nvml_library.as_deref()) {
        Err(error) => findings.fault("hardware", error, "see that /sys and /proc are mounted"),
        Ok(found) => {
            let cores = found.spec.topology.cores.len() as u64;
            let gpus = found.spec.gpus.len() as u64;
            findings.ok("hardware", format!("{}, {}", count(cores, "core"), count(gpus, "GPU")));
            if let Some(fault) = found.driver_fault {
                findings.fault(
                    "GPU driver",
                    fault,
                    "install or reload the driver, until `nvidia-smi` works; or set `nvml_library`",
                );
            }
            for gpu in found.gpu_faults {
                findings.warn("GPU", format!("GPU {}: {}", gpu.index, gpu.reason), "reset or replace it");
            }
        }
    }
    Ok(())
}

fn check_cgroups(findings: &mut Findings, root: &Path, unconfined: bool) {
    let mount = root.join("sys/fs/cgroup");
    let unified = std::fs::read_to_string(mount.join("cgroup.controllers")).unwrap_or_default();
    let has = |name: &&str| unified.split_whitespace().any(|found| found == *name) || mount.join(name).is_dir();
    let lacking: Vec<_> = ["cpuset", "memory"].into_iter().filter(|name| !has(name)).collect();
    if unconfined {
        findings.warn("cgroups", "`unconfined` is set, so a job can use any core and GPU", "remove that setting");
    } else if !lacking.is_empty() {
        let found = format!("the kernel offers no {} controller", lacking.join(" or "));
        findings.warn("cgroups", found, "boot with cgroup v2, and give the agent's unit Delegate=yes");
    } else if statvfs(&mount).is_ok_and(|found| found.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY))
        && !unified.is_empty()
    {
        findings.warn("cgroups", format!("{} is read-only", mount.display()), "mount it writable for the agent");
    } else {
        findings.ok("cgroups", if unified.is_empty() { "version 1" } else { "version 2" });
    }
}

fn check_data(findings: &mut Findings, data: &Path) {
    let data = files::absolute(data).unwrap_or_else(|_| data.into());
    let nearest = data.ancestors().find(|folder| folder.exists()).unwrap_or(&data);
    let free_mib = statvfs(nearest).map_or(0, |disk| (disk.blocks_available() * disk.fragment_size()) >> 20);
    match eaccess(nearest, AccessFlags::W_OK) {
        Err(cause) => findings.fault(
            "data",
            format!("cannot write in {}: {cause}", nearest.display()),
            "give it to the daemon's user",
        ),
        Ok(()) if free_mib < MIN_FREE_MIB => {
            findings.warn("data", format!("{} has {free_mib} MiB free", nearest.display()), "make room on that disk");
        }
        Ok(()) => findings.ok("data", data.display()),
    }
}

pub fn check_socket(findings: &mut Findings, path: &Path) {
    match std::os::unix::net::UnixStream::connect(path) {
        Ok(_) => findings.ok("socket", path.display()),
        Err(cause) => {
            findings.fault("socket", format!("nothing serves {}: {cause}", path.display()), "start `berth login-node`")
        }
    }
}
