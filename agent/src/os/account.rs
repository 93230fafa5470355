//! The Unix user that a job runs as.

use std::ffi::CString;
use std::path::PathBuf;

use nix::errno::Errno;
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
pub enum AccountError {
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
    pub fn find(name: &str) -> Result<Self, AccountError> {
        let failed = |cause| AccountError::LookUp(name.into(), cause);
        let c_name = CString::new(name).map_err(|_| AccountError::Unknown(name.into()))?;
        let user = User::from_name(name).map_err(failed)?.ok_or_else(|| AccountError::Unknown(name.into()))?;
        let groups = unistd::getgrouplist(&c_name, user.gid).map_err(failed)?;
        Ok(Self { name: user.name, uid: user.uid, home: user.dir, gid: user.gid, groups })
    }

    /// Like [`find`](Self::find), but refuses a user whose jobs this agent may not or cannot run. `allowed` lists the
    /// system accounts that may run jobs.
    pub fn admit(name: &str, allowed: &[String]) -> Result<Self, AccountError> {
        let account = Self::find(name)?;
        let uid = account.uid.as_raw();
        if (uid < FIRST_ORDINARY_UID || uid == NOBODY_UID) && !allowed.iter().any(|allowed| allowed == name) {
            return Err(AccountError::System(name.into()));
        }
        if account.is_another_user() && !Uid::effective().is_root() {
            return Err(AccountError::NotRoot(name.into()));
        }
        Ok(account)
    }

    fn is_another_user(&self) -> bool {
        self.uid != Uid::effective()
    }

    /// Makes this process the user's, with no way back. Safe between `fork` and `exec`.
    pub fn switch_to(&self) -> nix::Result<()> {
        if self.is_another_user() {
            unistd::setgroups(&self.groups)?;
            unistd::setgid(self.gid)?;
            unistd::setuid(self.uid)?;
        }
        Ok(())
    }
}
