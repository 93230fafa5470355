//! Faults that are planted in the product. Each check catches its own, and each guard is enough without the others.

use berth_ledger::planted::Fault::{
    self, AdmittedOnce, BadPlan, FalseRelease, HoldsWithoutGpus, KeysLeftOut, NoPreemptionReview, NoRenewal, OpenGate,
    ResumeReturnsGpus,
};

use crate::checks::Violation;
use crate::self_checks::{assert_caught, first_seed};
use crate::stats::Seen;
use crate::sweep::sweep;
use crate::world::Setup;

fn planted(planted: &'static [Fault]) -> Setup {
    Setup { planted, ..Setup::default() }
}

#[test]
fn a_bad_plan_with_holds_that_lack_their_gpus_is_caught() {
    assert_caught(planted(&[BadPlan, HoldsWithoutGpus]), Violation::Overlap);
}

#[test]
fn keys_left_out_of_snapshots_are_caught() {
    assert_caught(planted(&[KeysLeftOut]), Violation::LostWrite);
    assert_caught(planted(&[KeysLeftOut]), Violation::DoubledWrite);
}

#[test]
fn a_false_release_with_an_open_gate_is_caught() {
    assert_caught(planted(&[FalseRelease, OpenGate]), Violation::SharedGpu);
}

#[test]
fn a_way_in_that_skips_admission_is_caught() {
    assert_caught(planted(&[AdmittedOnce]), Violation::PastPolicy);
}

#[test]
fn a_job_that_is_preempted_for_nobody_is_caught() {
    assert_caught(planted(&[NoPreemptionReview]), Violation::NeedlessPreemption);
}

#[test]
fn a_reservation_that_ends_over_part_of_its_hardware_is_caught() {
    assert_caught(planted(&[NoRenewal]), Violation::ReservationLost);
}

#[test]
fn a_gpus_drain_that_vanishes_is_caught() {
    assert_caught(planted(&[ResumeReturnsGpus]), Violation::DrainLost);
}

#[test]
fn a_bad_plan_alone_is_refused_parked_and_reported() {
    let parks = |line: &String| line.contains("commit") && line.contains("the ledger refused its plan twice");
    let first = first_seed(Setup { traced: true, ..planted(&[BadPlan]) }, |run| run.trace.iter().any(parks));
    let swept = sweep(first..first + 12, planted(&[BadPlan]));
    assert!(swept.failures.iter().any(|(_, run)| run.has(Violation::Refused)));
    assert!(swept.stats.seen(Seen::JobTasksLaunched) > 0);
    for (seed, run) in &swept.failures {
        // A request that is set aside keeps neither its promise nor its turn.
        let harm =
            run.violations.iter().find(|(kind, _)| !matches!(kind, Violation::Refused | Violation::BrokenPromise));
        assert_eq!(harm, None, "seed {seed}");
    }
}

#[test]
fn a_false_release_alone_is_stopped_at_the_gate() {
    let first = first_seed(planted(&[FalseRelease, OpenGate]), |run| run.has(Violation::SharedGpu));
    for (seed, run) in sweep(first..first + 40, planted(&[FalseRelease])).failures {
        // A false release still loses exit statuses, and makes the next holder wait or fail.
        let harm =
            run.violations.iter().find(|(kind, _)| !matches!(kind, Violation::Disturbed | Violation::BrokenPromise));
        assert_eq!(harm, None, "seed {seed}");
    }
}
