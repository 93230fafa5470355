//! Looks up the allocation that an id such as `7` or `7_3` names.

use std::time::Duration;

use berth_client::Client;
use berth_ledger::DependencyTarget;
use berth_proto::v1;

use crate::allocation::has_ended;
use crate::call;
use crate::failure::{Failure, Result};

pub use berth_formats::options::parse_target as parse;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Gets the allocation. For a task that is still part of its array, the answer is the array, with that task's index.
pub async fn get(
    client: &Client,
    DependencyTarget { id, index }: DependencyTarget,
    stale: bool,
) -> Result<v1::Allocation> {
    Ok(call!(client.allocations.get(v1::GetRequest { id: id.0, stale, array_index: index, with_tasks: false }))?)
}

fn is_still_in_array(target: DependencyTarget, found: &v1::Allocation) -> bool {
    target.index.is_some() && found.id == target.id.0
}

/// The id to use in a call that changes the allocation. A task that is still part of its array has none.
pub async fn resolve_id(client: &Client, target: DependencyTarget) -> Result<u64> {
    let Some(index) = target.index else { return Ok(target.id.0) };
    match get(client, target, false).await? {
        found if is_still_in_array(target, &found) => Err(Failure::failed(format_args!(
            "task {0}_{index} has not left its array, so it has no record of its own; name the whole array, {0}",
            target.id
        ))),
        found => Ok(found.id),
    }
}

/// Waits for a task to get an id of its own, or for its array to end without it.
pub async fn wait_for_own_record(client: &Client, target: DependencyTarget) -> Result<v1::Allocation> {
    loop {
        let found = get(client, target, false).await?;
        if !is_still_in_array(target, &found) || has_ended(&found) {
            return Ok(found);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
