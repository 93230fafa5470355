//! Hostlists and idsets.

use proptest::prelude::*;

use super::{refused, seeded};
use crate::{hostlist, idset};

fn expand(text: &str) -> Vec<String> {
    hostlist::expand(text).unwrap().iter().map(ToString::to_string).collect()
}

#[test]
fn a_hostlist_expands_in_the_order_written() {
    assert_eq!(expand("gpu[08-10,3],login"), ["gpu08", "gpu09", "gpu10", "gpu3", "login"]);
    assert_eq!(expand("r[1-2]n[9-10]-ib"), ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]);
    assert_eq!(expand("a, b[1, 2]\r\nc"), ["a", "b1", "b2", "c"]);
}

#[test]
fn a_bad_hostlist_is_refused() {
    for text in ["n[1-2", "n1]", "n[[1]]", "n[1]]"] {
        refused(hostlist::expand(text), "do not pair up");
    }
    for text in ["n[]", "n[1-]", "n[a-c]", "n[1,,2]", "n[1-2-3]", "n[0-99999999999999999999]"] {
        refused(hostlist::expand(text), "is not a number or a range");
    }
    refused(hostlist::expand("n[4-1]"), "\"4-1\" runs backwards");
    refused(hostlist::expand("../n[1-2]"), "not a valid node name");
    refused(hostlist::expand(&format!("{}[9-10]", "n".repeat(252))), "not a valid node name");
    refused(hostlist::expand(&format!("n[{}]", "0".repeat(70_000))), "not a valid node name");
}

#[test]
fn a_hostlist_is_counted_before_it_is_expanded() {
    for text in ["n[0-99999999999]", "n[0-18446744073709551615]", "n[1-1000000],m", "a[0-999]b[0-999]c[0-999]"] {
        refused(hostlist::expand(text), "more than 1000000 names");
    }
    assert_eq!("n[1-1000000]".parse::<hostlist::Hostlist>().unwrap().len(), hostlist::MAX_NAMES);
}

#[test]
fn compressing_keeps_order_and_padding() {
    for list in ["", "n1", "gpu[01-03,07],login,cpu[9-11]", "n[2,1]", "n[09-10,011]", "r1n[1-2]-ib,r2n1-ib", "a,a"] {
        assert_eq!(hostlist::compress(expand(list).iter().map(String::as_str)), list);
    }
}

#[test]
fn an_idset_lists_rising_indices() {
    assert_eq!(idset::parse("0-2, 8").unwrap(), [0, 1, 2, 8].into_iter().collect());
    assert_eq!(idset::format([8, 2, 0, 1, 2, u32::MAX]), "0-2,8,4294967295");
    refused(idset::parse("0-4,4"), "\"4\" is out of order");
    refused(idset::parse("0-4294967295"), "is not an index");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn compressed_names_expand_to_themselves(names in prop::collection::vec("n[0189]{0,3}(-ib)?", 0..40), sort: bool) {
        let mut names = names;
        if sort {
            names.sort_by_key(|name| (name.len(), name.clone()));
        }
        prop_assert_eq!(expand(&hostlist::compress(names.iter().map(String::as_str))), names);
    }

    #[test]
    fn formatted_ids_parse_to_themselves(ids in prop::collection::vec(0..200u32, 0..100)) {
        prop_assert_eq!(idset::parse(&idset::format(ids.clone())), Ok(ids.into_iter().collect()));
    }
}
