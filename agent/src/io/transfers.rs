//! Runs each transfer of input or output as a task of its own, within a limit for each user.

use berth_client::Credentials;
use berth_client::PerUserLimit;
use berth_proto::v1;
use nix::sys::resource::{Resource, getrlimit};
use tokio::task::JoinSet;

use super::access::OutputAccess;
use super::{input, output};

/// A transfer takes up to three descriptors. Counting four keeps one user from taking all that the agent may open.
const DESCRIPTORS_PER_TRANSFER: u64 = 4;
const MAX_TRANSFERS_PER_USER: u64 = 2048;

/// Dropping it ends all transfers.
pub struct Transfers {
    credentials: Credentials,
    access: OutputAccess,
    running: JoinSet<()>,
    limit: PerUserLimit,
}

impl Transfers {
    pub fn new(credentials: Credentials, access: OutputAccess) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let per_user = MAX_TRANSFERS_PER_USER.min(descriptors / DESCRIPTORS_PER_TRANSFER);
        Self { credentials, access, running: JoinSet::new(), limit: PerUserLimit::new(per_user as usize) }
    }

    /// A request past its user's limit is dropped. The client gets no answer, and asks again.
    pub fn start(&mut self, request: v1::OutputRequest) {
        let Ok(permit) = self.limit.for_user(&request.user).try_acquire_owned() else { return };
        let (credentials, access) = (self.credentials.clone(), self.access.clone());
        self.running.spawn(async move {
            if request.input {
                input::receive(request, credentials, access).await;
            } else {
                output::send(request, credentials, access).await;
            }
            drop(permit);
        });
    }

    /// Frees the tasks of transfers that have ended.
    pub fn reap(&mut self) {
        while self.running.try_join_next().is_some() {}
    }
}
