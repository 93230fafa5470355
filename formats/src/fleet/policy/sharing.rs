//! Reads the tables of partitions, accounts and users.

use std::collections::BTreeSet;

use berth_ledger::{Account, Caps, Entitlement, Label, NodeName, Partition, SharingPolicy, UserName, UserRules};
use toml::Value;

use super::reader::Reader;
use super::tables::{CapsTable, Field, PartitionTable, PolicyTable};
use crate::fleet::error::ValueError;
use crate::fleet::values::{integer, seconds};
use crate::hostlist::{Hostlist, MAX_NAMES};
use crate::settings::TomlError;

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
        let prefix = format!("accounts.{name}");
        let users = reader.names(format!("{prefix}.users"), &rules.users)?;
        let entitlement = entitlement(reader, &prefix, &rules.shares, &rules.priority, &rules.caps)?;
        sharing.accounts.insert(name, Account { users, entitlement });
    }
    for (name, rules) in &table.users {
        let name: UserName = reader.name("users", name)?;
        let prefix = format!("users.{name}");
        let account = reader.get(format!("{prefix}.account"), &rules.account, |name| name.parse::<Label>())?;
        let entitlement = entitlement(reader, &prefix, &rules.shares, &rules.priority, &rules.caps)?;
        sharing.users.insert(name, UserRules { account, entitlement });
    }
    Ok(sharing)
}

fn partition(
    reader: &mut Reader,
    prefix: &str,
    table: &PartitionTable,
    nodes_left: &mut usize,
) -> Result<Partition, TomlError> {
    let nodes = |text: &String| -> Result<BTreeSet<NodeName>, ValueError> {
        let list = text.parse::<Hostlist>()?;
        let left = nodes_left.checked_sub(list.len());
        *nodes_left = left.ok_or(ValueError::TooManyPartitionNodes)?;
        Ok(list.names().collect())
    };
    Ok(Partition {
        nodes: reader.get(format!("{prefix}.nodes"), &table.nodes, nodes)?.unwrap_or_default(),
        default_limit: reader.get(format!("{prefix}.default_limit_s"), &table.default_limit_s, seconds)?,
        max_limit: reader.get(format!("{prefix}.max_limit_s"), &table.max_limit_s, seconds)?,
        priority: reader.get(format!("{prefix}.priority"), &table.priority, integer)?.unwrap_or_default(),
        is_default: table.default,
        users: reader.names(format!("{prefix}.users"), &table.users)?,
        accounts: reader.names(format!("{prefix}.accounts"), &table.accounts)?,
    })
}

fn entitlement(
    reader: &mut Reader,
    prefix: &str,
    shares: &Field<Value>,
    priority: &Field<Value>,
    caps_table: &CapsTable,
) -> Result<Entitlement, TomlError> {
    let defaults = Entitlement::default();
    Ok(Entitlement {
        shares: reader.get(format!("{prefix}.shares"), shares, integer)?.unwrap_or(defaults.shares),
        priority: reader.get(format!("{prefix}.priority"), priority, integer)?.unwrap_or(defaults.priority),
        caps: caps(reader, &format!("{prefix}.caps"), caps_table)?,
    })
}

fn caps(reader: &mut Reader, prefix: &str, table: &CapsTable) -> Result<Caps, TomlError> {
    Ok(Caps {
        gpus: reader.get(format!("{prefix}.gpus"), &table.gpus, integer)?,
        gpu_hours_ahead: reader.get(format!("{prefix}.gpu_hours_ahead"), &table.gpu_hours_ahead, integer)?,
        waiting_jobs: reader.get(format!("{prefix}.waiting_jobs"), &table.waiting_jobs, integer)?,
    })
}
