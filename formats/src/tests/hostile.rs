//! Whatever the input, a parser gives a valid result or one plain line, and never panics.

use std::fmt::Display;

use proptest::prelude::*;

use super::{now, seeded};
use crate::{fleet, hostlist, idset, script, time};

const VALUE: &str = "([0-9]{1,3}|[0-9]{18,21}|[-+:.,=&'\"#\\\\\\[\\] \t\u{1b}éhmsGT]|now|today|gpu|2027-03-14|am){0,6}";
const FLAG: &str = "-[NncGgtpwxCbJoD]|--(gres|mem|mem-per-gpu|cpus-per-gpu|at|until|export|exclusive|open-mode|nice|)=";

#[track_caller]
pub(super) fn accepted<T, E: Display>(result: Result<T, E>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().contains(char::is_control), "{error}")).ok()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value(text in VALUE) {
        accepted(time::parse_time(&text, &now()));
        accepted(time::parse_limit(&text));
        accepted(hostlist::expand(&text));
        accepted(idset::parse(&text));
    }

    #[test]
    fn any_directive(directives in prop::collection::vec((FLAG, VALUE), 1..3)) {
        let header: String = directives.iter().flat_map(|(flag, value)| ["#SBATCH ", flag, value, "\n"]).collect();
        let script = accepted(script::parse(format!("#!/bin/sh\n{header}").as_bytes()));
        if let Some(job) = script.and_then(|script| accepted(script.flags.resolve(&now()))) {
            prop_assert_eq!(job.spec.resources.validate(), Ok(()));
        }
    }

    #[test]
    fn any_edit_to_a_fleet_file(at in 0..fleet::DEMO.len() - 4, cut in 0..4usize, text in VALUE) {
        let edited = [&fleet::DEMO[..at], &text, &fleet::DEMO[at + cut..]].concat();
        for node in accepted(fleet::parse(&edited)).iter().flat_map(|fleet| fleet.nodes().take(3)) {
            prop_assert_eq!(node.validate(), Ok(()));
        }
    }
}
