//! Makes a policy of a `[policy]` table, with a default for each key that is left out.

use std::sync::Arc;

use berth_ledger::{Bounds, MatchPolicy, Policy};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Value;

use super::reader::Reader;
use super::sharing;
use super::tables::{BoundsTable, CORE_ORDERS, Field, MEMORIES, PolicyTable, UNITS};
use crate::fleet::error::ValueError;
use crate::fleet::values::{integer, one_of, seconds};
use crate::settings::{Document, TomlError};

/// A whole fleet file is accepted too. Its other tables are ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithHeader {
    policy: PolicyTable,
    #[serde(rename = "nodes")]
    _nodes: Option<IgnoredAny>,
    #[serde(rename = "pools")]
    _pools: Option<IgnoredAny>,
}

/// Reads the table by itself, with or without its header.
pub fn parse_policy(text: &str) -> Result<Policy, TomlError> {
    let document = Document::new(text);
    match document.parse::<toml::Table>()? {
        // An empty file more likely comes from a failed redirection than from an intent to drop every rule.
        top if top.is_empty() => {
            Err(document.error(0, "policy", "the file is empty; for the defaults, write the line [policy]"))
        }
        top if top.contains_key("policy") => read(document, &document.parse::<WithHeader>()?.policy),
        _ => read(document, &document.parse()?),
    }
}

pub(in crate::fleet) fn read(document: Document, table: &PolicyTable) -> Result<Policy, TomlError> {
    let (reader, defaults) = (&mut Reader::new(document), Policy::default());
    let max_limit = reader.get("max_limit_s", &table.max_limit_s, seconds)?.unwrap_or(defaults.max_limit);
    let history = reader.get("history_s", &table.history_s, seconds)?.unwrap_or(defaults.history);
    let defaults = Policy::defaults_within(max_limit, history);
    let policy = Policy {
        unit: reader.get("unit", &table.unit, one_of(UNITS))?.unwrap_or(defaults.unit),
        core_order: reader.get("core_order", &table.core_order, one_of(CORE_ORDERS))?.unwrap_or(defaults.core_order),
        gpu_share: reader
            .get("gpu_share", &table.gpu_share, |&on| Ok::<_, ValueError>(on))?
            .unwrap_or(defaults.gpu_share),
        default_memory: reader
            .get("default_memory", &table.default_memory, one_of(MEMORIES))?
            .unwrap_or(defaults.default_memory),
        match_policy: reader
            .get("match_policy", &table.match_policy, one_of(&MatchPolicy::NAMED))?
            .unwrap_or(defaults.match_policy),
        handover: reader.get("handover_s", &table.handover_s, seconds)?.unwrap_or(defaults.handover),
        default_limit: reader
            .get("default_limit_s", &table.default_limit_s, seconds)?
            .unwrap_or(defaults.default_limit),
        max_limit,
        half_life: reader.get("half_life_s", &table.half_life_s, seconds)?.unwrap_or(defaults.half_life),
        unused_reservation_grace: reader.get(
            "unused_reservation_grace_s",
            &table.unused_reservation_grace_s,
            seconds,
        )?,
        history,
        key_lifetime: reader.get("key_lifetime_s", &table.key_lifetime_s, seconds)?.unwrap_or(defaults.key_lifetime),
        bounds: bounds(reader, &table.bounds)?,
        sharing: Arc::new(sharing::read(reader, table)?),
        set_keys: Policy::keys().filter(|&key| reader.has_read(key)).collect(),
    };
    policy.validate().map_err(|error| reader.locate_error(&error))?;
    Ok(policy)
}

fn bounds(reader: &mut Reader, table: &BoundsTable) -> Result<Bounds, TomlError> {
    let defaults = Bounds::default();
    let mut count = |key: &str, field: &Field<Value>, defaults: u64| {
        reader.get(format!("bounds.{key}"), field, integer).map(|count| count.unwrap_or(defaults))
    };
    Ok(Bounds {
        bookings_per_user: count("bookings_per_user", &table.bookings_per_user, defaults.bookings_per_user)?,
        gpu_hours_per_user: count("gpu_hours_per_user", &table.gpu_hours_per_user, defaults.gpu_hours_per_user)?,
        exact_windows_per_user: count(
            "exact_windows_per_user",
            &table.exact_windows_per_user,
            defaults.exact_windows_per_user,
        )?,
        bookings: count("bookings", &table.bookings, defaults.bookings)?,
        script_mib_per_user: count("script_mib_per_user", &table.script_mib_per_user, defaults.script_mib_per_user)?,
        reserved_per_user: reader
            .get("bounds.reserved_per_user_s", &table.reserved_per_user_s, seconds)?
            .unwrap_or(defaults.reserved_per_user),
        horizon: reader.get("bounds.horizon_s", &table.horizon_s, seconds)?.unwrap_or(defaults.horizon),
    })
}
