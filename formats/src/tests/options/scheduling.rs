//! The flags for arrays, dependencies, signals and requeues.

use berth_ledger::{AllocationId, Dependency, DependencyTarget, JobOptions, Span, WarningSignal};

use super::flags::resolve;
use crate::tests::refused;

fn options(line: &str) -> JobOptions {
    resolve(line).unwrap().spec.options
}

#[test]
fn an_array_is_a_list_of_ranges_with_steps_and_a_throttle() {
    for (text, runs, throttle) in [
        ("0-99", &[(0, 99)][..], None),
        ("7,1,2-3%2", &[(1, 3), (7, 7)], Some(2)),
        ("0-9:4", &[(0, 0), (4, 4), (8, 8)], None),
        ("[1-2]%0", &[(1, 2)], None),
    ] {
        let array = options(&format!("--array={text}")).array.unwrap();
        assert_eq!((&Vec::from_iter(array.indices.runs())[..], array.throttle), (runs, throttle), "{text}");
    }
}

#[test]
fn dependencies_are_joined_by_all_or_by_any() {
    let target = |id, index| DependencyTarget { id: AllocationId(id), index };
    let all = options("-d AfterOK:7:8_2,after:9+5,singleton,10").dependencies;
    let expected = [
        Dependency::AfterOk(target(7, None)),
        Dependency::AfterOk(target(8, Some(2))),
        Dependency::After(target(9, None), Span::from_secs(300)),
        Dependency::Singleton,
        Dependency::AfterAny(target(10, None)),
    ];
    assert_eq!((&all.items[..], all.any), (&expected[..], false));
    assert!(options("-d afternotok:1?aftercorr:2").dependencies.any);
}

#[test]
fn a_warning_comes_a_minute_ahead_unless_it_says_otherwise() {
    let warning = |signal, lead, script_only| Some(WarningSignal { signal, lead: Span::from_secs(lead), script_only });
    assert_eq!(options("--signal=sigusr1").warning, warning(10, 60, false));
    assert_eq!(options("--signal=B:15@5").warning, warning(15, 5, true));
}

#[test]
fn the_later_of_requeue_and_its_opposite_counts() {
    assert!(options("--no-requeue --requeue").requeue);
    assert!(!options("--requeue --no-requeue").requeue);
}

#[test]
fn bad_options_are_refused_with_their_flag() {
    for (line, expected) in [
        ("-a 5-1", "\"5-1\" runs backwards"),
        ("-a 0-9:0", "a step must be at least 1"),
        ("-a 0-4000000000", "the number of tasks in an array must be between 1 and 1000000"),
        ("-a 0-4000000000:2", "up to 10000 separate runs"),
        ("-a x", "--array: \"x\" is not a number"),
        ("-d afterok:1,afterok:2?afterok:3", "not both"),
        ("-d before:1", "\"before\" is not a type of dependency"),
        ("-d afterok", "is not an id"),
        ("--signal=NOPE", "--signal: \"NOPE\" is not a signal"),
        ("--in mine", "--in: \"mine\" is not a reservation's id"),
        ("--in 1 --preemptible", "cannot be preemptible"),
        ("--at 23:00 -a 1-2", "a job with an exact start cannot be an array"),
    ] {
        assert!(refused(resolve(line), expected).is_malformed(), "{line}");
    }
}
