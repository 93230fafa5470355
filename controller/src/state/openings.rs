//! The index of openings that readers search, to say why a queued job waits.
//!
//! `apply` keeps no such index. The first reader that needs one builds it on its snapshot, and each later one redoes
//! only the nodes that have changed since.

use std::sync::{Mutex, MutexGuard};

use berth_ledger::{Calendar, Ledger};

#[derive(Default)]
pub struct ReadersOpenings(Mutex<Latest>);

#[derive(Default)]
struct Latest {
    searched: Option<Calendar>,
    was_used: bool,
}

impl ReadersOpenings {
    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().expect("no panic under this lock")
    }

    /// A copy of `snapshot` that has the openings which earlier readers have searched.
    pub fn added_to(&self, snapshot: &Ledger) -> Ledger {
        let (mut ledger, searched) = (snapshot.clone(), self.latest().searched.clone());
        searched.iter().for_each(|searched| ledger.take_openings_from(searched));
        ledger
    }

    /// Keeps the openings of a ledger that has been searched, for the next reader.
    pub fn keep(&self, searched: &Ledger) {
        *self.latest() = Latest { searched: Some(searched.calendar().clone()), was_used: true };
    }

    /// Frees the openings if no reader has used them since the last call.
    pub fn drop_if_unused(&self) {
        let mut latest = self.latest();
        if !std::mem::take(&mut latest.was_used) {
            latest.searched = None;
        }
    }
}
