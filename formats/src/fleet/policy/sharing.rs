//! The tables of partitions, accounts and users.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Account, Caps, Entitlement, Label, NodeName, Partition, SharingPolicy, UserName, UserRules};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::PolicyTable;
use super::reader::{Field, Reader, seconds, whole};
use crate::hostlist::{Hostlist, MAX_NAMES};
use crate::settings::TomlError;

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of caps, such as { gpus = 8 }")]
pub(super) struct CapsTable {
    gpus: Field<Value>,
    gpu_hours_ahead: Field<Value>,
    waiting_jobs: Field<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.partitions.NAME]")]
pub(super) struct PartitionTable {
    nodes: Field<String>,
    default_limit_s: Field<Value>,
    max_limit_s: Field<Value>,
    #[serde(default)]
    default: bool,
    priority: Field<Value>,
    #[serde(default)]
    users: Vec<Spanned<String>>,
    #[serde(default)]
    accounts: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.accounts.NAME]")]
pub(super) struct AccountTable {
    #[serde(default)]
    users: Vec<Spanned<String>>,
    shares: Field<Value>,
    priority: Field<Value>,
    #[serde(default)]
    caps: CapsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [policy.users.NAME]")]
pub(super) struct UserTable {
    account: Field<String>,
    shares: Field<Value>,
    priority: Field<Value>,
    #[serde(default)]
    caps: CapsTable,
}

pub(super) fn read(reader: &mut Reader, table: &PolicyTable) -> Result<SharingPolicy, TomlError> {
    let mut sharing =
        SharingPolicy { user_caps: caps(reader, "user_caps", &table.user_caps)?, ..SharingPolicy::default() };
    let mut nodes_left = MAX_NAMES;
    for (name, rules) in &table.partitions {
        let name: Label = reader.name("partitions", name)?;
        let partition = partition(reader, &format!("partitions.{name}"), rules, &mut nodes_left)?;
        sharing.partitions.insert(name, partition);
    }
    for (name, rules) in &table.accounts {
        let name: Label = reader.name("accounts", name)?;
        let at = format!("accounts.{name}");
        let users = reader.names(format!("{at}.users"), &rules.users)?;
        let entitlement = entitlement(reader, &at, &rules.shares, &rules.priority, &rules.caps)?;
        sharing.accounts.insert(name, Account { users, entitlement });
    }
    for (name, rules) in &table.users {
        let name: UserName = reader.name("users", name)?;
        let at = format!("users.{name}");
        let account = reader.get(format!("{at}.account"), &rules.account, |name| name.parse::<Label>())?;
        let entitlement = entitlement(reader, &at, &rules.shares, &rules.priority, &rules.caps)?;
        sharing.users.insert(name, UserRules { account, entitlement });
    }
    Ok(sharing)
}

fn partition(
    reader: &mut Reader,
    at: &str,
    table: &PartitionTable,
    nodes_left: &mut usize,
) -> Result<Partition, TomlError> {
    let nodes = |text: &String| -> Result<BTreeSet<NodeName>, String> {
        let list = text.parse::<Hostlist>().map_err(|error| error.to_string())?;
        let left = nodes_left.checked_sub(list.len());
        *nodes_left = left.ok_or_else(|| format!("the partitions list more than {MAX_NAMES} nodes in all"))?;
        Ok(list.names().collect())
    };
    Ok(Partition {
        nodes: reader.get(format!("{at}.nodes"), &table.nodes, nodes)?.unwrap_or_default(),
        default_limit: reader.get(format!("{at}.default_limit_s"), &table.default_limit_s, seconds)?,
        max_limit: reader.get(format!("{at}.max_limit_s"), &table.max_limit_s, seconds)?,
        priority: reader.get(format!("{at}.priority"), &table.priority, whole)?.unwrap_or_default(),
        is_default: table.default,
        users: reader.names(format!("{at}.users"), &table.users)?,
        accounts: reader.names(format!("{at}.accounts"), &table.accounts)?,
    })
}

fn entitlement(
    reader: &mut Reader,
    at: &str,
    shares: &Field<Value>,
    priority: &Field<Value>,
    caps_table: &CapsTable,
) -> Result<Entitlement, TomlError> {
    let usual = Entitlement::default();
    Ok(Entitlement {
        shares: reader.get(format!("{at}.shares"), shares, whole)?.unwrap_or(usual.shares),
        priority: reader.get(format!("{at}.priority"), priority, whole)?.unwrap_or(usual.priority),
        caps: caps(reader, &format!("{at}.caps"), caps_table)?,
    })
}

fn caps(reader: &mut Reader, at: &str, table: &CapsTable) -> Result<Caps, TomlError> {
    Ok(Caps {
        gpus: reader.get(format!("{at}.gpus"), &table.gpus, whole)?,
        gpu_hours_ahead: reader.get(format!("{at}.gpu_hours_ahead"), &table.gpu_hours_ahead, whole)?,
        waiting_jobs: reader.get(format!("{at}.waiting_jobs"), &table.waiting_jobs, whole)?,
    })
}
