//! A turn keeps to its budget (G8).

use berth_ledger::work::Budget;

use super::checker::Checker;
use super::violation::Violation;

/// What the stages' last steps may come to, in the small fleets of these runs.
const LAST_STEPS: u64 = 20_000;
/// More than a turn has.
const STAGES: u64 = 16;

impl Checker {
    pub fn check_turn(&mut self, spent: u64, budget: u64) {
        if spent > budget + STAGES * budget / Budget::LEAST_SHARE + LAST_STEPS {
            self.violation(Violation::LongTurn, format!("a turn with a budget of {budget} did {spent} units of work"));
        }
    }
}
