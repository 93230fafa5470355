//! Confines a login, such as by SSH, to its user's allocation on this node, or else to a cgroup that has no GPU.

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
/// How long a login waits for its allocation to pass the gate. The prolog's limit is added to it.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(20);
const GUEST_CGROUP_PREFIX: &str = "berth-guest-";

#[derive(Debug, PartialEq)]
pub enum Adoption {
    Joined {
        allocation: u64,
    },
    /// The user has no allocation here, and the login can open no GPU.
    Guest,
    /// Root with no allocation here is not confined, because it must be able to look after the GPUs.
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
    // An attempt that is ending just now has either removed its cgroup, or will kill the login along with it.
    match plans.iter().rev().find(|plan| plan.cgroup.add_process(pid).is_ok()) {
        Some(plan) => Ok(Adoption::Joined { allocation: plan.holder().owner.allocation }),
        None if account.uid.is_root() => Ok(Adoption::Exempt),
        None => isolate_as_guest(node, pid).map(|()| Adoption::Guest),
    }
}

/// Returns the name of the attempt to join. An allocation with no step here gets its cgroup only when the agent is
/// asked for it.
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
    let isolation = Isolation::detect(&[Control::Devices], node.cgroup.as_deref(), 0);
    if !isolation.enforces(Control::Devices) {
        return Err(Error::CannotIsolateLogin);
    }
    // Nothing else removes the cgroups of earlier guests. The kernel keeps any that still has a process.
    let has_left = |name: &String| {
        name.strip_prefix(GUEST_CGROUP_PREFIX).is_some_and(|pid| !Path::new("/proc").join(pid).exists())
    };
    isolation.names().into_iter().filter(has_left).for_each(|name| _ = isolation.cgroup(&name).remove());
    let device_rules = device_filter::device_rules(&[], &[], node.sysroot.as_deref().unwrap_or(Path::new("/")));
    let limits = CgroupLimits { device_rules, ..CgroupLimits::default() };
    isolation.create(&format!("{GUEST_CGROUP_PREFIX}{pid}"), &limits)?.add_process(pid)
}
