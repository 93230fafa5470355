//! The audit of a replica's stored rows. It holds the present bookings in memory, and little of the history.

use std::collections::{BTreeSet, BinaryHeap};
use std::io;

use berth_ledger::audit::{self, AuditReport, Violation};
use berth_ledger::{AllocationId, AllocationRecord, Fleet, Time};
use berth_proto::v1::{self, audit_report};

use crate::state::{State, Tables};

const MAX_VIOLATIONS_SHOWN: usize = 1000;

#[derive(Clone, Copy)]
pub struct AuditSizes {
    /// How many runs one pass over the records puts in order of their start. Each takes 16 bytes.
    pub runs_per_pass: usize,
    /// How many shares are checked together, beside those of earlier runs that were still going on.
    pub shares_per_batch: usize,
}

impl Default for AuditSizes {
    fn default() -> Self {
        Self { runs_per_pass: 2_000_000, shares_per_batch: 10_000 }
    }
}

type RunStart = (Time, AllocationId);

/// Reads what is on disk and not what is in memory, so it also checks the stored form. It uses none of the indexes.
pub fn audit_tables(tables: &impl Tables, sizes: AuditSizes) -> io::Result<v1::AuditReport> {
    let state = State::load_without_allocations(tables)?;
    let (fleet, mut report) = (state.ledger.fleet(), AuditReport::default());
    // Records that cannot be read are reported first.
    let (mut holding, mut starts, mut unreadable) = (Vec::new(), BinaryHeap::new(), 0);
    for record in tables.records() {
        match record? {
            Ok(record) => {
                audit::check_record(fleet, &record, &mut report);
                keep_if_early(&record, None, sizes, &mut starts);
                holding.extend(audit::is_holding(&record).then_some(record));
            }
            Err((id, cause)) => {
                let detail = format!("its record cannot be read: {cause}");
                report.allocations += 1;
                report
                    .violations
                    .insert(unreadable, Violation { guarantee: "G2", allocations: Vec::from_iter(id), detail });
                unreadable = MAX_VIOLATIONS_SHOWN.min(unreadable + 1);
            }
        }
        report.violations.truncate(MAX_VIOLATIONS_SHOWN);
    }
    add_new(&mut report.violations, audit::check_bookings(fleet, &Vec::from_iter(&holding)));
    drop(holding);
    check_runs(tables, fleet, starts, sizes, &mut report.violations)?;

    let breach = |violation: Violation| audit_report::Breach {
        guarantee: violation.guarantee.to_owned(),
        allocations: violation.allocations.iter().map(|id| id.0).collect(),
        detail: violation.detail,
    };
    Ok(v1::AuditReport {
        allocations: report.allocations,
        gpu_windows: report.gpu_windows,
        exceptions: report.exceptions,
        breaches: report.violations.into_iter().map(breach).collect(),
        revision: state.revision(),
    })
}

/// Keeps in `starts` the earliest starts that are later than `after`.
fn keep_if_early(
    record: &AllocationRecord,
    after: Option<RunStart>,
    sizes: AuditSizes,
    starts: &mut BinaryHeap<RunStart>,
) {
    let start = audit::real_use(record).map(|used| (used.start, record.id));
    starts.extend(start.filter(|_| start > after));
    if starts.len() > sizes.runs_per_pass {
        starts.pop();
    }
}

/// Checks the runs in order of their start, and forgets each once it has ended before the next begins.
fn check_runs(
    tables: &impl Tables,
    fleet: &Fleet,
    mut starts: BinaryHeap<RunStart>,
    sizes: AuditSizes,
    violations: &mut Vec<Violation>,
) -> io::Result<()> {
    let (mut batch, mut shares_left) = (Vec::new(), sizes.shares_per_batch);
    let shares = |record: &AllocationRecord| record.placement().map_or(0, |placement| placement.shares.len());
    loop {
        let sorted = std::mem::take(&mut starts).into_sorted_vec();
        for &(start, id) in &sorted {
            if shares_left == 0 {
                add_new(violations, check_batch(tables, fleet, &batch)?);
                batch.retain(|record| audit::real_use(record).is_some_and(|used| used.end > start));
                // Checking them again must not cost more than the new ones do.
                shares_left = sizes.shares_per_batch.max(batch.iter().map(shares).sum());
            }
            let Some(Ok(record)) = tables.record(id)? else { continue };
            shares_left = shares_left.saturating_sub(shares(&record));
            batch.push(record);
        }
        if sorted.len() < sizes.runs_per_pass {
            add_new(violations, check_batch(tables, fleet, &batch)?);
            return Ok(());
        }
        for record in tables.records() {
            record?.iter().for_each(|record| keep_if_early(record, sorted.last().copied(), sizes, &mut starts));
        }
    }
}

/// A job that ran outside the time of its reservation is in another batch than that, so this reads those too.
fn check_batch(tables: &impl Tables, fleet: &Fleet, batch: &[AllocationRecord]) -> io::Result<Vec<Violation>> {
    let mut missing = BTreeSet::from_iter(batch.iter().filter_map(|record| record.request().options.within));
    for record in batch {
        missing.remove(&record.id);
    }
    let mut reservations = Vec::new();
    for id in missing {
        reservations.extend(tables.record(id)?.and_then(Result::ok));
    }
    Ok(audit::check_real_use(fleet, &Vec::from_iter(batch.iter().chain(&reservations))))
}

/// Two batches may find the same violation.
fn add_new(violations: &mut Vec<Violation>, found: Vec<Violation>) {
    for violation in found {
        if violations.len() < MAX_VIOLATIONS_SHOWN && !violations.contains(&violation) {
            violations.push(violation);
        }
    }
}
