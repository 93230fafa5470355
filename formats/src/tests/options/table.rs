//! Rules that hold for every row of the options table, so that a new row or field needs no edit here.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{AllocationId, ArrayTask, RequestSpec};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::flags::{flags, resolve, resources};
use crate::options::{job_variables, request_facts, request_json, table};
use crate::tests::now;

/// The fields of a request that no row shows or that no flag sets, each with its reason.
const NOT_FROM_A_FLAG_TO_THE_JSON: [(&str, &str); 5] = [
    ("RequestSpec.limit", "the allocation's `time_limit_s` is the limit that was granted"),
    ("JobOptions.hold", "the allocation's `held` says whether it is held now"),
    ("JobOptions.task", "the ledger sets it; it is shown as `array_id` and `array_index`"),
    ("Resources.nested", "it comes from a jobspec; the allocation shows what it matched"),
    ("Gpus.bare", "Slurm's commands set it for every job"),
];

/// Each flag is tried with all of these. Add one if a new flag takes none of them.
const SAMPLE_VALUES: &str = "1 2 a b a|b 23:00 22:00 a:2 gpu:a:1,gpu:b:1 gpu:a:2 cyclic cyclic:cyclic plane=2 plane=3 \
    arbitrary enforce-binding after:1 after:1+5 afterok:1?afterok:2 afterok:1,afterok:2 B:1 1@5 1%1";
/// Some flags count only beside others.
const SAMPLE_COMPANIONS: [&str; 2] = ["", "--preemptible -G1 -w a"];

fn sample_requests() -> Vec<RequestSpec> {
    let mut requests = Vec::new();
    for companions in SAMPLE_COMPANIONS.map(flags) {
        for row in table::rows() {
            for value in SAMPLE_VALUES.split_whitespace() {
                let mut flags = companions.clone();
                flags.set(row, Some(value.to_owned()));
                requests.extend(flags.resolve_changes(&now()).map(|job| job.spec));
            }
        }
    }
    requests
}

/// Each field of a request and of its parts, as `Struct.field`, with its value. `Debug` lists the fields, so that a new
/// one is found without being named here.
fn fields(spec: &RequestSpec) -> BTreeMap<String, String> {
    let (resources, gpus) = (&spec.resources, spec.resources.gpus.clone().unwrap_or_default());
    let dump = format!("{spec:#?}\n{resources:#?}\n{:#?}\n{gpus:#?}\n{:#?}", resources.layout, spec.options);
    let (mut fields, mut owner, mut field) = (BTreeMap::<_, String>::new(), "", String::new());
    for line in dump.lines() {
        let Some(inside) = line.strip_prefix("    ") else {
            owner = line.trim_end_matches(" {");
            continue;
        };
        if let Some((name, _)) = inside.split_once(": ").filter(|_| !inside.starts_with(' ')) {
            field = format!("{owner}.{name}");
        }
        fields.entry(field.clone()).or_default().push_str(inside);
    }
    fields
}

fn is_exempt(field: &str) -> bool {
    NOT_FROM_A_FLAG_TO_THE_JSON.iter().any(|(exempt, _)| *exempt == field)
}

#[test]
fn every_field_of_a_request_has_a_flag() {
    let defaults = fields(&RequestSpec::default());
    assert!(defaults.contains_key("Resources.tasks") && defaults.contains_key("TaskLayout.overcommit"));
    let samples = Vec::from_iter(sample_requests().iter().map(fields));
    for (field, default) in defaults.iter().filter(|(field, _)| !is_exempt(field)) {
        assert!(samples.iter().any(|sample| sample[field] != *default), "no row of the options table sets {field}");
    }
}

#[test]
fn requests_that_differ_have_different_json() {
    let mut by_json = BTreeMap::new();
    for mut spec in sample_requests() {
        (spec.limit, spec.options.hold) = Default::default();
        let first = by_json.entry(Value::from(request_json(&spec)).to_string()).or_insert_with(|| fields(&spec));
        let lost = Vec::from_iter(fields(&spec).into_iter().filter(|(field, value)| first[field] != *value));
        let lost = Vec::from_iter(lost.into_iter().map(|(field, _)| field));
        assert!(lost.is_empty(), "the JSON does not show {lost:?}; add `.json(...)` to the flag's row");
    }
}

