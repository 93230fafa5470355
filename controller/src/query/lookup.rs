//! Finds one allocation, or says why there is none.

use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Ledger};
use berth_proto::refusal::Reason;
use tonic::Status;

use crate::state::{State, Tables};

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

pub fn find_allocation(
    state: &State,
    tables: &impl Tables,
    id: AllocationId,
) -> io::Result<Result<Arc<Allocation>, Status>> {
    let not_found = || Reason::NotFound.status(format!("there is no allocation {id}; `berth list --all` lists them"));
    Ok(state.find(tables, id)?.ok_or_else(|| check_not_awaited(&state.ledger, id).err().unwrap_or_else(not_found)))
}
