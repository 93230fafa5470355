//! The leader's edits of the registry, one at a time.

use std::time::Duration;

use prost::Message;
use tokio::sync::MutexGuard;
use tokio::time::timeout;
use tonic::Status;

use super::controller::Controller;
use crate::schema::store;
use crate::state::registry::Registry;
use crate::storage::types::Proposal;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Holds the current registry, and keeps all other editors on this controller out for as long as it lives.
pub struct RegistryEditor<'a> {
    pub registry: Registry,
    controller: &'a Controller,
    _lock: MutexGuard<'a, ()>,
}

impl RegistryEditor<'_> {
    /// Returns the log index. If another leader has edited the registry meanwhile, the edit is declined and the caller
    /// tries again.
    pub async fn commit(&mut self, edit: store::Edit) -> Result<u64, Status> {
        let edit = Some(store::Edit { follows: self.registry.general.edits, ..edit });
        let proposal = Proposal(store::Proposal { edit, ..Default::default() }.encode_to_vec().into());
        match timeout(COMMIT_TIMEOUT, self.controller.raft.client_write(proposal)).await {
            Ok(Ok(written)) if written.data.is_none() => {
                self.registry = self.controller.registry();
                Ok(written.log_id.index)
            }
            _ => Err(self.controller.no_leader()),
        }
    }
}

impl Controller {
    pub async fn edit_registry(&self) -> Result<RegistryEditor<'_>, Status> {
        let _lock = self.registry_lock.lock().await;
        self.catch_up().await?;
        let registry = self.registry();
        Ok(RegistryEditor { registry, controller: self, _lock })
    }
}
