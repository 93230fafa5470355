//! GPU-hours and core-hours, by user and account.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_cli_common::text::non_empty;
use berth_cli_common::text::time::{local, rfc3339};
use berth_proto::convert::Timestamp;
use berth_proto::v1;
use serde_json::{Value, json};

use super::csv::csv;
use super::format::table;
use super::report::Report;

pub struct Usage {
    period: [Option<Timestamp>; 2],
    /// The totals by user and account. Whichever of the two is not grouped by is left empty.
    rows: BTreeMap<(String, String), Totals>,
    total: Totals,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    allocations: u64,
    gpu_ms: u64,
    core_ms: u64,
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
    /// Adds together the rows of one user and account, which come from different pages.
    pub fn new(all: v1::UsageResponse) -> Self {
        let mut usage = Self { period: [all.from, all.to], rows: BTreeMap::new(), total: Totals::default() };
        for row in all.rows {
            for sum in [usage.rows.entry((row.user, row.account)).or_default(), &mut usage.total] {
                sum.allocations += row.allocations;
                sum.gpu_ms += row.gpu_ms;
                sum.core_ms += row.core_ms;
            }
        }
        usage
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
        let [from, to] = self.period.map(rfc3339);
        let [gpu_hours, core_hours] = self.total.hours();
        let rows = Value::from_iter(self.largest_first().map(row));
        json!({"from": from, "to": to, "gpu_hours": gpu_hours, "core_hours": core_hours, "rows": rows})
    }

    fn text(&self) -> String {
        let [from, to] = self.period.map(local);
        let rows = self.largest_first().map(|(user, account, held)| held.row(user, account, 2));
        let header = ["USER", "ACCOUNT", "ALLOCATIONS", "GPU-HOURS", "CORE-HOURS"];
        format!("From {from} to {to}\n{}", table(header, rows.chain([self.total.row("(all)", "(all)", 2)])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_of_several_pages_are_added_together_and_the_largest_comes_first() {
        let row = |user: &str, gpu_hours: u64| v1::UsageRow {
            user: user.into(),
            account: "lab".into(),
            allocations: 1,
            gpu_ms: gpu_hours * 3_600_000,
            core_ms: 1_800_000,
        };
        let rows = vec![row("ana", 5), row("@bo", 4), row("@bo", 2)];
        let csv = Usage::new(v1::UsageResponse { rows, ..Default::default() }).csv();
        assert_eq!(Vec::from_iter(csv.lines().skip(1)), ["'@bo,lab,2,6.0000,1.0000", "ana,lab,1,5.0000,0.5000"]);
    }
}
