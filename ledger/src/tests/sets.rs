//! The compact sets of indices, ids and names, against plain ones.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;

use crate::*;

fn names(texts: &[String]) -> Vec<NodeName> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

proptest! {
    #[test]
    fn a_map_of_ids_follows_its_edits(edits in vec((any::<bool>(), 0..100_u64), 0..200)) {
        let (mut map, mut plain) = (IdMap::default(), BTreeMap::new());
        for (value, (adds, number)) in edits.into_iter().enumerate() {
            let (id, before, plain_before) = (AllocationId(number), map.clone(), plain.clone());
            let old = if adds { (map.insert(id, value), plain.insert(id, value)) } else { (map.remove(id), plain.remove(&id)) };
            prop_assert_eq!(old.0, old.1);
            prop_assert_eq!((map.get(id), map.is_empty()), (plain.get(&id), plain.is_empty()));
            prop_assert!(before.values_from(id).eq(plain_before.range(id..).map(|(_, value)| value)));
        }
    }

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

#[test]
fn a_key_keeps_its_spelling() {
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    for text in [uuid, &uuid.to_uppercase(), &uuid.replace('-', ""), &uuid.replace('-', "0"), "k"] {
        assert_eq!(text.parse::<RequestKey>().unwrap().to_string(), text);
    }
}

/// With its counts of references, each fills one of the allocator's sizes. A million may be in memory.
#[test]
fn a_waiting_job_is_two_small_blocks() {
    assert!(size_of::<Allocation>() <= 144 && size_of::<Submission>() <= 96);
}
