//! GPU-hours and core-hours, by user and account.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_cli_common::text::non_empty;
use berth_cli_common::text::time::{local, rfc3339, window};
use berth_ledger::Window;
use berth_proto::convert::timestamp;
use berth_proto::v1;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::csv::csv;
use super::format::table;
use super::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    User,
    Account,
    Both,
}

pub struct Usage {
    period: Window,
    by: Grouping,
    /// The totals by user and account. Whichever of the two is not grouped by is left empty.
    rows: BTreeMap<(String, String), Totals>,
    total: Totals,
    /// How many jobs ran more than once. The ledger has only their last attempts.
    pub restarted: u64,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    allocations: u64,
    gpu_ms: u128,
    core_ms: u128,
}

impl Totals {
    fn hours(self) -> [f64; 2] {
        [self.gpu_ms, self.core_ms].map(|millis| millis as f64 / 3_600_000.0)
    }

    fn row(self, user: &str, account: &str, decimals: usize) -> [String; 5] {
        let [gpus, cores] = self.hours().map(|hours| format!("{hours:.decimals$}"));
        [user.into(), account.into(), self.allocations.to_string(), gpus, cores]
    }
}

impl Usage {
    pub fn new(period: Window, by: Grouping) -> Self {
        Self { period, by, rows: BTreeMap::new(), total: Totals::default(), restarted: 0 }
    }

    pub fn add(&mut self, allocation: &v1::Allocation) {
        let terms = allocation.request.as_ref().and_then(|request| request.terms.as_ref());
        let is_own_expense = terms.is_none_or(|terms| terms.within.is_none());
        let counts = allocation.kind() != v1::Kind::Maintenance && allocation.state() != v1::State::Booked;
        let Some(held) = window(allocation).filter(|_| counts && is_own_expense) else { return };
        let millis = u128::from(held.end.min(self.period.end).since(held.start.max(self.period.start)).millis());
        let user = if self.by == Grouping::Account { "" } else { allocation.user.as_str() };
        let account = terms.filter(|_| self.by != Grouping::User).map_or("", |terms| terms.account.as_str());
        for sum in [self.rows.entry((user.into(), account.into())).or_default(), &mut self.total] {
            sum.allocations += 1;
            sum.gpu_ms += millis * allocation.nodes.iter().map(|share| share.gpus.len() as u128).sum::<u128>();
            sum.core_ms += millis * allocation.nodes.iter().map(|share| share.cores.len() as u128).sum::<u128>();
        }
        self.restarted += u64::from(allocation.attempt > 1);
    }

    fn largest_first(&self) -> impl Iterator<Item = (&str, &str, Totals)> {
        let mut rows = Vec::from_iter(self.rows.iter().map(|((user, account), &held)| (&**user, &**account, held)));
        rows.sort_by_key(|(.., held)| Reverse((held.gpu_ms, held.core_ms)));
        rows.into_iter()
    }

    pub fn csv(&self) -> String {
        let rows = self.largest_first().map(|(user, account, held)| held.row(user, account, 4));
        csv(["user", "account", "allocations", "gpu_hours", "core_hours"], rows)
    }
}

impl Report for Usage {
    fn json(&self) -> Value {
        let row = |(user, account, held): (&str, &str, Totals)| {
            let [gpu_hours, core_hours] = held.hours();
            json!({
                "user": non_empty(user), "account": non_empty(account), "allocations": held.allocations,
                "gpu_hours": gpu_hours, "core_hours": core_hours,
            })
        };
        let [from, to] = [self.period.start, self.period.end].map(|time| rfc3339(Some(timestamp(time))));
        let [gpu_hours, core_hours] = self.total.hours();
        let rows = Value::from_iter(self.largest_first().map(row));
        json!({"from": from, "to": to, "gpu_hours": gpu_hours, "core_hours": core_hours, "rows": rows})
    }

    fn text(&self) -> String {
        let [from, to] = [self.period.start, self.period.end].map(|time| local(Some(timestamp(time))));
        let rows = self.largest_first().map(|(user, account, held)| held.row(user, account, 2));
        let header = ["USER", "ACCOUNT", "ALLOCATIONS", "GPU-HOURS", "CORE-HOURS"];
        format!("From {from} to {to}\n{}", table(header, rows.chain([self.total.row("(all)", "(all)", 2)])))
    }
}

#[cfg(test)]
mod tests {
    use berth_ledger::Time;

    use super::*;

    fn hour(hour: i64) -> Time {
        Time::from_millis(hour * 3_600_000)
    }

    /// Two GPUs and a core.
    fn held(user: &str, account: &str, start: i64, end: i64) -> v1::Allocation {
        let terms = v1::Terms { account: account.into(), ..Default::default() };
        v1::Allocation {
            user: user.into(),
            state: v1::State::Running.into(),
            start: Some(timestamp(hour(start))),
            end: Some(timestamp(hour(end))),
            nodes: vec![v1::Share { gpus: vec![Default::default(); 2], cores: vec![0], ..Default::default() }],
            request: Some(v1::Request { terms: Some(terms), ..Default::default() }),
            ..Default::default()
        }
    }

    #[test]
    fn only_what_was_held_within_the_period_counts_and_only_once() {
        let mut inside = held("bo", "lab", 10, 11);
        inside.request.as_mut().unwrap().terms.as_mut().unwrap().within = Some(1);
        let booked = v1::Allocation { state: v1::State::Booked.into(), ..held("bo", "", 19, 22) };
        let maintenance = v1::Allocation { kind: v1::Kind::Maintenance.into(), ..held("op", "", 12, 13) };
        let all = [
            held("ana", "lab", 0, 11),
            held("@bo", "lab", 17, 99),
            held("ana", "", 12, 14),
            inside,
            booked,
            maintenance,
        ];
        let csv = |by| {
            let mut usage = Usage::new(Window { start: hour(10), end: hour(20) }, by);
            all.iter().for_each(|allocation| usage.add(allocation));
            usage.csv().lines().skip(1).collect::<Vec<_>>().join(" ").replace(".0000", "")
        };
        assert_eq!(csv(Grouping::Both), "'@bo,lab,1,6,3 ana,,1,4,2 ana,lab,1,2,1");
        assert_eq!(csv(Grouping::User), "'@bo,,1,6,3 ana,,2,6,3");
        assert_eq!(csv(Grouping::Account), ",lab,2,8,4 ,,1,4,2");
    }
}
