//! The `[[pools]]` tables, which are checked although nothing books them.

use std::collections::BTreeSet;

use berth_ledger::Label;
use serde::Deserialize;
use toml::Spanned;

use super::{FleetFile, up_to};
use crate::settings::{Document, TomlError};
use crate::text::quoted;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[pools]] table")]
pub(super) struct PoolTable {
    #[serde(rename = "type")]
    kind: Spanned<String>,
    size: Spanned<i64>,
    rack: Option<Spanned<String>>,
    node: Option<Spanned<String>>,
}

/// Gives the warning that a file with pools earns.
pub(super) fn check(document: Document, pools: &[PoolTable], fleet: &FleetFile) -> Result<Option<String>, TomlError> {
    let racks: BTreeSet<&str> = fleet.groups.iter().filter_map(|group| group.rack()).map(Label::as_str).collect();
    for pool in pools {
        document.read("pools.type", &pool.kind, |kind| kind.parse::<Label>())?;
        document.read("pools.size", &pool.size, up_to(i64::MAX))?;
        match (&pool.rack, &pool.node) {
            (Some(_), Some(node)) => {
                return Err(document.refuse("pools.node", node, "a pool is on a rack or on a node, not both"));
            }
            (Some(rack), None) if !racks.contains(rack.get_ref().as_str()) => {
                let cause = format!("no node is in a rack named {}", quoted(rack.get_ref()));
                return Err(document.refuse("pools.rack", rack, cause));
            }
            (None, Some(node)) if !fleet.group_of.contains_key(node.get_ref().as_str()) => {
                return Err(document.refuse(
                    "pools.node",
                    node,
                    format!("no node is named {}", quoted(node.get_ref())),
                ));
            }
            _ => {}
        }
    }
    Ok((!pools.is_empty()).then(|| "the fleet file has [[pools]], which no request can book in this release".into()))
}
