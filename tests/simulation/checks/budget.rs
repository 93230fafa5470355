//! A turn keeps to its budget (G8).

use berth_ledger::work::Budget;
use berth_ledger::{Action, Change, Entry};

use super::checker::Checker;
use super::violation::Violation;

/// What the stages' last steps may come to, in the small fleets of these runs.
const LAST_STEPS: u64 = 20_000;
/// Bookings that must move together are one step, so it may cost this much more for each of them.
const MOVE_IN_A_CHAIN: u64 = 2000;
/// More than a turn has.
const STAGES: u64 = 16;

impl Checker {
    pub fn check_turn<'a>(&mut self, spent: u64, budget: u64, entries: impl Iterator<Item = &'a Entry>) {
        let is_move = |change: &&Change| matches!(change, Change::Update { action: Action::Unbook(_), .. });
        let longest_chain = entries.map(|entry| entry.changes.iter().filter(is_move).count() as u64).max().unwrap_or(0);
        if spent > budget + STAGES * budget / Budget::LEAST_SHARE + LAST_STEPS + longest_chain * MOVE_IN_A_CHAIN {
            self.violation(Violation::LongTurn, format!("a turn with a budget of {budget} did {spent} units of work"));
        }
    }
}
