//! A policy, and the changes that applying one makes, as text and as JSON.

use std::collections::BTreeSet;

use berth_cli_common::text::joined;
use berth_formats::fleet::{PolicyChange, policy_text, policy_tree};
use berth_ledger::Policy;
use serde_json::{Value, json};

use super::format::{count, table};
use super::report::Report;

impl Report for Policy {
    fn json(&self) -> Value {
        policy_tree(self)
    }

    fn text(&self) -> String {
        policy_text(self)
    }
}

pub struct Applied {
    pub changes: Vec<PolicyChange>,
    pub dry_run: bool,
}

impl Report for Applied {
    fn json(&self) -> Value {
        let change = |change: &PolicyChange| json!({ "key": change.key, "from": change.from, "to": change.to });
        json!({ "applied": !self.dry_run, "changes": Vec::from_iter(self.changes.iter().map(change)) })
    }

    fn text(&self) -> String {
        if self.changes.is_empty() {
            return "No change: this policy is in force.\n".into();
        }
        let row = |PolicyChange { key, from, to }: &PolicyChange| {
            [key.clone(), describe_difference(from, to), describe_difference(to, from)]
        };
        let table = table(["KEY", "FROM", "TO"], self.changes.iter().map(row));
        let changes = self.changes.len() as u64;
        if self.dry_run {
            format!("{table}Would make {}. Nothing was applied.\n", count(changes, "change"))
        } else {
            format!("{table}Made {}.\n", count(changes, "change"))
        }
    }
}

/// Formats one side of a change. For a list, it names only the items that the other side lacks, and counts the rest.
fn describe_difference(value: &Value, other: &Value) -> String {
    fn names(value: &Value) -> BTreeSet<&str> {
        value.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(_) => {
            let own = names(value);
            let others = names(other);
            let kept = own.intersection(&others).count();
            let kept = (kept > 0).then(|| format!("({kept} kept)"));
            joined(own.difference(&others).copied().chain(kept.as_deref()), " ")
        }
        _ => value.to_string(),
    }
}
