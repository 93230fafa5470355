//! Keeps the latest records of allocations that nodes may report after a restore, since the ledger drops those that end.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Ledger};

use crate::scheduler::lifecycle::after_restore::is_from_backup;

pub struct KeptRecords {
    records: BTreeMap<AllocationId, Arc<Allocation>>,
    /// Some node may still report attempts from before the restore.
    expects_old_reports: bool,
}

impl KeptRecords {
    /// Old reports are expected until recovery has looked at the fleet.
    pub(super) fn new() -> Self {
        Self { records: BTreeMap::new(), expects_old_reports: true }
    }

    pub fn get(&self, id: AllocationId) -> Option<&Arc<Allocation>> {
        self.records.get(&id)
    }

    pub(super) fn set_expects_old_reports(&mut self, expects: bool) {
        self.expects_old_reports = expects;
    }

    pub(super) fn keep_if_newer(&mut self, record: Arc<Allocation>) {
        if self.get(record.id).is_none_or(|known| known.version < record.version) {
            self.records.insert(record.id, record);
        }
    }

    pub(super) fn update(&mut self, ledger: &Ledger, changed: &Arc<Allocation>) {
        // A report that is on its way comes with the committed record, which may not have this ending yet.
        let may_be_reported = self.expects_old_reports && is_from_backup(ledger, changed) && !changed.is_live();
        let was_recovered = changed.work_lost || changed.run().is_some_and(|run| run.recovered.is_some());
        if may_be_reported || was_recovered || self.records.contains_key(&changed.id) {
            self.records.insert(changed.id, changed.clone());
        }
    }
}
