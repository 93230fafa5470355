//! Power cuts: all controllers stop at once, and lose what they had not synced.

use super::nemesis::{Fault, Nemesis, Target};
use super::testbed::Testbed;
use crate::support::host_faults::UnsyncedTail;

fn assert_acknowledged_writes_survive(tail: UnsyncedTail) {
    let mut nemesis = Nemesis::new(Testbed::start(), 3);
    (0..3).for_each(|_| nemesis.inject(Fault::PowerLoss(tail), Target::Leader));
    nemesis.finish();
}

#[test]
fn a_power_cut_that_drops_the_unsynced_tail_loses_nothing_acknowledged() {
    assert_acknowledged_writes_survive(UnsyncedTail::Cut);
}

#[test]
fn a_power_cut_that_zeroes_the_unsynced_tail_loses_nothing_acknowledged() {
    assert_acknowledged_writes_survive(UnsyncedTail::Zeroed);
}
