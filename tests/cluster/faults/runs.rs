//! Faults under competing clients and running jobs.

use super::nemesis::{Counts, Fault, Nemesis, Target};
use super::network::Namespaces;
use super::testbed::Rig;

fn assert_thorough(counts: Counts) {
    for fault in Fault::ALL {
        assert!(counts.fired.get(&fault) > Some(&0), "{fault:?} never fired");
    }
    for what in ["calls refused", "calls unknown", "keys retried", "starts at the cap", "dependencies", "promises"] {
        assert!(counts.checked.get(what) > Some(&0), "there were no {what}");
    }
}

fn strike_one_of_each(nemesis: &mut Nemesis) {
    let mut faults = Fault::ALL.map(|fault| (fault, Target::Leader)).to_vec();
    faults.extend([Fault::Freeze, Fault::CannotHear, Fault::FullDisk].map(|fault| (fault, Target::Follower)));
    nemesis.rng.shuffle(&mut faults);
    faults.into_iter().for_each(|(fault, target)| nemesis.strike(fault, target));
}

#[test]
fn no_gpu_is_booked_twice_while_the_leader_is_killed_again_and_again_and_then_all_three() {
    let mut nemesis = Nemesis::new(Rig::start(), 1);
    while nemesis.counts.leader_faults < 5 {
        nemesis.strike(Fault::Kill, Target::Leader);
    }
    nemesis.strike(Fault::KillAll, Target::Leader);
    nemesis.finish();
}

#[test]
fn every_kind_of_fault_leaves_both_judges_silent() {
    let mut nemesis = Nemesis::new(Rig::start(), 2);
    strike_one_of_each(&mut nemesis);
    assert_thorough(nemesis.finish());
}

#[test]
#[ignore = "needs root, iproute2 and nftables, and takes a quarter of an hour"]
fn chaos() {
    use Fault::{CannotHear, CannotSend, Freeze, Kill, TwoWayPartition};
    let leader_faults = super::number_from("BERTH_LEADER_FAULTS", 500);
    let mut nemesis = Nemesis::new(Rig::three(Namespaces::new(), ""), fastrand::u64(..));
    strike_one_of_each(&mut nemesis);
    while u64::from(nemesis.counts.leader_faults) < leader_faults {
        let rng = &mut nemesis.rng;
        // Mostly the faults that are quick to strike and heal.
        let (fault, target) = match rng.u8(..20) {
            0 => (rng.choice(Fault::ALL), Target::Follower),
            1..=3 => (rng.choice(Fault::ALL), Target::Leader),
            _ => (
                rng.choice([Kill, Kill, Kill, Freeze, Freeze, Freeze, TwoWayPartition, CannotSend, CannotHear]),
                Target::Leader,
            ),
        };
        nemesis.strike(fault.unwrap(), target);
    }
    assert_thorough(nemesis.finish());
}