#[test]
fn rows_have_their_own_keys_and_name_only_flags_that_exist() {
    let mut paths = BTreeSet::new();
    for row in table::rows() {
        for &(_, other) in &row.relations {
            assert!(table::rows().iter().any(|row| row.long == other), "--{} names --{other}", row.long);
        }
        for (path, _) in &row.json {
            assert!(paths.insert(path), "two rows have the key {path}");
        }
    }
}

#[test]
fn the_least_time_reaches_the_json() {
    let time_min = |line| request_json(&resolve(line).unwrap().spec)["time_min_s"].clone();
    assert_eq!([time_min("--preemptible --time-min=5"), time_min("")], [json!(300), Value::Null]);
}

#[test]
fn a_request_has_its_documented_json() {
    let line = "-N1-2 -n4 --cpus-per-gpu=3 --gres=gpu:a:1,gpu:b:1 --mem=0 -m plane=2:fcyclic -p p -C a|b -x n[1-2] \
                -b 23:00 -A lab --in 9 -a 0-3,7%2 -d after:1_2+5?singleton --signal=B:USR1@30 --nice --comment=hi";
    let expected = json!({
        "request": {
            "min_nodes": 1, "max_nodes": 2, "tasks": 4, "tasks_per_node": null, "cpus_per_task": null,
            "cpus_per_gpu": 3, "memory": {"per": "node", "mib": null},
            "gpus": {
                "type": null, "total": null, "per_node": 2, "per_task": null, "per_socket": null,
                "mix": [{"type": "a", "count": 1}, {"type": "b", "count": 1}], "bind_cores": false,
            },
            "layout": {
                "distribution": "plane", "plane": 2, "rank_nodes": null, "socket_order": "fcyclic",
                "tasks_per_socket": null, "tasks_per_core": null, "tasks_per_gpu": null, "sockets_per_node": null,
                "cores_per_socket": null, "threads_per_core": null, "overcommit": false, "core_spec": null,
            },
            "exclusive": false, "partitions": ["p"], "features": [], "feature_choices": [["a"], ["b"]],
            "named_nodes": [], "excluded_nodes": ["n1", "n2"], "begin": "2027-01-04T04:00:00Z", "at": null,
        },
        "account": "lab", "comment": "hi", "nice": 100, "parent": 9, "shared_with": [],
        "array": {"indices": "0-3,7", "throttle": 2}, "array_id": null, "array_index": null,
        "dependencies": [
            {"type": "after", "id": 1, "array_index": 2, "delay_s": 300},
            {"type": "singleton", "id": null, "array_index": null, "delay_s": null},
        ],
        "any_dependency": true, "deadline": null, "preemptible": false, "requeue": false,
        "warning": {"signal": 10, "before_s": 30, "script_only": true},
    });
    assert_includes(&request_json(&resolve(line).unwrap().spec).into(), &expected);
}

/// Keys may be added, but none may go or change.
fn assert_includes(found: &Value, expected: &Value) {
    let Some(object) = expected.as_object() else { return assert_eq!(found, expected) };
    for (key, value) in object {
        assert_includes(found.get(key).unwrap_or_else(|| panic!("{found} has no {key}")), value);
    }
}

#[test]
fn show_has_a_line_for_each_option_that_is_set() {
    let line = "-A lab --comment=hi --share-with=bo,ana -a 0-3%2 -d afterok:1,after:2+5 --preemptible --deadline=23:00 \
                --signal=USR1 --nice=5";
    let mut spec = resolve(line).unwrap().spec;
    spec.options.task = Some(ArrayTask { array: AllocationId(7), index: 3, first: 0, last: 3, count: 4 });
    let facts = request_facts(&spec, &TimeZone::UTC).into_iter().filter(|(_, text)| !text.is_empty());
    let expected = [
        "Account: lab",
        "Comment: hi",
        "Task: 7_3",
        "Tasks: 0-3, 2 at a time",
        "Depends on: afterok:1,after:2+5",
        "Shared with: ana, bo",
        "Preemptible: yes",
        "Deadline: 2027-01-04 04:00:00 UTC",
        "Warning: signal 10, 1m before its end",
        "Nice: 5",
    ];
    assert_eq!(Vec::from_iter(facts.map(|(label, text)| format!("{label}: {text}"))), expected);
}

#[test]
fn a_job_is_told_only_the_counts_that_it_asked_for() {
    let told = Vec::from_iter(job_variables(&resources("-G4 --cpus-per-gpu=2 --ntasks-per-core=1")));
    assert_eq!(told, [("SLURM_CPUS_PER_GPU", 2), ("SLURM_GPUS", 4), ("SLURM_NTASKS_PER_CORE", 1)]);
}
