//! Two stages against a real Slurm's recorded answers. `tests/cluster/oracle.rs` has the rest, through the binary.

use std::collections::BTreeSet;

use berth_ledger::{AllocationUnit, NodeName, Policy, Resources};
use serde_json::Value;

use crate::placement::flat::demand::Demand;
use crate::placement::flat::distribute::{NodeQuota, round_robin, tasks_per_round};
use crate::tests::corpus;
use crate::tests::scenario::try_spec;

const OVERFULL: &str = "Slurm deals a node more tasks than the CPUs that it offered can hold";
const DEALT_DIFFERENTLY: [(&str, &str); 3] = [
    ("gpu4-socket-0-01", OVERFULL),
    ("gpu4-socket-1-00", OVERFULL),
    ("hetero-cpu-1-01", "overcommitted tasks need no cores of their own, so Berth deals them one at a time"),
];

/// Each case that Slurm placed and that is marked neither as a quirk nor as sensitive to its version.
fn placed_cases() -> (Value, Vec<(Value, Resources)>) {
    let read = |file: &str| std::fs::read_to_string(corpus("slurm-oracle").join(file)).unwrap();
    let clusters = serde_json::from_str(&read("clusters.json")).unwrap();
    let cases = read("cases.jsonl");
    let cases = cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let plain = |case: &Value| case["quirk"].is_null() && case["version_sensitive"].is_null();
    let with_request = |case: Value| {
        let words = Vec::from_iter(rows(&case["args"]).iter().map(|word| word.as_str().unwrap()));
        let resources = try_spec(&words.join(" ")).unwrap().resources;
        (case, resources)
    };
    (clusters, cases.filter(|case| plain(case) && case["result"]["nodes"].is_array()).map(with_request).collect())
}

fn rows(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |rows| rows)
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

/// The stage is given the offers and the number of tasks that Slurm's was given. That number is not always the
/// request's: Slurm counts a task for each CPU where the request names none.
#[test]
#[ignore = "needs the corpus"]
fn needs_corpus_given_slurms_offers_tasks_are_dealt_as_it_deals_them() {
    let (clusters, cases) = placed_cases();
    let (mut compared, mut differing) = (0, BTreeSet::new());
    for (case, asked) in cases.iter().filter(|(case, _)| case["result"]["dist"].is_array()) {
        let cluster = &clusters[case["cluster"].as_str().unwrap()];
        let unit = if cluster["select_type_parameters"][0] == "CR_Socket" {
            AllocationUnit::Socket
        } else {
            AllocationUnit::Core
        };
        let policy = Policy { unit, gpu_share: false, ..Policy::default() };
        let quota = |(offer, share): (&Value, &Value)| {
            let node = rows(&cluster["nodes"]).iter().find(|node| node["name"] == offer["name"]).unwrap();
            let threads = &node["threads_per_core"];
            let table =
                format!("[[nodes]]\nnames = 'n'\ncores_per_socket = 1\nthreads_per_core = {threads}\nmemory_mib = 1");
            let node = berth_formats::fleet::parse(&table).unwrap().nodes().next().unwrap();
            let gpus = rows(&share["gpus"]).len() as u32;
            let by_cpus = number(&offer["offered_cpus"]) / asked.cpus_per_task.unwrap_or(1);
            let by_gpus = asked.gpus.as_ref().and_then(|asked| asked.per_task).map(|each| gpus / each);
            let ceilings = [by_gpus, asked.layout.tasks_per_gpu.map(|each| gpus * each), asked.tasks_per_node];
            NodeQuota {
                most: ceilings.into_iter().flatten().fold(by_cpus, u32::min),
                per_round: tasks_per_round(&Demand::new(asked, &policy), &node),
            }
        };
        let offers = rows(&case["result"]["dist"]);
        let quotas = Vec::from_iter(offers.iter().zip(rows(&case["result"]["nodes"])).map(quota));
        let recorded = Vec::from_iter(offers.iter().map(|offer| number(&offer["tasks"])));
        compared += 1;
        if round_robin(recorded.iter().sum(), &quotas) != recorded {
            differing.insert(case["id"].as_str().unwrap());
        }
    }
    eprintln!("distribution: {} of {compared} agree", compared - differing.len());
    assert_eq!(differing, DEALT_DIFFERENTLY.iter().map(|(id, _reason)| *id).collect());
    assert!(differing.len() * 100 <= compared);
}

#[test]
#[ignore = "needs the corpus"]
fn needs_corpus_given_the_tasks_on_each_node_ranks_are_numbered_as_slurm_numbers_them() {
    let (_, cases) = placed_cases();
    let mut compared = 0;
    for (case, asked) in cases.iter().filter(|(case, _)| case["result"]["ranks"].is_array()) {
        let on = |name: &Value| {
            Vec::from_iter(
                (0..).zip(rows(&case["result"]["ranks"])).filter(|(_, node)| *node == name).map(|(rank, _)| rank),
            )
        };
        let names = Vec::from_iter(rows(&case["result"]["nodes"]).iter().map(|node| &node["name"]));
        let recorded: Vec<Vec<u32>> = names.iter().map(|name| on(name)).collect();
        let names: Vec<NodeName> = names.iter().map(|name| name.as_str().unwrap().parse().unwrap()).collect();
        let counts = Vec::from_iter(names.iter().zip(recorded.iter().map(|ranks| ranks.len() as u32)));
        assert_eq!(asked.layout.distribution.ranks(&counts, 0..counts.len()), recorded, "{}", case["id"]);
        compared += 1;
    }
    eprintln!("ranks: all {compared} agree");
    assert!(compared > 300);
}
