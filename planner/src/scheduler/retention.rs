//! Prunes request keys and history that have outlived the policy's limits.

use berth_ledger::{Change, Policy, Span, Time};

use super::view::LedgerView;

/// This also bounds how far the last entry's time lags on an idle cluster.
const PRUNE_INTERVAL: Span = Span::from_secs(60);

/// Several times what a turn can record, so pruning keeps up with any rate of writes. The replicas bound the history.
const KEYS_PER_PRUNE: usize = 4096;

pub(super) struct Retention {
    next_prune: Time,
    /// The last prune left some keys that have expired.
    is_behind: bool,
}

impl Retention {
    /// The first prune falls on a whole multiple of the interval, so that failovers do not put it off.
    pub fn new(now: Time) -> Self {
        let into_interval = Span::from_millis(now.millis().unsigned_abs() % PRUNE_INTERVAL.millis());
        Self { next_prune: now + PRUNE_INTERVAL - into_interval, is_behind: false }
    }

    /// Returns whether there is more to prune.
    pub fn prune_if_due(&mut self, view: &mut LedgerView) -> bool {
        let now = view.now();
        let Policy { history, key_lifetime, .. } = *view.ledger().policy();
        if self.next_prune <= now {
            self.next_prune = now + PRUNE_INTERVAL.min(Span::from_millis(key_lifetime.millis() / 4));
            // The horizon moves on with the time, and so do the first starts that queued requests allow.
            if !view.queue().is_empty() {
                view.agenda_mut().note_request_ready();
            }
        } else if !self.is_behind {
            return false;
        }
        let keys_before = view.ledger().keys_prunable_before(now - key_lifetime, KEYS_PER_PRUNE);
        self.is_behind = keys_before < now - key_lifetime;
        view.decide_or_report(|transaction| {
            transaction.apply(Change::Prune { keys_before, history_before: now - history })
        });
        self.is_behind
    }
}
