//! The `[policy]` table.

mod reader;
mod sharing;
mod write;

use std::sync::Arc;

use berth_ledger::{AllocationUnit, Bounds, CoreOrder, DefaultMemory, MatchPolicy, Policy};
use reader::{Field, Reader, one_of, seconds, whole};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sharing::{AccountTable, CapsTable, Named, PartitionTable, UserTable};
use toml::Value;
pub use write::{PolicyChange, policy_changes, policy_text, policy_tree};

use crate::settings::{Document, TomlError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [policy] table")]
pub(super) struct PolicyTable {
    unit: Field<String>,
    core_order: Field<String>,
    gpu_share: Field<bool>,
    default_memory: Field<String>,
    match_policy: Field<String>,
    handover_s: Field<Value>,
    default_limit_s: Field<Value>,
    max_limit_s: Field<Value>,
    half_life_s: Field<Value>,
    unused_reservation_grace_s: Field<Value>,
    history_s: Field<Value>,
    key_lifetime_s: Field<Value>,
    #[serde(default)]
    bounds: BoundsTable,
    #[serde(default)]
    user_caps: CapsTable,
    #[serde(default)]
    partitions: Named<PartitionTable>,
    #[serde(default)]
    accounts: Named<AccountTable>,
    #[serde(default)]
    users: Named<UserTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of bounds")]
struct BoundsTable {
    bookings_per_user: Field<Value>,
    gpu_hours_per_user: Field<Value>,
    exact_windows_per_user: Field<Value>,
    bookings: Field<Value>,
    horizon_s: Field<Value>,
    reserved_per_user_s: Field<Value>,
    script_mib_per_user: Field<Value>,
}

const UNITS: &[(&str, AllocationUnit)] = &[
    ("cpu", AllocationUnit::Cpu),
    ("core", AllocationUnit::Core),
    ("socket", AllocationUnit::Socket),
    ("node", AllocationUnit::Node),
];
const CORE_ORDERS: &[(&str, CoreOrder)] = &[("cyclic", CoreOrder::Cyclic), ("block", CoreOrder::Block)];
const MEMORIES: &[(&str, DefaultMemory)] = &[("share", DefaultMemory::Share), ("node", DefaultMemory::Node)];

/// A fleet file will do: its other tables are passed over.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithHeader {
    policy: PolicyTable,
    #[serde(rename = "nodes")]
    _nodes: Option<IgnoredAny>,
    #[serde(rename = "pools")]
    _pools: Option<IgnoredAny>,
}

/// The table by itself, with or without its header.
pub fn parse_policy(text: &str) -> Result<Policy, TomlError> {
    let document = Document::new(text);
    match document.parse::<toml::Table>()? {
        // More likely a redirection that failed than a wish to drop every rule.
        top if top.is_empty() => {
            Err(document.error(0, "policy", "the file is empty; for the defaults, write the line [policy]"))
        }
        top if top.contains_key("policy") => read(document, &document.parse::<WithHeader>()?.policy),
        _ => read(document, &document.parse()?),
    }
}

pub(super) fn read(document: Document, table: &PolicyTable) -> Result<Policy, TomlError> {
    let (reader, usual) = (&mut Reader::new(document), Policy::default());
    let max_limit = reader.get("max_limit_s", &table.max_limit_s, seconds)?.unwrap_or(usual.max_limit);
    let history = reader.get("history_s", &table.history_s, seconds)?.unwrap_or(usual.history);
    let usual = Policy::defaults_within(max_limit, history);
    let policy = Policy {
        unit: reader.get("unit", &table.unit, one_of(UNITS))?.unwrap_or(usual.unit),
        core_order: reader.get("core_order", &table.core_order, one_of(CORE_ORDERS))?.unwrap_or(usual.core_order),
        gpu_share: reader.get("gpu_share", &table.gpu_share, |&on| Ok::<_, String>(on))?.unwrap_or(usual.gpu_share),
        default_memory: reader
            .get("default_memory", &table.default_memory, one_of(MEMORIES))?
            .unwrap_or(usual.default_memory),
        match_policy: reader
            .get("match_policy", &table.match_policy, one_of(&MatchPolicy::NAMED))?
            .unwrap_or(usual.match_policy),
        handover: reader.get("handover_s", &table.handover_s, seconds)?.unwrap_or(usual.handover),
        default_limit: reader.get("default_limit_s", &table.default_limit_s, seconds)?.unwrap_or(usual.default_limit),
        max_limit,
        half_life: reader.get("half_life_s", &table.half_life_s, seconds)?.unwrap_or(usual.half_life),
        unused_reservation_grace: reader.get(
            "unused_reservation_grace_s",
            &table.unused_reservation_grace_s,
            seconds,
        )?,
        history,
        key_lifetime: reader.get("key_lifetime_s", &table.key_lifetime_s, seconds)?.unwrap_or(usual.key_lifetime),
        bounds: bounds(reader, &table.bounds)?,
        sharing: Arc::new(sharing::read(reader, table)?),
        set_keys: Policy::keys().filter(|&key| reader.has_read(key)).collect(),
    };
    policy.validate().map_err(|error| reader.locate_error(&error))?;
    Ok(policy)
}

fn bounds(reader: &mut Reader, table: &BoundsTable) -> Result<Bounds, TomlError> {
    let usual = Bounds::default();
    let mut count = |key: &str, field: &Field<Value>, usual: u64| {
        reader.get(format!("bounds.{key}"), field, whole).map(|count| count.unwrap_or(usual))
    };
    Ok(Bounds {
        bookings_per_user: count("bookings_per_user", &table.bookings_per_user, usual.bookings_per_user)?,
        gpu_hours_per_user: count("gpu_hours_per_user", &table.gpu_hours_per_user, usual.gpu_hours_per_user)?,
        exact_windows_per_user: count(
            "exact_windows_per_user",
            &table.exact_windows_per_user,
            usual.exact_windows_per_user,
        )?,
        bookings: count("bookings", &table.bookings, usual.bookings)?,
        script_mib_per_user: count("script_mib_per_user", &table.script_mib_per_user, usual.script_mib_per_user)?,
        reserved_per_user: reader
            .get("bounds.reserved_per_user_s", &table.reserved_per_user_s, seconds)?
            .unwrap_or(usual.reserved_per_user),
        horizon: reader.get("bounds.horizon_s", &table.horizon_s, seconds)?.unwrap_or(usual.horizon),
    })
}
