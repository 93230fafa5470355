//! Jobspecs, and the queries of `--requires`.

use berth_ledger::{Constraint, Count, CountStep, Span, TimeLimit};

use super::super::refused;
use super::{JOBSPEC, edited};
use crate::flux::jobspec::{self, Jobspec};
use crate::flux::{FluxError, query};

fn parse(old: &str, new: &str) -> Result<Jobspec, FluxError> {
    jobspec::parse(edited(JOBSPEC, old, new).as_bytes())
}

#[test]
fn a_jobspec_reads_alike_as_yaml_as_json_and_as_windows_saves_it() {
    let plain = parse("", "").unwrap();
    assert_eq!((plain.limit, &plain.warnings[..]), (TimeLimit::Exactly(Span::from_secs(60)), &[][..]));
    assert_eq!((plain.commands[0].join(" "), plain.nested.min_held("core")), ("train --fast".into(), 8));
    let json = format!("{:#}", serde_saphyr::from_str::<serde_json::Value>(JOBSPEC).unwrap()).replace("  ", "\t");
    for text in [json, format!("\u{feff}{}\r\n", JOBSPEC.replace('\n', "\r\n"))] {
        assert!(jobspec::looks_like_jobspec("stdin", text.as_bytes()));
        assert_eq!(jobspec::parse(text.as_bytes()).as_ref(), Ok(&plain));
    }
    assert!(
        !jobspec::looks_like_jobspec("job.yaml", b"#!/bin/sh\nversion: 1")
            && !jobspec::looks_like_jobspec("job", b"echo hello")
    );
    assert_eq!(parse("--fast", r#""\ud83d\ude00", n"#).unwrap().commands[0][1..], ["\u{1f600}", "n"]);
}

#[test]
fn a_count_may_be_a_string() {
    let count =
        |text: &str| parse("count: 2", &format!("count: '{text}'")).map(|it| it.nested.branches[0].count.clone());
    assert_eq!(count("[2-32:2:*]"), Ok(Count::Series { min: 2, max: Some(32), step: CountStep::Times(2) }));
    assert_eq!(count("3+:4"), Ok(Count::Series { min: 3, max: None, step: CountStep::Plus(4) }));
    assert_eq!(count("4,9-11"), Ok(Count::OneOf(vec![(4, 4), (9, 11)])));
    assert_eq!(count("7"), Ok(Count::exactly(7)));
    for text in ["", "0", "4-2", "02", "2:2", "1+:2:^", "2-4:0", "2-4:2:/", "9,4", "0,1", "[2+"] {
        refused(count(text), "resources[0].count: ");
    }
}

#[test]
fn a_fault_is_named_with_its_place() {
    for (old, new, expected) in [
        ("count: 4", "count: -4", "resources[0].with[0].with[0].count: must be a whole number from 1 up, not -4"),
        ("label: task", "lable: task", "resources[0].with[0]: unknown key \"lable\""),
        ("count: 2", "count: 2\n    label: task", "resources[0].with[0].label: the label \"task\" is used twice"),
        ("per_slot: 1", "per_slot: 1, total: 2", "tasks[0].count: give exactly one of"),
        ("--fast", "3", "tasks[0].command[1]: must be a string, not 3"),
        ("59.5", "1h", "attributes.system.duration: must be a number of seconds"),
        ("n[1-2]", "n[0-99999999999]", "constraints.or[1].hostlist[0]: the list has more than"),
        ("4-6", "6-4", "constraints.or[2].ranks[0]: \"6-4\" is out of order"),
        ("version: 999", "version: 1", "resources[0].with[0].count: in version 1 a count is a whole number"),
        ("version: 999", "version: 2", "version: must be 1, or 999"),
        ("count: 2", "count: 2: 3", "line 4"),
        ("count: 2", "count: 2\n    count: 3", "line 5"),
    ] {
        refused(parse(old, new), expected);
    }
}

#[test]
fn no_attribute_is_dropped_silently() {
    let attributes = "queue: gpu\n    cwd: /data\n    job: {name: fit}\n    environment: {A: b, C: null}\n    \
        shell: {options: {mpibind: 'on', output: {stdout: {type: file, path: '5%-{{id}}.out'}}}}\n    colour: red\n    \
        files: {a: {}}\n    duration: 0";
    let spec = parse("duration: 59.5", attributes).unwrap();
    let texts = [spec.queue.map(|it| it.to_string()), spec.name.map(|it| it.to_string()), spec.directory, spec.stdout];
    assert_eq!(texts.map(Option::unwrap), ["gpu", "fit", "/data", "5%%-%j.out"]);
    assert_eq!(spec.environment, [("A".into(), Some("b".into())), ("C".into(), None)].into());
    let places = |list: &[String]| Vec::from_iter(list.iter().map(|it| it.split(':').next().unwrap().to_owned()));
    assert_eq!(places(&spec.warnings), ["attributes.system.shell.options.mpibind", "attributes.system.colour"]);
    assert_eq!(
        (places(&spec.cannot_run_because), spec.limit),
        (vec!["attributes.system.files".into()], TimeLimit::Longest)
    );
}

#[test]
fn a_query_means_what_its_json_does() {
    let in_json = parse("", "").unwrap().nested.constraint.unwrap();
    for text in [
        "ib,^old or host:n[1-2] || rank:4-6",
        "(ib && -old)|hosts:'n[1-2]'|ranks:4-6",
        "ib not old | host:n1,n2 | rank:4-6",
    ] {
        assert_eq!(query::parse_requires(text).as_ref(), Ok(&in_json), "{text}");
    }
    let empty =
        |json: &str| parse("constraints: {or", &format!("constraints: {json}\n    x: {{or")).unwrap().nested.constraint;
    let (all, none) = (Constraint::All(vec![]), Constraint::Not(Box::new(Constraint::All(vec![]))));
    assert_eq!(
        ["{}", "{and: []}", "{or: []}", "{not: []}"].map(empty),
        [&all, &all, &all, &none].map(|it| Some(it.clone()))
    );
    for (text, expected) in [
        ("a and", "column 6: a term is missing"),
        ("a (b", "column 3: this '(' is not closed"),
        ("a)", "column 2: this ')' closes nothing"),
        ("a 'b", "column 3: a quote is not closed"),
        ("-(a)", "column 1: a term needs a value"),
        ("colour:red", "colour: unknown operator"),
    ] {
        refused(query::parse_requires(text), expected);
    }
}
