//! Sets a task up between `fork` and `exec`: it enters the cgroup, and takes its CPUs, limits and user.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use berth_proto::v1;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, fchdir, setpgid, setsid, write};

use crate::Error;
use crate::isolation::CgroupEntry;
use crate::isolation::user_limits::UserLimits;
use crate::os::account::Account;
use crate::storage::LaunchPlan;

/// For work that comes without a umask.
const DEFAULT_UMASK: u32 = 0o077;
/// When the host runs out of memory, the kernel kills a job before the agent, a supervisor or any other daemon.
const OOM_SCORE_ADJUSTMENT: &[u8] = b"500";

pub struct TaskSetup {
    umask: Mode,
    cgroup: CgroupEntry,
    limits: UserLimits,
    account: Account,
}

impl TaskSetup {
    /// Only an error's number comes back from the child. `exec` never returns this one, so it marks a failure of the
    /// setup, which is the node's fault.
    pub const FAILED: i32 = libc::ENOTRECOVERABLE;

    pub fn new(plan: &LaunchPlan, work: &v1::Work, account: Account) -> Result<Self, Error> {
        Ok(Self {
            umask: Mode::from_bits_truncate(work.umask.unwrap_or(DEFAULT_UMASK)),
            cgroup: plan.cgroup.open_entry()?,
            limits: UserLimits::read(Path::new(&plan.limits_folder), &account),
            account,
        })
    }

    /// Sets up the process that opens the step's files, which needs only the cgroup, the umask and the user.
    pub fn confine(&self) -> io::Result<()> {
        self.cgroup.enter()?;
        umask(self.umask);
        Ok(self.account.switch_to()?)
    }

    /// With `terminal`, the command's standard input becomes its controlling terminal.
    pub fn attach(self: Arc<Self>, command: &mut Command, directory: Arc<File>, cpus: &[u32], terminal: bool) {
        let mask = mask(cpus);
        let enter = move || {
            self.enter(&mask, terminal).map_err(|_| io::Error::from_raw_os_error(Self::FAILED))?;
            Ok(fchdir(&*directory)?)
        };
        // SAFETY: `enter` makes only system calls.
        unsafe { command.pre_exec(enter) };
    }

    fn enter(&self, mask: &[libc::c_ulong], terminal: bool) -> io::Result<()> {
        // This comes first, because entering a cpuset undoes any pinning.
        self.cgroup.enter()?;
        if !mask.is_empty() {
            // SAFETY: the mask has the size given.
            Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(mask), mask.as_ptr()) })?;
        }
        // In a group of its own, a task's `kill 0` cannot reach the supervisor.
        if terminal {
            setsid()?;
            // SAFETY: this request takes a number.
            Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
        } else {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        let score = open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty());
        let _ = score.and_then(|file| write(file, OOM_SCORE_ADJUSTMENT));
        umask(self.umask);
        self.limits.apply()?;
        SigSet::empty().thread_set_mask()?;
        Ok(self.account.switch_to()?)
    }
}

/// An affinity mask of any size. The C library's `cpu_set_t` holds only 1,024 CPUs.
fn mask(cpus: &[u32]) -> Vec<libc::c_ulong> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let mut mask = vec![0; cpus.iter().max().map_or(0, |&last| last as usize / BITS + 1)];
    cpus.iter().for_each(|&cpu| mask[cpu as usize / BITS] |= 1 << (cpu as usize % BITS));
    mask
}
