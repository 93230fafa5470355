//! The checks can fail. These faults are the simulator's own; `planted` has those that are built into the product.

use crate::checks::Violation;
use crate::world::{Run, Setup, run};

/// Seeds are searched for, since a change to the scheduler gives each of them another run.
pub fn first_seed(setup: Setup, shows_it: impl Fn(&Run) -> bool) -> u64 {
    (0..500).find(|&seed| shows_it(&run(seed, setup))).expect("no seed shows it")
}

/// The seed that shows it must pass once the fault is taken out again.
pub fn assert_caught(setup: Setup, kind: Violation) {
    assert_eq!(run(first_seed(setup, |run| run.has(kind)), Setup::default()).violations, []);
}

#[test]
fn a_restore_that_misses_what_the_nodes_knew_is_caught() {
    assert_caught(Setup { results_lost_at_restore: true, ..Setup::default() }, Violation::NotRecovered);
}

#[test]
fn a_start_sent_before_its_commit_is_caught() {
    assert_caught(Setup { start_before_commit: true, ..Setup::default() }, Violation::UncommittedLaunch);
}
