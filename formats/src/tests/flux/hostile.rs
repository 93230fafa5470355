//! Whatever the input, a parser gives a valid result or one plain line, and never panics.

use proptest::prelude::*;

use super::super::hostile::accepted;
use super::super::{refused, seeded};
use super::fleets::{find, ledger};
use super::{JGF, JOBSPEC, R};
use crate::fleet;
use crate::flux::{FindCriteria, ResourceList, jobspec, query};

const PIECES: &str = "([0-9]{1,2}|[0-9]{18,21}|[-+*^&!|:.,/'\"#{}\\[\\] \n\u{1b}é]|slot|node|core|null|true){0,3}";
const WORDS: &str =
    "([-()&|:=,'\" ^\\[\\]\u{1b}é0-9]|not | or | and |host:|rank:|ib|names=|status=up|jobid-tag=){0,12}";

/// Texts with a few bytes replaced.
fn edits_of(text: &'static str) -> impl Strategy<Value = String> {
    (0..text.len() - 4, 0..4usize, PIECES)
        .prop_map(move |(at, cut, new)| [&text[..at], &new, &text[at + cut..]].concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_edit_to_a_jobspec(text in edits_of(JOBSPEC)) {
        if let Some(spec) = accepted(jobspec::parse(text.as_bytes())) {
            prop_assert_eq!((spec.nested.validate(), spec.commands.len()), (Ok(()), spec.nested.tasks.len()));
        }
    }

    #[test]
    fn any_edit_to_r_or_jgf_that_loads_also_prints_and_loads_again(text in edits_of(R).boxed().prop_union(edits_of(JGF).boxed())) {
        accepted(ResourceList::parse(&format!("{{\"all\": {text}}}"), &mut Vec::new()));
        if let Some(file) = accepted(fleet::parse(&text)) {
            let ledger = ledger(&text);
            for printed in [find(&ledger, "").to_jgf(), find(&ledger, "").to_r(None)] {
                prop_assert_eq!(fleet::parse(&printed.to_string()).map(|again| again.len()), Ok(file.len()));
            }
        }
    }

    #[test]
    fn any_query(text in WORDS) {
        accepted(text.parse::<FindCriteria>());
        if let Some(constraint) = accepted(query::parse_requires(&text)) {
            prop_assert_eq!(constraint.validate(), Ok(()));
        }
    }
}

#[test]
fn what_would_blow_up_is_refused() {
    let level = |level: usize| format!("    a{}: &a{} [{}]\n", level + 1, level + 1, format!("*a{level}, ").repeat(9));
    let laughs = format!("  user:\n    a0: &a0 ha\n{}", String::from_iter((0..12).map(level)));
    let echoes = format!("  user:\n    a: &a {}\n    b: [{}]\n", "x".repeat(500_000), "*a, ".repeat(90));
    let deep = |open: &str| format!("  user:\n    a:\n      {}", open.repeat(200_000));
    for tail in [laughs, echoes, deep("- ")] {
        refused(jobspec::parse(format!("{JOBSPEC}{tail}").as_bytes()), "it may have 20000 values, nested 64 deep");
    }
    for tail in [deep("["), deep("{a: ")] {
        refused(jobspec::parse(format!("{JOBSPEC}{tail}").as_bytes()), "recursion limit exceeded at line");
    }
    refused(fleet::parse(&format!("{{\"graph\": {}", "[".repeat(200_000))), "line 1, column");
    for text in ["(".repeat(60_000), "not ".repeat(10_000)] {
        refused(query::parse_requires(&text), "nested up to 24 deep");
    }
    refused("(".repeat(200).parse::<FindCriteria>(), "nested 24 deep");
}
