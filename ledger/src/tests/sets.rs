//! The compact sets of indices and of names, against plain ones.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::*;

fn names(texts: &[String]) -> Vec<NodeName> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

proptest! {
    #[test]
    fn a_set_of_indices_follows_its_edits(edits in vec((any::<bool>(), 0..300_u32, 0..4_u32), 0..150)) {
        let (mut set, mut plain) = (IndexSet::default(), BTreeSet::new());
        for (adds, first, more) in edits {
            let (before, plain_before) = (set.clone(), plain.clone());
            if adds {
                set.insert_run(first, first + more);
                plain.extend(first..=first + more);
            } else {
                set.remove_run(first, first + more);
                plain.retain(|index| !(first..=first + more).contains(index));
            }
            prop_assert!(set.symmetric_difference(&before).iter().eq(&plain ^ &plain_before));
            prop_assert_eq!(set.first_from(first), plain.range(first..).next().copied());
        }
        prop_assert_eq!(set.len(), plain.len() as u64);
        prop_assert_eq!(set, IndexSet::from_runs(plain.iter().map(|&index| (index, index))));
    }

    #[test]
    fn lists_and_sets_of_names_keep_every_name(
        ours in vec("[ab][0-3]{0,2}(x[01])?|n1{19}[0-3]", 0..40),
        theirs in vec("[ab][0-3]{0,2}(x[01])?|n1{19}[0-3]", 0..10),
    ) {
        let (ours, theirs) = (names(&ours), names(&theirs));
        let (list, set) = (NodeList::from_iter(ours.clone()), NodeSet::from_iter(ours.clone()));
        prop_assert_eq!(&Vec::from_iter(list.iter()), &ours);
        prop_assert_eq!(BTreeSet::from_iter(set.iter()), BTreeSet::from_iter(ours.clone()));
        prop_assert!(list.has_just(&set) && list.counts().len() == set.len());
        prop_assert!(ours.iter().chain(&theirs).all(|name| set.contains(name) == ours.contains(name)));
        let common = set.first_common(&NodeSet::from_iter(theirs.clone()));
        prop_assert_eq!(common, set.iter().find(|name| theirs.contains(name)));

        let again = |list: &NodeList| {
            let parts = list.ranges().iter().map(NameRange::parts);
            let ranges = parts.map(|(pattern, first, step, count)| NameRange::new(&pattern, first, step, count));
            NodeList::from_ranges(ranges.map(Result::unwrap).collect())
        };
        prop_assert_eq!(again(&list), list);
        prop_assert_eq!(NodeSet::try_from(again(&set)), Ok(set));
    }
}

#[test]
fn ranges_that_name_no_nodes_or_overlap_are_refused() {
    for (pattern, first, step, count) in [("n#", 0, 1, 0), ("n#", 9, 1, 2), ("n", 1, 0, 1), ("n#", 0, u64::MAX, 3)] {
        assert_eq!(NameRange::new(pattern, first, step, count), Err(InvalidNameRange::Numbers));
    }
    assert_eq!(NameRange::new("n1#", 0, 1, 2), Err(InvalidNameRange::Pattern));
    assert_eq!(NameRange::new(&"#".repeat(30), 0, 1, 2), Err(InvalidNameRange::Pattern));
    assert!(matches!(NameRange::new("é/#", 0, 1, 2), Err(InvalidNameRange::Name(_))));
    for ranges in [&[(1, 0, 2)][..], &[(1, 1, 3), (3, 1, 2)]] {
        let ranges = ranges.iter().map(|&(first, step, count)| NameRange::new("n#", first, step, count).unwrap());
        assert_eq!(NodeSet::try_from(NodeList::from_ranges(ranges.collect())), Err(InvalidNameRange::Order));
    }
}
