//! Reads of single allocations from this controller's replica.

use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::shared::Service;
use crate::state::Tables;

impl Service {
    pub async fn find(&self, id: AllocationId) -> Result<Arc<Allocation>, Status> {
        self.read(move |reader| reader.find(id)).await
    }

    /// Fails while a node may still bring `id` back after a restore. A write that names `id` must check this first,
    /// since its refusal would stand for every retry.
    pub async fn check_not_awaited(&self, id: AllocationId) -> Result<(), Status> {
        match self.find(id).await {
            Err(status) if !Reason::NotFound.matches(&status) => Err(status),
            _ => Ok(()),
        }
    }

    pub async fn get_described(&self, id: AllocationId) -> Result<v1::Allocation, Status> {
        self.read(move |reader| Ok(reader.describe(&*reader.find(id)?))).await
    }

    /// A task that has not left its array is described as the array.
    pub async fn get_described_task(&self, id: AllocationId, index: Option<u32>) -> Result<v1::Allocation, Status> {
        let Some(index) = index else { return self.get_described(id).await };
        let found = self.read(move |reader| {
            let found = reader.find(reader.tables.task(id, index)?.unwrap_or(id))?;
            Ok((reader.describe(&found), found))
        });
        let (mut described, found) = found.await?;
        if found.id == id {
            let task = found.request().options.array.as_ref().and_then(|array| array.task(id, index));
            let task = task.ok_or_else(|| Reason::NotFound.status(format!("allocation {id} has no task {index}")))?;
            (described.kind, described.progress) = (v1::Kind::Job.into(), None);
            if let Some(options) = described.request.as_mut().and_then(|request| request.terms.as_mut()) {
                options.task = Some(task.into());
                options.array = None;
            }
        }
        Ok(described)
    }
}
