//! The made-up partition `all`, which stands for any node.

use berth_cli_common::connection::calls;
use berth_cli_common::failure::Result;
use berth_client::Client;

/// Slurm has no job outside a partition, so "any node" goes by this name, unless a real partition has it.
pub const EVERY_NODE: &str = "all";

pub async fn means_every_node(client: &Client, mut names: impl Iterator<Item = &str>) -> Result<bool> {
    if !names.any(|name| name == EVERY_NODE) {
        return Ok(false);
    }
    let nodes = calls::list_nodes(client, false).await?;
    Ok(!nodes.iter().flat_map(|node| &node.hardware).any(|it| it.partitions.iter().any(|name| name == EVERY_NODE)))
}
