//! Notices a data folder that has gone backwards, as when a virtual machine's snapshot is put back.
//!
//! Its controller has forgotten votes and entries that it acknowledged, and only its peers can know that.

use crate::schema::store::{SyncMark, SyncMarks};

/// Whether a controller whose mark is `present` has lost some of what it had synced when it sent `heard`.
pub(super) fn went_back(heard: SyncMark, present: SyncMark) -> bool {
    // After a restart, only what it started with counts. New writes do not bring back the lost ones.
    heard.now > if heard.run == present.run { present.now } else { present.at_start }
}

/// Former members are kept too, since an old copy of a folder can bring one back.
pub(super) struct PeerMarks {
    latest: SyncMarks,
    changed: bool,
}

impl PeerMarks {
    pub fn new(stored: SyncMarks) -> Self {
        Self { latest: stored, changed: false }
    }

    pub fn of(&self, member: u64) -> Option<SyncMark> {
        self.latest.marks.get(&member).copied()
    }

    /// Notes a member's mark. Returns false if the member has restarted with less than it had synced. Within one run a
    /// lower mark may only be a late message, so that case is left to the member itself.
    pub fn note(&mut self, member: u64, mark: SyncMark, message: MessageKind) -> bool {
        let known = self.latest.marks.entry(member).or_default();
        if known.run != mark.run && went_back(*known, mark) {
            return false;
        }
        // Only an answer can start a new run. A call may come from a copy of the member, whose run would make the
        // original look rolled back.
        let is_news = if known.run == mark.run { known.now < mark.now } else { message == MessageKind::Answer };
        if is_news {
            (*known, self.changed) = (mark, true);
        }
        true
    }

    pub fn take_changed(&mut self) -> Option<SyncMarks> {
        std::mem::take(&mut self.changed).then(|| self.latest.clone())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    /// It may come from anywhere, such as a copy of the member.
    Call,
    /// It comes from the member's address.
    Answer,
}

#[cfg(test)]
mod tests {
    use super::MessageKind::{Answer, Call};
    use super::*;

    fn mark(run: u64, at_start: u64, now: u64) -> SyncMark {
        SyncMark { run, at_start, now }
    }

    #[test]
    fn a_folder_has_gone_back_if_it_started_on_less_than_was_heard_however_much_it_has_written_since() {
        assert!(went_back(mark(1, 0, 50), mark(2, 49, 900)));
        assert!(!went_back(mark(1, 0, 50), mark(2, 50, 50)));
    }

    #[test]
    fn a_machine_that_is_put_back_with_its_memory_has_gone_back_in_the_same_run() {
        assert!(went_back(mark(1, 0, 50), mark(1, 0, 49)));
        assert!(!went_back(mark(1, 0, 50), mark(1, 0, 50)));
    }

    #[test]
    fn a_late_message_lowers_no_mark_and_a_rolled_back_member_is_refused_every_time() {
        let mut marks = PeerMarks::new(SyncMarks::default());
        assert!(marks.note(7, mark(1, 0, 50), Answer) && marks.note(7, mark(1, 0, 40), Answer));
        assert!(!marks.note(7, mark(2, 45, 45), Answer) && !marks.note(7, mark(2, 45, 60), Answer));
        assert_eq!(marks.of(7), Some(mark(1, 0, 50)));
        assert!(marks.note(7, mark(3, 50, 50), Answer));
        assert_eq!(marks.of(7), Some(mark(3, 50, 50)));
    }

    #[test]
    fn a_call_from_a_copy_of_a_running_member_leaves_the_mark_of_the_original() {
        let mut marks = PeerMarks::new(SyncMarks::default());
        assert!(marks.note(7, mark(1, 0, 50), Answer) && marks.note(7, mark(2, 50, 52), Call));
        assert!(marks.note(7, mark(1, 0, 51), Call) && !marks.note(7, mark(2, 50, 52), Call));
        assert_eq!(marks.of(7), Some(mark(1, 0, 51)));
    }
}
