//! Finds processes and memory on a GPU that belong to none of its holders.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Pid, Uid, User};

use super::reading::GpuReading;
use crate::GpuRules;
use crate::devices::discovery::{Device, MemoryKind};
use crate::devices::locks::LockHolder;

/// Display servers and NVIDIA's own daemons.
const HARMLESS: [&str; 11] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "nv-fabricmanager",
    "nv-hostengine",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-persistenced",
];
/// Linux cuts a process's name to this length.
const NAME_BYTES: usize = 15;

#[derive(Clone, Debug, PartialEq)]
pub enum Occupant {
    Process(u32),
    /// This many MiB are in use by no listed process.
    Memory(u64),
}

/// What keeps the GPU from being empty, apart from its holders' own work.
pub fn unexpected_occupants(
    device: &Device,
    reading: &GpuReading,
    holders: &[LockHolder],
    rules: &GpuRules,
) -> Vec<Occupant> {
    let is_expected = |pid: u32| {
        name(pid).is_some_and(|name| {
            is_allowed(pid, &name, rules) || holders.iter().any(|it| it.owns(Pid::from_raw(pid as i32)))
        })
    };
    let unexpected =
        Vec::from_iter(reading.processes.keys().filter(|&&pid| !is_expected(pid)).map(|&it| Occupant::Process(it)));
    if !unexpected.is_empty() || device.memory != MemoryKind::Own {
        return unexpected;
    }
    let explained: Option<u64> = reading.processes.values().copied().sum();
    let unexplained = reading.used_mib.zip(explained).map(|(used, explained)| used.saturating_sub(explained));
    unexplained.filter(|&mib| mib > rules.resting_memory_mib).map(Occupant::Memory).into_iter().collect()
}

impl Occupant {
    /// True for a living process. Memory, or a process that the driver lists after its end, may be left by a holder for
    /// a moment.
    pub fn is_foreign(&self) -> bool {
        matches!(*self, Self::Process(pid) if name(pid).is_some())
    }

    pub fn reason(&self) -> String {
        match *self {
            Self::Memory(mib) => {
                // Rounded, so that the ledger does not get a new reason at every reading.
                format!(
                    "at least {} MiB of its memory is still in use, by no process that is listed",
                    1u64 << mib.ilog2()
                )
            }
            Self::Process(pid) => match name(pid).zip(user(pid)) {
                Some((name, user)) => format!("process {pid} ({name:?}) of user {user} is using it"),
                None => format!("process {pid} is using it"),
            },
        }
    }
}

fn is_allowed(pid: u32, name: &str, rules: &GpuRules) -> bool {
    let is_named = |allowed: &str| allowed.bytes().take(NAME_BYTES).eq(name.bytes());
    // Anyone can give a program a harmless name, so the program must be root's. If the agent may not see it, the name
    // is believed.
    let is_a_users_program = || fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|program| program.uid() != 0);
    rules.allowed_processes.iter().map(String::as_str).any(is_named)
        || HARMLESS.into_iter().any(is_named) && !is_a_users_program()
}

fn name(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(&name).trim_end_matches('\n').to_owned())
}

fn user(pid: u32) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let uid = status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()?;
    Some(User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name))
}
