//! Finds one allocation, or says why there is none.

use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Ledger};
use berth_proto::refusal::Reason;
use tonic::Status;

use super::reader::{ReadError, Reader};
use crate::state::Tables;

/// After a restore, a node may yet bring back an allocation that the backup lacks.
pub(super) fn check_not_awaited(ledger: &Ledger, missing: AllocationId) -> Result<(), Status> {
    if ledger.header().restored {
        return Err(Status::unavailable("a backup is being restored"));
    }
    let may_have_existed = missing < ledger.header().next_id;
    match ledger.fleet().nodes().find(|node| may_have_existed && node.condition.is_awaited_after_restore()) {
        None => Ok(()),
        Some(node) => Err(Status::unavailable(format!(
            "the restored backup has no allocation {missing}, and node {} has yet to say what it runs",
            node.spec.name
        ))),
    }
}

impl<T: Tables> Reader<'_, T> {
    pub fn find(&self, id: AllocationId) -> Result<Arc<Allocation>, ReadError> {
        if let Some(found) = self.state.find(self.tables, id)? {
            return Ok(found);
        }
        check_not_awaited(self.ledger(), id)?;
        Err(Reason::NotFound.status(format!("there is no allocation {id}; `berth list --all` lists them")).into())
    }
}
