//! The keys of the `[policy]` table as serde reads them, and the words that some of them take.

use std::collections::BTreeMap;

use berth_ledger::{AllocationUnit, CoreOrder, DefaultMemory};
use serde::Deserialize;
use toml::{Spanned, Value};

pub(super) const UNITS: &[(&str, AllocationUnit)] = &[
    ("cpu", AllocationUnit::Cpu),
    ("core", AllocationUnit::Core),
    ("socket", AllocationUnit::Socket),
    ("node", AllocationUnit::Node),
];
pub(super) const CORE_ORDERS: &[(&str, CoreOrder)] = &[("cyclic", CoreOrder::Cyclic), ("block", CoreOrder::Block)];
pub(super) const MEMORIES: &[(&str, DefaultMemory)] = &[("share", DefaultMemory::Share), ("node", DefaultMemory::Node)];

/// A key that may be left out, with the position of its value.
pub(super) type Field<T> = Option<Spanned<T>>;
type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [policy] table")]
pub(in crate::fleet) struct PolicyTable {
    pub unit: Field<String>,
    pub core_order: Field<String>,
    pub gpu_share: Field<bool>,
    pub default_memory: Field<String>,
    pub match_policy: Field<String>,
    pub handover_s: Field<Value>,
    pub default_limit_s: Field<Value>,
    pub max_limit_s: Field<Value>,
    pub half_life_s: Field<Value>,
    pub unused_reservation_grace_s: Field<Value>,
    pub history_s: Field<Value>,
    pub key_lifetime_s: Field<Value>,
    #[serde(default)]
    pub(super) bounds: BoundsTable,
    #[serde(default)]
    pub(super) user_caps: CapsTable,
    #[serde(default)]
    pub(super) partitions: Named<PartitionTable>,
    #[serde(default)]
    pub(super) accounts: Named<AccountTable>,
    #[serde(default)]
    pub(super) users: Named<UserTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of bounds")]
pub(super) struct BoundsTable {
    pub bookings_per_user: Field<Value>,
    pub gpu_hours_per_user: Field<Value>,
    pub exact_windows_per_user: Field<Value>,
    pub bookings: Field<Value>,
    pub horizon_s: Field<Value>,
    pub reserved_per_user_s: Field<Value>,
    pub script_mib_per_user: Field<Value>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of caps, such as { gpus = 8 }")]
pub(super) struct CapsTable {
    pub gpus: Field<Value>,
    pub gpu_hours_ahead: Field<Value>,
    pub waiting_jobs: Field<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.partitions.NAME]")]
pub(super) struct PartitionTable {
    pub nodes: Field<String>,
    pub default_limit_s: Field<Value>,
    pub max_limit_s: Field<Value>,
    #[serde(default)]
    pub default: bool,
    pub priority: Field<Value>,
    #[serde(default)]
    pub users: Vec<Spanned<String>>,
    #[serde(default)]
    pub accounts: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.accounts.NAME]")]
pub(super) struct AccountTable {
    #[serde(default)]
    pub users: Vec<Spanned<String>>,
    pub shares: Field<Value>,
    pub priority: Field<Value>,
    #[serde(default)]
    pub caps: CapsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.users.NAME]")]
pub(super) struct UserTable {
    pub account: Field<String>,
    pub shares: Field<Value>,
    pub priority: Field<Value>,
    #[serde(default)]
    pub caps: CapsTable,
}
