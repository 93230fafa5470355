//! Charges GPU time for fair share.

use super::undo_log::UndoLog;
use crate::model::allocation::Allocation;

/// Charges the run of an allocation that has just ended to its user and its account.
pub(super) fn charge_for_run(log: &mut UndoLog, ended: &Allocation) {
    let (Some(_), Some(held)) = (ended.run(), ended.visible_window()) else { return };
    let used = u64::try_from(ended.charged_gpus().gpu_ms(held.length())).unwrap_or(u64::MAX);
    if used == 0 {
        return;
    }
    let (now, half_life) = (log.ledger.header.time, log.ledger.policy().half_life);
    for payer in ended.submission.payers() {
        let mut charge = log.ledger.charges.get(&payer).copied().unwrap_or_default().decayed_to(now, half_life);
        charge.gpu_ms = charge.gpu_ms.saturating_add(used);
        log.put_charge(payer, charge);
    }
}
