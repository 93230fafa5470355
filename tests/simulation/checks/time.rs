//! A wall clock alone does not move ledger time, and a boot clock does.

use berth_ledger::{ClockCount, LedgerHeader, Span, Time};
use berth_planner::CLOCK_TOLERANCE;

use super::checker::Checker;
use super::violation::Violation;
use crate::stats::Seen;
use crate::time::FIRST_UTC;

impl Checker {
    fn ahead(&self, time: Time) -> i64 {
        time.millis() - FIRST_UTC - self.now as i64
    }

    pub fn time_was_accepted(&mut self, time: Time) {
        self.time.accepted = Some(self.now);
        self.time.furthest_ahead = self.time.furthest_ahead.max(self.ahead(time));
    }

    /// It may gain on the true time by a slew, by what two clocks that agree can differ, and by a boot clock's drift.
    pub fn check_ledger_time(&mut self, time: Time) {
        let (gained, elapsed) = (self.ahead(time) - self.time.furthest_ahead, self.now - self.time.checked);
        if gained > (CLOCK_TOLERANCE.millis() + elapsed / 19 + self.now / 2000) as i64 {
            self.violation(
                Violation::WrongTime,
                format!("ledger time has gained {gained} ms that nothing vouches for"),
            );
        }
        (self.time.furthest_ahead, self.time.checked) = (self.time.furthest_ahead + gained.max(0), self.now);
    }

    /// `counts` are those of the controllers that are up.
    pub fn check_takeover_time(&mut self, before: &LedgerHeader, counts: &[ClockCount], time: Time, max_outage: Span) {
        if before.time == Time::default() {
            return self.time_was_accepted(time);
        }
        self.check_ledger_time(time);
        let is_sound = |count: &ClockCount| {
            count.epoch == before.epoch
                && (before.time..before.time + max_outage - CLOCK_TOLERANCE).contains(&count.now())
        };
        let least = |count: &ClockCount| count.now() - CLOCK_TOLERANCE - Span::from_millis(count.elapsed.millis() / 19);
        if let Some(least) = counts.iter().map(least).min().filter(|_| counts.iter().all(is_sound) && !before.restored)
        {
            self.stats.see_if(least > before.time, Seen::OutagesVouchedForByControllers);
            if time < least {
                self.violation(
                    Violation::WrongTime,
                    format!("a leader resumes at {time}, though a boot clock says {least}"),
                );
            }
        }
    }
}
