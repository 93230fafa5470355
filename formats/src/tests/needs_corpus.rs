//! Real scripts and Flux's test vectors, from the folder that `BERTH_CORPUS` names.

use std::path::PathBuf;

use berth_ledger::{Dependency, JobOptions, Memory, Span, TimeLimit, WarningSignal};
use serde_json::{Value, json};

use super::{now, refused};
use crate::options::ResolvedJob;
use crate::{hostlist, idset, script, time};

pub(super) fn corpus(folder: &str) -> PathBuf {
    let root = std::env::var_os("BERTH_CORPUS").filter(|root| !root.is_empty());
    PathBuf::from(root.expect("this test needs the corpus: set BERTH_CORPUS to its folder")).join(folder)
}

pub(super) fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A job in the form of `expected.json`.
fn describe(job: &ResolvedJob) -> Value {
    let resources = &job.spec.resources;
    let gpus = resources.gpus.clone().unwrap_or_default();
    let nodes = resources.nodes.filter(|range| range.min == range.max).map(|range| range.min);
    let times = |count: Option<u32>, each: Option<u32>| Some(count? * each?);
    let tasks = resources.tasks.or(times(nodes, resources.tasks_per_node));
    let total = gpus.total.or(times(nodes, gpus.per_node)).or(times(tasks, gpus.per_task));
    let mut description = json!({
        "nodes": nodes, "ntasks": tasks, "ntasks_per_node": resources.tasks_per_node,
        "cpus_per_task": resources.cpus_per_task, "cpus_per_gpu": resources.cpus_per_gpu,
        "gpus_per_node": gpus.per_node, "gpus_per_task": gpus.per_task.unwrap_or(0),
        "gpus_total": if resources.gpus.is_some() { total } else { Some(0) },
        "gpu_type": gpus.kind.map(|kind| kind.to_string()), "exclusive": resources.exclusive,
        "name": job.name.as_ref().map(ToString::to_string), "output": job.stdout, "error": job.stderr,
        "partition": resources.partitions.first().map(ToString::to_string),
        "open_mode": if job.append { "append" } else { "truncate" },
    });
    match resources.memory {
        Some(Memory::PerNode(mib)) => description["mem_per_node_mib"] = mib.into(),
        Some(Memory::PerCpu(mib)) => description["mem_per_cpu_mib"] = mib.into(),
        Some(Memory::PerGpu(mib)) => description["mem_per_gpu_mib"] = mib.into(),
        Some(Memory::WholeNode) => description["mem_all"] = true.into(),
        None => {}
    }
    if let TimeLimit::Exactly(limit) = job.spec.limit {
        description["time_s"] = (limit.millis() / 1000).into();
    }
    describe_options(&job.spec.options, &mut description);
    description
}

fn describe_options(options: &JobOptions, description: &mut Value) {
    let dependency = |dependency: &Dependency| match dependency {
        Dependency::AfterOk(target) => json!({"type": "afterok", "job": target.id.0}),
        Dependency::Singleton => json!({"type": "singleton"}),
        other => panic!("no script has {other:?}"),
    };
    let indices = options.array.iter().flat_map(|array| array.indices.iter());
    description["array"] = Value::from_iter(indices);
    description["array_max_running"] = options.throttle().into();
    description["dependency"] = Value::from_iter(options.dependencies.items.iter().map(dependency));
    description["requeue"] = options.requeue.into();
    if let Some(WarningSignal { signal, lead, script_only }) = options.warning {
        let name = [(10, "USR1"), (12, "USR2")].into_iter().find(|known| known.0 == signal).map(|known| known.1);
        description["signal"] = json!({"name": name, "before_s": lead.millis() / 1000, "batch_only": script_only});
    }
}

#[test]
#[ignore = "needs the corpus"]
fn real_scripts_mean_what_they_mean_to_slurm() {
    let folder = corpus("sbatch");
    let scripts = read_json(folder.join("expected.json"));
    assert!(scripts.as_object().unwrap().len() >= 20);
    for (file, expected) in scripts.as_object().unwrap() {
        let text = std::fs::read_to_string(folder.join(file)).unwrap();
        let mut expected = expected.as_object().unwrap().clone();
        if file == "crlf.sh" {
            // Slurm refuses DOS line ends; Berth reads them.
            expected = json!({"name": "dos", "gpus_total": 1, "time_s": 3600}).as_object().unwrap().clone();
        }
        if expected.contains_key("reject") {
            assert!(refused(script::parse(text.as_bytes()), "exclude each other").is_malformed(), "{file}");
            continue;
        }
        let job = script::parse(text.as_bytes()).unwrap().flags.resolve(&now()).unwrap();
        for (key, value) in &expected {
            assert_eq!(&describe(&job)[key], value, "{file}: {key}");
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn flux_vectors_give_their_recorded_answers() {
    let folder = corpus("flux/vectors");
    let rows = |name: &str| -> Vec<(String, Value)> {
        let rows: Vec<Value> = serde_json::from_value(read_json(folder.join(name))).unwrap();
        assert!(!rows.is_empty());
        rows.into_iter().map(|row| (row["input"].as_str().unwrap().to_owned(), row)).collect()
    };
    for (input, row) in rows("hostlist.json") {
        let names: Vec<_> = hostlist::expand(&input).unwrap().iter().map(ToString::to_string).collect();
        assert_eq!(json!(names), row["hosts"], "{input}");
    }
    for (input, row) in rows("idset.json") {
        let ids = idset::parse(&input).ok().map(|ids| ids.iter().collect::<Vec<_>>());
        assert_eq!(json!(ids), row["ids"], "{input}");
        if let Some(encoded) = row["encoded"].as_str() {
            assert_eq!(idset::format(ids.unwrap()), encoded);
        }
    }
    // A bare number is minutes in a limit, as in Slurm, where Flux reads seconds.
    for (input, row) in rows("duration.json").into_iter().filter(|(input, _)| input.parse::<u32>().is_err()) {
        let expected = row.get("seconds").map(|seconds| match seconds.as_f64().filter(|seconds| *seconds > 0.0) {
            Some(seconds) => TimeLimit::Exactly(Span::from_millis((seconds * 1000.0).round() as u64)),
            None => TimeLimit::Longest,
        });
        assert_eq!(time::parse_limit(&input).ok(), expected, "{input}");
    }
}
