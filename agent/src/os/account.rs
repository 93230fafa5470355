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
    pub fn find_allowed(name: &str, allowed: &[String]) -> Result<Self, AccountError> {
        let account = Self::find(name)?;
        account.check_may_run(name, allowed, Uid::effective())?;
        Ok(account)
    }

    fn check_may_run(&self, name: &str, allowed: &[String], agent: Uid) -> Result<(), AccountError> {
        let is_system = self.uid.as_raw() < FIRST_ORDINARY_UID || self.uid.as_raw() == NOBODY_UID;
        if is_system && !allowed.iter().any(|allowed| allowed == name) {
            return Err(AccountError::System(name.into()));
        }
        if self.uid != agent && !agent.is_root() {
            return Err(AccountError::NotRoot(name.into()));
        }
        Ok(())
    }

    /// Makes this process the user's, with no way back. Safe between `fork` and `exec`.
    pub fn switch_to(&self) -> nix::Result<()> {
        if self.uid != Uid::effective() {
            unistd::setgroups(&self.groups)?;
            unistd::setgid(self.gid)?;
            unistd::setuid(self.uid)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agent_that_is_root_runs_another_user_s_job() {
        let nobody = Account::find("nobody").unwrap();
        let check = |agent| nobody.check_may_run("nobody", &["nobody".into()], agent);
        assert!(check(Uid::from_raw(1000)).unwrap_err().to_string().contains("does not run as root"));
        assert!(check(nobody.uid).is_ok() && check(Uid::from_raw(0)).is_ok());
    }
}
