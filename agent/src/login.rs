//! Logins, such as by SSH. Each joins its user's allocation on this node, or a cgroup that has no GPU.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::isolation::{CgroupLimits, Control, Isolation, device_filter};
use crate::os::account::Account;
use crate::os::files;
use crate::storage::{self, AttemptFolder, AttemptStore};
use crate::{Error, RealNode};

const AGENT_TIMEOUT: Duration = Duration::from_secs(2);
/// For the gate. The prolog's limit is added to it.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(20);
const GUEST: &str = "berth-guest-";

#[derive(Debug, PartialEq)]
pub enum Adoption {
    Joined {
        allocation: u64,
    },
    /// It can open no GPU.
    Guest,
    /// Root, who has no allocation here, must be able to look after the GPUs.
    Exempt,
}

/// Confines a process, and so all that it starts from now on. It needs root, and works while the agent is down.
pub fn adopt(data: &Path, node: &RealNode, user: &str, pid: Pid) -> Result<Adoption, Error> {
    let account = Account::find(user).map_err(Error::system("adopt the login"))?;
    let attempts = AttemptStore::under(data);
    if let Some(folder) = ask_agent(data, user).ok().and_then(|name| attempts.named(&name)) {
        await_launch(&folder);
    }
    let open = attempts.folders()?.filter(|folder| folder.open_to_logins().exists());
    let mut plans: Vec<_> = open.filter_map(|folder| folder.read_plan().ok()?).collect();
    plans.retain(|plan| plan.assignment.user == user && !plan.cgroup.branches.is_empty());
    plans.sort_by_key(|plan| plan.holder().owner.allocation);
    // One that ends just now has removed its cgroup, or will kill what has entered it.
    match plans.iter().rev().find(|plan| plan.cgroup.add_process(pid).is_ok()) {
        Some(plan) => Ok(Adoption::Joined { allocation: plan.holder().owner.allocation }),
        None if account.uid.is_root() => Ok(Adoption::Exempt),
        None => isolate_as_guest(node, pid).map(|()| Adoption::Guest),
    }
}

/// An allocation with no step here has no cgroup until the agent hears that one is wanted.
fn ask_agent(data: &Path, user: &str) -> io::Result<String> {
    let mut agent = files::with_short_path(&storage::logins_socket(data), |path| UnixStream::connect(path))?;
    agent.set_read_timeout(Some(AGENT_TIMEOUT))?;
    agent.write_all(user.as_bytes())?;
    agent.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    agent.read_to_string(&mut answer).map(|_| answer)
}

fn await_launch(folder: &AttemptFolder) {
    let began = Instant::now();
    let prolog = || folder.read_plan().ok().flatten().map_or(0, |plan| plan.script_limit_ms);
    while !folder.open_to_logins().exists()
        && !folder.finished().exists()
        && began.elapsed() < LAUNCH_TIMEOUT + Duration::from_millis(prolog())
    {
        thread::sleep(Duration::from_millis(10));
    }
}

fn isolate_as_guest(node: &RealNode, pid: Pid) -> Result<(), Error> {
    let confinement = Isolation::detect(&[Control::Devices], node.cgroup.as_deref(), 0);
    if !confinement.enforces(Control::Devices) {
        return Err(Error::CannotIsolateLogin);
    }
    // Nothing else clears up after a guest. One that still has a process cannot be removed.
    let has_left = |name: &String| name.strip_prefix(GUEST).is_some_and(|pid| !Path::new("/proc").join(pid).exists());
    confinement.names().into_iter().filter(has_left).for_each(|name| _ = confinement.cgroup(&name).remove());
    let guards = device_filter::device_rules(&[], &[], node.sysroot.as_deref().unwrap_or(Path::new("/")));
    confinement
        .create(&format!("{GUEST}{pid}"), &CgroupLimits { device_rules: guards, ..CgroupLimits::default() })?
        .add_process(pid)
}
