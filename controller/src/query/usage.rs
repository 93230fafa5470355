//! What counts as usage, and its sums by user and account.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use berth_ledger::{Explanation, Span, Time, Window};
use berth_proto::convert::{InvalidMessage, duration, span, time, timestamp};
use berth_proto::v1;
use berth_proto::v1::usage_request::GroupBy;

use super::allocation::describe_with;
use super::filter::Filter;
use super::listing::{Scan, parse_page_token};
use super::reader::{ReadError, Reader};
use crate::state::Tables;

const MAX_PERIOD: Span = Span::from_days(3650);
/// One page looks at no more allocations than this, so that it ends well within a client's timeout.
const MAX_PAGE_SIZE: u32 = 50_000;

impl<T: Tables> Reader<'_, T> {
    /// `now` is in UTC.
    pub fn usage(&self, request: v1::UsageRequest, now: Time) -> Result<v1::UsageResponse, ReadError> {
        let history = self.ledger().policy().history;
        let period = usage_period(&request, now, history)?;
        let (from, to) = (Some(timestamp(period.start)), Some(timestamp(period.end)));
        let mut sums = UsageSums::new(period, request.group_by());

        let v1::UsageRequest { user, account, page_token, page_size, .. } = request;
        let filter = Filter::new(v1::Filter { user, account, from, to, ..Default::default() }, self.ledger())?;
        let max_steps = if page_size == 0 { MAX_PAGE_SIZE } else { page_size.min(MAX_PAGE_SIZE) } as usize;
        let scan = Scan { filter: &filter, first: parse_page_token(&page_token)?, include_ended: true, max_steps };
        let end = self.scan(scan, |allocation| {
            sums.add(&describe_with(self.ledger(), &allocation, Explanation::default()));
            ControlFlow::Continue(())
        })?;
        Ok(v1::UsageResponse {
            from,
            to,
            exceeded_history: (period.start < now - history).then(|| duration(history)),
            restarted: sums.restarted,
            rows: sums.into_rows(),
            next_page_token: end.next_page_token,
        })
    }
}

/// The period that a request means. It ends no later than `now`, since what lies ahead has not been used.
fn usage_period(request: &v1::UsageRequest, now: Time, history: Span) -> Result<Window, InvalidMessage> {
    let end = request.to.map_or(Ok(now), |to| time("to", to))?.min(now);
    let start = match (request.from, request.last) {
        (None, None) => now - history,
        (Some(from), None) => time("from", from)?,
        (None, Some(last)) => end - span("last", last)?.min(MAX_PERIOD),
        (Some(_), Some(_)) => return Err(InvalidMessage::field("last", "give it or `from`, not both")),
    };
    if start >= end {
        return Err(InvalidMessage::field("from", "it must be in the past, and before `to`"));
    }
    Ok(Window { start, end })
}

struct UsageSums {
    period: Window,
    group_by: GroupBy,
    /// By user and account. Whichever of the two is not grouped by is left empty.
    rows: BTreeMap<(String, String), v1::UsageRow>,
    /// How many of the jobs ran more than once. The ledger has only their last attempts.
    restarted: u64,
}

impl UsageSums {
    fn new(period: Window, group_by: GroupBy) -> Self {
        Self { period, group_by, rows: BTreeMap::new(), restarted: 0 }
    }

    fn add(&mut self, allocation: &v1::Allocation) {
        let options = allocation.request.as_ref().and_then(|request| request.terms.as_ref());
        // A reservation has already been charged for the jobs inside it.
        let is_inside_reservation = options.is_some_and(|options| options.within.is_some());
        let never_counts = allocation.kind() == v1::Kind::Maintenance || allocation.state() == v1::State::Booked;
        let Some(held) = held_window(allocation).filter(|_| !never_counts && !is_inside_reservation) else { return };
        let held_ms = held.end.min(self.period.end).since(held.start.max(self.period.start)).millis();

        let user = if self.group_by == GroupBy::Account { "" } else { allocation.user.as_str() };
        let account = options.filter(|_| self.group_by != GroupBy::User).map_or("", |options| &options.account);
        let gpus: usize = allocation.nodes.iter().map(|share| share.gpus.len()).sum();
        let cores: usize = allocation.nodes.iter().map(|share| share.cores.len()).sum();
        let row = self.rows.entry((user.into(), account.into())).or_default();
        row.allocations += 1;
        row.gpu_ms += held_ms * gpus as u64;
        row.core_ms += held_ms * cores as u64;
        self.restarted += u64::from(allocation.attempt > 1);
    }

    /// The largest come first.
    fn into_rows(self) -> Vec<v1::UsageRow> {
        let named = |((user, account), row)| v1::UsageRow { user, account, ..row };
        let mut rows = Vec::from_iter(self.rows.into_iter().map(named));
        rows.sort_by_key(|row| Reverse((row.gpu_ms, row.core_ms)));
        rows
    }
}

fn held_window(allocation: &v1::Allocation) -> Option<Window> {
    Some(Window { start: time("start", allocation.start?).ok()?, end: time("end", allocation.end?).ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    fn hour(hour: i64) -> Time {
        Time::from_millis(hour * HOUR_MS as i64)
    }

    /// It holds two GPUs and a core.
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
            held("bo", "lab", 17, 99),
            held("ana", "", 12, 14),
            inside,
            booked,
            maintenance,
        ];
        let rows = |group_by| {
            let mut sums = UsageSums::new(Window { start: hour(10), end: hour(20) }, group_by);
            all.iter().for_each(|allocation| sums.add(allocation));
            let describe = |v1::UsageRow { user, account, allocations, gpu_ms, core_ms }| {
                let [gpu_hours, core_hours] = [gpu_ms, core_ms].map(|ms| ms as f64 / HOUR_MS as f64);
                format!("{user},{account},{allocations},{gpu_hours},{core_hours}")
            };
            Vec::from_iter(sums.into_rows().into_iter().map(describe)).join(" ")
        };
        assert_eq!(rows(GroupBy::Unspecified), "bo,lab,1,6,3 ana,,1,4,2 ana,lab,1,2,1");
        assert_eq!(rows(GroupBy::User), "ana,,2,6,3 bo,,1,6,3");
        assert_eq!(rows(GroupBy::Account), ",lab,2,8,4 ,,1,4,2");
    }

    #[test]
    fn a_period_defaults_to_the_history_and_never_reaches_into_the_future() {
        let period = |from: Option<i64>, to: Option<i64>, last: Option<u64>| {
            let [from, to] = [from, to].map(|at| at.map(|at| timestamp(hour(at))));
            let last = last.map(|hours| duration(Span::from_millis(hours * HOUR_MS)));
            let request = v1::UsageRequest { from, to, last, ..Default::default() };
            usage_period(&request, hour(100), Span::from_days(1)).ok()
        };
        let between = |start, end| Some(Window { start: hour(start), end: hour(end) });
        assert_eq!(period(None, None, None), between(76, 100));
        assert_eq!(period(Some(5), Some(200), None), between(5, 100));
        assert_eq!(period(None, Some(90), Some(2)), between(88, 90));
        assert_eq!(period(Some(100), None, None), None);
        assert_eq!(period(Some(5), None, Some(2)), None);
    }
}
