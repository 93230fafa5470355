//! The made-up partition `all`, which stands for any node.

use berth_cli_common::connection::calls;
use berth_cli_common::failure::Result;
use berth_client::Client;

/// In Slurm every job has a partition, so a job that may use any node is shown in this one, unless a real partition has
/// the name.
pub const ALL_PARTITION: &str = "all";

/// Whether `names` includes `all`, and no real partition has that name.
pub async fn names_all_partition(client: &Client, mut names: impl Iterator<Item = &str>) -> Result<bool> {
    if !names.any(|name| name == ALL_PARTITION) {
        return Ok(false);
    }
    let nodes = calls::list_nodes(client, false).await?;
    Ok(!nodes
        .iter()
        .flat_map(|node| &node.hardware)
        .any(|hardware| hardware.partitions.iter().any(|name| name == ALL_PARTITION)))
}
