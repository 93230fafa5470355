//! `berth plan` against a real Slurm's recorded answers, from the folder that `BERTH_CORPUS` names.

use std::collections::BTreeSet;

use berth_formats::idset;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::Cli;
use crate::support::prerequisites::require_corpus;

const PLANE_TOO_EARLY: &str = "salloc checks the plane against one task a node, before other flags have implied more";
const OTHER_VERDICT: &[(&str, &str)] =
    &[("gpu4-core-block-1-05", PLANE_TOO_EARLY), ("gpu4-core-memory-1-03", PLANE_TOO_EARLY)];

const OTHER_DEVICES: &[(&str, &str)] = &[
    ("c40-core-1-06", "Berth takes the lone free GPU of one socket, and leaves the other's pair whole"),
    ("c96-core-1-07", "one socket holds the tasks; Slurm uses two, and so takes a second GPU"),
    ("gpu4-core-block-1-01", "a lone core goes to the later GPUs' socket; Slurm agrees, except under --overcommit"),
    ("hetero-core-0-09", "a lone core goes to the later GPUs' socket; Slurm agrees, except with several types"),
];

struct Oracle {
    clusters: Value,
    /// The cases that are marked neither as quirks nor as sensitive to Slurm's version.
    cases: Vec<Value>,
    folder: TempDir,
}

fn rows(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |rows| rows)
}

fn ids(value: &Value) -> String {
    idset::format(rows(value).iter().map(|id| id.as_u64().unwrap() as u32))
}

fn has(cluster: &Value, parameter: &str) -> bool {
    rows(&cluster["select_type_parameters"]).iter().any(|given| given == parameter)
}

fn fleet(cluster: &Value) -> String {
    let choose = |parameter, with, without| if has(cluster, parameter) { with } else { without };
    let unit = choose("CR_CPU", "cpu", choose("CR_Socket", "socket", "core"));
    let (order, memory) =
        (choose("CR_CORE_DEFAULT_DIST_BLOCK", "block", "cyclic"), choose("CR_Core_Memory", "node", "share"));
    let node = |node: &Value| {
        let gpu = |gpu: &Value| format!("{{ type = {}, count = 1, cores = '{}' }}", gpu["type"], ids(&gpu["cores"]));
        let gpus = Vec::from_iter(rows(&node["gpus"]).iter().map(gpu)).join(", ");
        let keys = ["boards", "sockets", "cores_per_socket", "threads_per_core", "memory_mib"];
        let shape = keys.map(|key| format!("{key} = {}\n", node[key])).concat();
        format!(
            "[[nodes]]\nnames = {}\n{shape}reserved_cores = '{}'\ngpus = [{gpus}]\n",
            node["name"],
            ids(&node["reserved_cores"])
        )
    };
    let nodes = String::from_iter(rows(&cluster["nodes"]).iter().map(node));
    format!(
        "[policy]\nunit = '{unit}'\ncore_order = '{order}'\ndefault_memory = '{memory}'\ngpu_share = false\n{nodes}"
    )
}

impl Oracle {
    fn open() -> Self {
        let corpus = require_corpus("slurm-oracle");
        let read = |file: &str| std::fs::read_to_string(corpus.join(file)).unwrap();
        let mut cases: Vec<Value> =
            read("cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        cases.retain(|case| case["quirk"].is_null() && case["version_sensitive"].is_null());
        Self { clusters: serde_json::from_str(&read("clusters.json")).unwrap(), cases, folder: TempDir::new().unwrap() }
    }

    /// Runs `berth plan` on a case. `None` if the request is refused.
    fn plan(&self, case: &Value, more_flags: &str) -> Option<Value> {
        let cluster = &self.clusters[case["cluster"].as_str().unwrap()];
        let held = |(name, held): (&String, &Value)| {
            let gpus = Value::from_iter(rows(&held["gpus"]).iter().map(|index| json!({"index": index})));
            json!({"name": name, "cores": held["cores"], "gpus": gpus, "memory_mib": held["memory_mib"]})
        };
        let held = json!([{"nodes": Value::from_iter(case["occupied"].as_object().unwrap().iter().map(held))}]);
        std::fs::write(self.folder.path().join("held.json"), held.to_string()).unwrap();
        std::fs::write(self.folder.path().join("fleet.toml"), fleet(cluster)).unwrap();

        let mut words = Vec::from_iter(rows(&case["args"]).iter().map(|word| word.as_str().unwrap()));
        // Where Slurm does not track memory, memory per CPU or GPU costs nothing. Berth always tracks it.
        let is_only_memory = words.iter().filter(|word| word.starts_with("--mem")).count() == 1;
        words.retain(|word| has(cluster, "CR_Core_Memory") || !is_only_memory || !word.starts_with("--mem-per-"));
        let line = format!("plan --json --fleet fleet.toml --held held.json {} {more_flags}", words.join(" "));
        let output = Cli::in_folder(self.folder.path()).run(&line);
        assert!(matches!(output.status, Some(0..=2)), "{line}: {output:?}");
        (output.status == Some(0)).then(|| serde_json::from_str(&output.stdout).unwrap())
    }

    /// Asserts that exactly the `known` cases differ. `agrees` returns `None` for a case that it does not cover.
    #[track_caller]
    fn compare(&self, what: &str, percent: usize, known: &[(&str, &str)], agrees: impl Fn(&Value) -> Option<bool>) {
        let results = Vec::from_iter(self.cases.iter().filter_map(|case| Some((case["id"].as_str()?, agrees(case)?))));
        let differing = BTreeSet::from_iter(results.iter().filter(|(_, agrees)| !agrees).map(|(id, _)| *id));
        let agreeing = results.len() - differing.len();
        eprintln!("{what}: {agreeing} of {} agree", results.len());
        assert_eq!(differing, known.iter().map(|(id, _reason)| *id).collect());
        assert!(results.len() > 100 && agreeing * 100 >= results.len() * percent);
    }
}

mod needs_corpus {
    use super::*;

    #[test]
    #[ignore = "needs the corpus"]
    fn a_request_runs_waits_or_is_refused_as_under_slurm() {
        let oracle = Oracle::open();
        oracle.compare("verdicts", 98, OTHER_VERDICT, |case| {
            let verdict = oracle
                .plan(case, "")
                .map_or("error", |plan| if plan["state"] == "running" { "nodes" } else { "pending" });
            Some(!case["result"][verdict].is_null())
        });
    }

    #[test]
    #[ignore = "needs the corpus"]
    fn on_slurms_node_a_job_gets_the_very_same_cores_and_gpus() {
        let oracle = Oracle::open();
        oracle.compare("cores and GPUs", 95, OTHER_DEVICES, |case| {
            let [theirs] = rows(&case["result"]["nodes"]) else { return None };
            let plan = oracle.plan(case, &format!("-w {}", theirs["name"])).unwrap_or_default();
            let [ours] = rows(&plan["nodes"]) else { return Some(false) };
            let gpus = Value::from_iter(rows(&ours["gpus"]).iter().map(|gpu| gpu["index"].clone()));
            Some((&ours["cores"], &gpus) == (&theirs["cores"], &theirs["gpus"]))
        });
    }
}
