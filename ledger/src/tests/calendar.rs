//! The index of openings, against a plain look at every node.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NEEDS: [Need; 5] = [Need::Cores(1), Need::Cores(7), Need::Gpus(1), Need::Gpus(2), Need::WholeNode];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_free_window_lies_in_an_opening(
        bookings in prop::collection::vec((0..2usize, 0..300i64, 0..8u32, 0..4usize, any::<bool>()), 0..30),
        length in 1..120i64,
        step in prop::sample::select(&[1, 30][..]),
    ) {
        let mut test = TestLedger::new();
        // A copy that is never searched builds its index afresh at the end, while this one keeps its own up to date.
        let mut never_searched = TestLedger::new();
        let class = test.ledger.fleet().classes().next().unwrap().id;
        let listed = |test: &TestLedger| {
            NEEDS.map(|need| Vec::from_iter(test.ledger.calendar().openings(&[(class, need)], Time::MIN, Span::ZERO).cloned()))
        };
        let (listed_before, before) = (listed(&test), test.ledger.clone());
        for (node, start, core, gpus, cancelled) in bookings {
            for test in [&mut test, &mut never_searched] {
                let share = share(["a", "b"][node], core, [&[][..], &[0], &[1], &[0, 1]][gpus]);
                let Ok(id) = test.book(start - start % step, share) else { continue };
                if cancelled {
                    test.update(id, [done()]).unwrap();
                } else if start < step {
                    test.update(id, [Action::Start]).unwrap();
                }
            }
        }
        prop_assert_eq!(listed(&test), listed(&never_searched));
        prop_assert_eq!(listed(&TestLedger { ledger: before, now: at(0) }), listed_before);
        let (fleet, calendar) = (test.ledger.fleet(), test.ledger.calendar());
        for need in NEEDS {
            let openings: Vec<_> = calendar.openings(&[(class, need)], at(0), minutes(length)).collect();
            prop_assert!(openings.is_sorted_by_key(|opening| opening.from));
            for (node, start) in fleet.nodes().flat_map(|node| (0..370).map(move |start| (&node.spec.name, start))) {
                let window = Window::starting(at(start), minutes(length));
                let free = calendar.timeline(node).unwrap().free_during(window, at(0));
                let listed = openings.iter().any(|it| it.node == *node && it.from <= window.start && window.end <= it.until);
                match need {
                    Need::Cores(count) => prop_assert!(listed || free.cores.len() < count),
                    Need::Gpus(count) => prop_assert!(listed || free.gpus.len() < count || free.cores.is_empty()),
                    // For these needs the counts decide whether a window fits, so the index must also list no other
                    // node.
                    Need::WholeNode => prop_assert_eq!(listed, free.cores.len() == 8),
                }
            }
        }
    }

    #[test]
    fn a_bit_set_behaves_as_a_set(
        ours in prop::collection::btree_set(0..200u32, 0..40),
        theirs in prop::collection::btree_set(0..200u32, 0..120),
    ) {
        let (mut bits, other): (BitSet, BitSet) = (ours.iter().copied().collect(), theirs.iter().copied().collect());
        prop_assert!(bits.iter().eq(ours.iter().copied()));
        prop_assert_eq!(bits.first_common(&other), ours.intersection(&theirs).next().copied());
        prop_assert_eq!(bits.is_subset(&other), ours.is_subset(&theirs));
        bits.subtract(&other);
        prop_assert_eq!(bits, ours.difference(&theirs).copied().collect());
        prop_assert_eq!(BitSet::first_n(theirs.len() as u32), (0..theirs.len() as u32).collect());
    }
}
