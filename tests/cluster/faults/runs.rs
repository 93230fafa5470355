//! Runs that inject faults while clients compete for GPUs and jobs run.

use super::nemesis::{Counts, Fault, Nemesis, Target};
use super::network::Namespaces;
use super::testbed::Testbed;

fn assert_full_coverage(counts: Counts) {
    for fault in Fault::ALL {
        assert!(counts.fired.get(&fault) > Some(&0), "{fault:?} never fired");
    }
    for what in ["calls refused", "calls unknown", "keys retried", "starts at the cap", "dependencies", "promises"] {
        assert!(counts.checked.get(what) > Some(&0), "there were no {what}");
    }
}

fn inject_one_of_each(nemesis: &mut Nemesis) {
    let mut faults = Fault::ALL.map(|fault| (fault, Target::Leader)).to_vec();
    faults.extend([Fault::Freeze, Fault::CannotHear, Fault::FullDisk].map(|fault| (fault, Target::Follower)));
    nemesis.rng.shuffle(&mut faults);
    faults.into_iter().for_each(|(fault, target)| nemesis.inject(fault, target));
}

#[test]
fn no_gpu_is_booked_twice_while_the_leader_is_killed_again_and_again_and_then_all_three() {
    let mut nemesis = Nemesis::new(Testbed::start(), 1);
    while nemesis.counts.leader_faults < 5 {
        nemesis.inject(Fault::Kill, Target::Leader);
    }
    nemesis.inject(Fault::KillAll, Target::Leader);
    nemesis.finish();
}

#[test]
fn no_kind_of_fault_makes_a_checker_find_a_violation() {
    let mut nemesis = Nemesis::new(Testbed::start(), 2);
    inject_one_of_each(&mut nemesis);
    assert_full_coverage(nemesis.finish());
}

#[test]
#[ignore = "needs root, iproute2 and nftables, and takes a quarter of an hour"]
fn chaos() {
    use Fault::{CannotHear, CannotSend, Freeze, Kill, TwoWayPartition};
    let leader_faults = super::number_from_env("BERTH_LEADER_FAULTS", 500);
    let mut nemesis = Nemesis::new(Testbed::three_controllers(Namespaces::new(), ""), fastrand::u64(..));
    inject_one_of_each(&mut nemesis);
    while u64::from(nemesis.counts.leader_faults) < leader_faults {
        let rng = &mut nemesis.rng;
        // Most choices go to the faults that are quick to inject and heal.
        let (fault, target) = match rng.u8(..20) {
            0 => (rng.choice(Fault::ALL), Target::Follower),
            1..=3 => (rng.choice(Fault::ALL), Target::Leader),
            _ => (
                rng.choice([Kill, Kill, Kill, Freeze, Freeze, Freeze, TwoWayPartition, CannotSend, CannotHear]),
                Target::Leader,
            ),
        };
        nemesis.inject(fault.unwrap(), target);
    }
    assert_full_coverage(nemesis.finish());
}
