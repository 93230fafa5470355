//! The controllers' status, as a table and as JSON.

use berth_cli_common::text::time::{local, rfc3339};
use berth_cli_common::text::{enum_name, escape, non_empty, or_empty};
use berth_proto::v1;
use berth_proto::v1::member::Trouble;
use serde_json::{Value, json};

use super::format::table;
use super::report::Report;

/// Says what is wrong with a member, if anything is, and how to fix it.
pub fn member_problem(member: &v1::Member) -> Option<(String, String)> {
    let address = &member.address;
    let rebuild = format!(
        "a leader rebuilds it by itself the first time; after that, find the cause and run `berth cluster replace {address}`"
    );
    let (found, remedy) = match member.trouble() {
        Trouble::Unspecified => return None,
        Trouble::Moved => (
            "runs, but the others cannot dial it at that address",
            format!(
                "if it has moved, run `berth cluster move {address} NEW`; or else see to its `listen` and any firewall"
            ),
        ),
        Trouble::RolledBack => ("has withdrawn, since its data folder is older than the others remember", rebuild),
        Trouble::Diverged => ("has withdrawn, since its ledger differs from the majority's", rebuild),
        Trouble::Disputed => (
            "and another member have different ledgers, and no majority says which is right",
            "bring back the members that are down; failing that, restore a `berth cluster backup --stale`".to_owned(),
        ),
        Trouble::Displaced => (
            "is answered by a controller with another data folder than the member's",
            format!("put that folder back, or run `berth cluster replace {address}`"),
        ),
    };
    Some((format!("{address} {found}"), remedy))
}

impl Report for v1::ClusterStatus {
    fn json(&self) -> Value {
        let member = |member: &v1::Member| {
            json!({
                "id": member.id,
                "address": member.address,
                "role": enum_name(member.role().as_str_name()),
                "reachable": member.reachable,
                "trouble": (member.trouble() != Trouble::Unspecified).then(|| enum_name(member.trouble().as_str_name())),
                "applied": member.applied,
                "version": non_empty(&member.version),
                "follows_version": member.follows_version,
                "term": member.term,
                "snapshot": member.snapshot,
                "purged": member.purged,
                "clock": rfc3339(member.clock),
            })
        };
        json!({
            "leader": non_empty(&self.leader),
            "members": Value::from_iter(self.members.iter().map(member)),
            "cluster_version": self.cluster_version,
            "epoch": self.epoch,
            "ledger_time": rfc3339(self.ledger_time),
            "time_disputed": self.time_disputed,
            "ledger_ahead_ms": self.ledger_ahead_ms,
        })
    }

    fn text(&self) -> String {
        let row = |member: &v1::Member| {
            [
                member.address.clone(),
                enum_name(member.role().as_str_name()),
                if member.reachable { "yes" } else { "no" }.to_owned(),
                or_empty(member.term),
                or_empty(member.applied),
                member.version.clone(),
                or_empty(member.follows_version),
                local(member.clock),
                member.id.to_string(),
            ]
        };
        let header = ["ADDRESS", "ROLE", "REACHABLE", "TERM", "APPLIED", "VERSION", "FOLLOWS", "CLOCK", "ID"];
        let leader = escape(non_empty(&self.leader).unwrap_or("none"));
        format!(
            "Leader: {leader}\nCluster version: {}\n\n{}",
            self.cluster_version,
            table(header, self.members.iter().map(row))
        )
    }
}
