//! The audit of a replica's stored rows.

use std::io;

use berth_ledger::audit::{Violation, audit};
use berth_proto::v1::{self, audit_report};

use crate::state::{State, Tables};

const MAX_VIOLATIONS_SHOWN: usize = 1000;

/// Reads what is on disk and not what is in memory, so it takes no lock and also checks the stored form.
pub fn audit_tables(tables: &impl Tables) -> io::Result<v1::AuditReport> {
    let state = State::load_without_allocations(tables)?;
    let (mut records, mut unreadable) = (Vec::new(), Vec::new());
    for record in tables.records() {
        match record? {
            Ok(record) => records.push(record),
            Err((id, cause)) => {
                let detail = format!("its record cannot be read: {cause}");
                unreadable.push(Violation { guarantee: "G2", allocations: Vec::from_iter(id), detail });
            }
        }
    }
    let report = audit(state.ledger.fleet(), &records);
    let violation = |violation: Violation| audit_report::Breach {
        guarantee: violation.guarantee.to_owned(),
        allocations: violation.allocations.iter().map(|id| id.0).collect(),
        detail: violation.detail,
    };
    Ok(v1::AuditReport {
        allocations: report.allocations + unreadable.len() as u64,
        gpu_windows: report.gpu_windows,
        exceptions: report.exceptions,
        breaches: unreadable.into_iter().chain(report.violations).take(MAX_VIOLATIONS_SHOWN).map(violation).collect(),
        revision: state.revision(),
    })
}
