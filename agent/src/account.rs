//! The Unix user that a job runs as.

use std::ffi::CString;
use std::path::PathBuf;
use std::{io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{self, Gid, Uid, User};

const FIRST_ORDINARY_UID: u32 = 1000;
const NOBODY_UID: u32 = 65_534;

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub home: PathBuf,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no user {0:?} on this node")]
    Unknown(String),
    #[error("{0:?} is a system account, and the agent's allow_users does not list it")]
    System(String),
    #[error("this node's agent does not run as root, so it cannot run a job as {0:?}")]
    NotRoot(String),
    #[error("cannot look up user {0:?}: {1}")]
    LookUp(String, Errno),
}

impl Account {
    pub fn find(name: &str) -> Result<Self, Refusal> {
        let failed = |cause| Refusal::LookUp(name.into(), cause);
        let c_name = CString::new(name).map_err(|_| Refusal::Unknown(name.into()))?;
        let user = User::from_name(name).map_err(failed)?.ok_or_else(|| Refusal::Unknown(name.into()))?;
        let groups = unistd::getgrouplist(&c_name, user.gid).map_err(failed)?;
        Ok(Self { name: user.name, uid: user.uid, home: user.dir, gid: user.gid, groups })
    }

    /// Like [`find`](Self::find), for a user whose jobs this agent may and can run.
    pub fn admit(name: &str, allowed: &[String]) -> Result<Self, Refusal> {
        let account = Self::find(name)?;
        let uid = account.uid.as_raw();
        if (uid < FIRST_ORDINARY_UID || uid == NOBODY_UID) && !allowed.iter().any(|allowed| allowed == name) {
            return Err(Refusal::System(name.into()));
        }
        if account.is_another() && !Uid::effective().is_root() {
            return Err(Refusal::NotRoot(name.into()));
        }
        Ok(account)
    }

    fn is_another(&self) -> bool {
        self.uid != Uid::effective()
    }

    /// Becomes this user for good. Safe between `fork` and `exec`.
    pub fn assume(&self) -> nix::Result<()> {
        if self.is_another() {
            unistd::setgroups(&self.groups)?;
            unistd::setgid(self.gid)?;
            unistd::setuid(self.uid)?;
        }
        Ok(())
    }

    /// Runs `work` with this user's rights and no others, on a thread that ends with it.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        if !self.is_another() {
            return Ok(work());
        }
        let as_user = || {
            let unchanged = -1;
            // SAFETY: the list has the length given. These are raw calls because
            // the C library's would change every thread of the process.
            unsafe {
                let groups: Vec<_> = self.groups.iter().map(|group| group.as_raw()).collect();
                Errno::result(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
                Errno::result(libc::syscall(libc::SYS_setresgid, unchanged, self.gid.as_raw(), unchanged))?;
                Errno::result(libc::syscall(libc::SYS_setresuid, unchanged, self.uid.as_raw(), unchanged))?;
            }
            Ok(work())
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, as_user)?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
