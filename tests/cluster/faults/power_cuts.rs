//! Power cuts: all controllers stop at once, and lose what they had not synced.

use super::nemesis::{Fault, Nemesis, Target};
use super::testbed::Rig;
use crate::support::host_faults::Tail;

fn recovers_all_that_was_acknowledged(tail: Tail) {
    let mut nemesis = Nemesis::new(Rig::start(), 3);
    (0..3).for_each(|_| nemesis.strike(Fault::PowerLoss(tail), Target::Leader));
    nemesis.finish();
}

#[test]
fn a_power_cut_that_drops_the_unsynced_tail_loses_nothing_acknowledged() {
    recovers_all_that_was_acknowledged(Tail::Cut);
}

#[test]
fn a_power_cut_that_zeroes_the_unsynced_tail_loses_nothing_acknowledged() {
    recovers_all_that_was_acknowledged(Tail::Zeroed);
}
