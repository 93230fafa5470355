//! A policy as its file spells it, and the differences between two.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use berth_ledger::{Caps, Entitlement, MatchPolicy, NodeName, Partition, Policy};
use serde_json::{Map, Value, json};

use super::tables::{CORE_ORDERS, MEMORIES, UNITS};
use crate::hostlist;
use crate::time::seconds_json;

/// A file that [`parse_policy`](super::parse_policy) reads back as the same policy. Defaults are commented out.
pub fn policy_text(policy: &Policy) -> String {
    let text = toml::to_string(&json!({ "policy": policy_tree(policy) })).expect("the tree has no null");
    let Entitlement { shares, priority, .. } = Entitlement::default();
    let default_lines = [format!("shares = {shares}"), format!("priority = {priority}")];
    let unset_keys = BTreeSet::from_iter(policy.unset_keys().map(|key| format!("policy.{key}")));
    let (mut commented, mut table) = (String::new(), "");
    for line in text.lines() {
        if line.starts_with('[') {
            table = line.trim_matches(['[', ']']);
        }
        let is_unset = line.split_once(" = ").is_some_and(|(key, _)| unset_keys.contains(&format!("{table}.{key}")));
        let is_default = is_unset || default_lines.iter().any(|default| default == line);
        commented += &format!("{}{line}\n", if is_default { "# " } else { "" });
    }
    commented
}

/// The `[policy]` table, with its defaults spelled out and without what is unset.
pub fn policy_tree(policy: &Policy) -> Value {
    let (bounds, sharing) = (policy.bounds, &policy.sharing);
    let mut tree = json!({
        "unit": word(UNITS, policy.unit),
        "core_order": word(CORE_ORDERS, policy.core_order),
        "gpu_share": policy.gpu_share,
        "default_memory": word(MEMORIES, policy.default_memory),
        "match_policy": word(&MatchPolicy::NAMED, policy.match_policy),
        "handover_s": seconds_json(policy.handover),
        "default_limit_s": seconds_json(policy.default_limit),
        "max_limit_s": seconds_json(policy.max_limit),
        "half_life_s": seconds_json(policy.half_life),
        "unused_reservation_grace_s": policy.unused_reservation_grace.map(seconds_json),
        "history_s": seconds_json(policy.history),
        "key_lifetime_s": seconds_json(policy.key_lifetime),
        "bounds": {
            "bookings_per_user": count(bounds.bookings_per_user),
            "gpu_hours_per_user": count(bounds.gpu_hours_per_user),
            "exact_windows_per_user": count(bounds.exact_windows_per_user),
            "bookings": count(bounds.bookings),
            "horizon_s": seconds_json(bounds.horizon),
            "reserved_per_user_s": seconds_json(bounds.reserved_per_user),
            "script_mib_per_user": count(bounds.script_mib_per_user),
        },
        "user_caps": caps(sharing.user_caps),
        "partitions": named(&sharing.partitions, partition),
        "accounts": named(&sharing.accounts, |account| {
            with_entitlement("users", names(&account.users), account.entitlement)
        }),
        "users": named(&sharing.users, |user| {
            with_entitlement("account", user.account.as_ref().map(ToString::to_string).into(), user.entitlement)
        }),
    });
    prune(&mut tree);
    tree
}

/// One key whose value differs. Null means unset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyChange {
    pub key: String,
    pub from: Value,
    pub to: Value,
}

pub fn policy_changes(old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut changes = Vec::new();
    compare("", &policy_tree(old), &policy_tree(new), &mut changes);
    changes
}

fn compare(key: &str, from: &Value, to: &Value, changes: &mut Vec<PolicyChange>) {
    if from.is_object() || to.is_object() {
        let gone = from.as_object().into_iter().flat_map(Map::keys).filter(|&name| to.get(name).is_none());
        for name in to.as_object().into_iter().flat_map(Map::keys).chain(gone) {
            let inner = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
            compare(&inner, &from[name], &to[name], changes);
        }
    } else if from != to {
        changes.push(PolicyChange { key: key.into(), from: from.clone(), to: to.clone() });
    }
}

fn partition(rules: &Partition) -> Value {
    json!({
        "nodes": (!rules.nodes.is_empty()).then(|| node_list(&rules.nodes)),
        "default_limit_s": rules.default_limit.map(seconds_json),
        "max_limit_s": rules.max_limit.map(seconds_json),
        "priority": rules.priority,
        "default": rules.is_default.then_some(true),
        "users": names(&rules.users),
        "accounts": names(&rules.accounts),
    })
}

fn node_list(nodes: &BTreeSet<NodeName>) -> String {
    let mut names = Vec::from_iter(nodes.iter().map(NodeName::as_str));
    // Sort by length too, so that n10 follows n9.
    names.sort_by_key(|&name| (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len()));
    hostlist::compress(names)
}

fn with_entitlement(key: &str, value: Value, entitlement: Entitlement) -> Value {
    json!({
        key: value,
        "shares": entitlement.shares,
        "priority": entitlement.priority,
        "caps": caps(entitlement.caps),
    })
}

fn caps(caps: Caps) -> Value {
    json!({
        "gpus": caps.gpus.map(count),
        "gpu_hours_ahead": caps.gpu_hours_ahead.map(count),
        "waiting_jobs": caps.waiting_jobs.map(count),
    })
}

fn named<N: Display, R>(table: &BTreeMap<N, R>, rules: impl Fn(&R) -> Value) -> Value {
    table.iter().map(|(name, entry)| (name.to_string(), rules(entry))).collect()
}

fn names<N: Display>(names: &BTreeSet<N>) -> Value {
    names.iter().map(ToString::to_string).collect()
}

fn word<T: PartialEq>(choices: &[(&'static str, T)], chosen: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == chosen).expect("every choice has its word").0
}

/// TOML's integers stop at `i64::MAX`. No real count gets that far, so a larger limit means the same.
fn count(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Removes the keys whose values are null or empty, at every level.
fn prune(tree: &mut Value) {
    let Value::Object(table) = tree else { return };
    table.values_mut().for_each(prune);
    table.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(table) => !table.is_empty(),
        _ => true,
    });
}
