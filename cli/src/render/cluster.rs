//! The group of controllers.

use berth_proto::v1;
use serde_json::{Value, json};

use super::time::{local, rfc3339};
use super::{Report, escape, optional, present, table, word};

impl Report for v1::ClusterStatus {
    fn json(&self) -> Value {
        let member = |member: &v1::Member| {
            json!({
                "id": member.id,
                "address": member.address,
                "role": word(member.role().as_str_name()),
                "reachable": member.reachable,
                "applied": member.applied,
                "version": present(&member.version),
                "follows_version": member.follows_version,
                "term": member.term,
                "snapshot": member.snapshot,
                "purged": member.purged,
                "clock": rfc3339(member.clock),
            })
        };
        json!({
            "leader": present(&self.leader),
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
                word(member.role().as_str_name()),
                if member.reachable { "yes" } else { "no" }.to_owned(),
                optional(member.term),
                optional(member.applied),
                member.version.clone(),
                optional(member.follows_version),
                local(member.clock),
                member.id.to_string(),
            ]
        };
        let header = ["ADDRESS", "ROLE", "REACHABLE", "TERM", "APPLIED", "VERSION", "FOLLOWS", "CLOCK", "ID"];
        let leader = escape(present(&self.leader).unwrap_or("none"));
        format!(
            "Leader: {leader}\nCluster version: {}\n\n{}",
            self.cluster_version,
            table(header, self.members.iter().map(row))
        )
    }
}
