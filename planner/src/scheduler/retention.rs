//! Prunes request keys and history that have outlived the policy's limits.

use berth_ledger::{Change, Policy, Span, Time};

use super::view::LedgerView;

/// This also bounds how far the last entry's time lags on an idle cluster.
const PRUNE_INTERVAL: Span = Span::from_secs(60);

pub(super) struct Retention {
    next_prune: Time,
}

impl Retention {
    /// The first prune falls on a whole multiple of the interval, so that failovers do not put it off.
    pub fn new(now: Time) -> Self {
        let into_interval = Span::from_millis(now.millis().unsigned_abs() % PRUNE_INTERVAL.millis());
        Self { next_prune: now + PRUNE_INTERVAL - into_interval }
    }

    pub fn prune_if_due(&mut self, view: &mut LedgerView) {
        let now = view.now();
        if now < self.next_prune {
            return;
        }
        let Policy { history, key_lifetime, .. } = *view.ledger().policy();
        self.next_prune = now + PRUNE_INTERVAL.min(Span::from_millis(key_lifetime.millis() / 4));
        // The horizon moves on with the time, and so do the first starts that queued requests allow.
        if !view.queue().is_empty() {
            view.agenda_mut().note_request_ready();
        }
        let prune = Change::Prune { keys_before: now - key_lifetime, history_before: now - history };
        view.decide_or_report(|transaction| transaction.apply(prune));
    }
}
