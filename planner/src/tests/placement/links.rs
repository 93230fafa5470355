//! Which GPUs of a node a job gets, and which cores with them.

use std::collections::BTreeMap;

use berth_formats::idset;
use berth_ledger::{BitSet, Devices, NodeSpec};
use serde_json::Value;

use crate::placement::topology::best_connected;
use crate::tests::corpus;
use crate::tests::scenario::Scenario;

fn node(gpus: &str, links: &[(&str, &str)]) -> String {
    let links: Vec<_> = links.iter().map(|(gpus, link)| format!("{{ gpus = '{gpus}', link = '{link}' }}")).collect();
    let shape = "names = 'n'\nsockets = 2\ncores_per_socket = 8\nmemory_mib = 8000";
    format!("[[nodes]]\n{shape}\ngpus = [{gpus}]\nlinks = [{}]\n", links.join(", "))
}

/// Where each of these jobs lands, one after another.
fn layouts(fleet: &str, jobs: &[&str]) -> Vec<String> {
    let mut cluster = Scenario::new(fleet);
    let ids: Vec<_> = jobs.iter().map(|flags| cluster.job(flags)).collect();
    ids.into_iter().map(|id| cluster.layout(id)).collect()
}

const TWO_A_SOCKET: &str = "{ type = 'a', count = 2, cores = '0-7' }, { type = 'a', count = 2, cores = '8-15' }";

#[test]
fn nvlink_beats_a_pcie_switch_which_beats_a_numa_node() {
    let pair = |links| layouts(&node(TWO_A_SOCKET, links), &["-G2"]).remove(0);
    assert_eq!(pair(&[]), "n:1t:0-7:g0-1");
    assert_eq!(pair(&[("2,3", "PIX")]), "n:1t:8-15:g2-3");
    assert_eq!(pair(&[("2,3", "PIX"), ("0,2", "NV1")]), "n:1t:0-3,8-11:g0,2");
    assert_eq!(pair(&[("1,3", "NV2"), ("0,2", "NV1")]), "n:1t:0-3,8-11:g1,3");
}

#[test]
fn single_gpus_fill_one_linked_pair_and_leave_the_other_whole() {
    let fleet = node("{ type = 'a', count = 4 }", &[("0,2", "NV4"), ("1,3", "NV4")]);
    assert_eq!(layouts(&fleet, &["-g1 -c1", "-g1 -c1", "-G2 -c1"]), ["n:1t:0:g0", "n:1t:1:g2", "n:1t:2:g1,3"]);
}

#[test]
fn a_gpu_takes_only_its_part_of_the_cores_that_it_shares_with_another() {
    let fleet = node("{ type = 'a', count = 2, cores = '4-7' }, { type = 'a', count = 2, cores = '12-15' }", &[]);
    assert_eq!(layouts(&fleet, &["-g1"; 3]), ["n:1t:0-1,4-5:g0", "n:1t:2-3,6-7:g1", "n:1t:8-9,12-13:g2"]);
}

#[test]
fn a_node_of_too_many_unlike_gpus_to_try_every_set_still_gives_a_linked_one() {
    let ring: Vec<_> = (0..63).map(|low| format!("{low},{}", low + 1)).collect();
    let mut links: Vec<_> = ring.iter().map(|pair| (pair.as_str(), "PIX")).collect();
    links.push(("3,11,19,27,35,43,51,59", "XGMI"));
    let fleet = node("{ type = 'a', count = 64 }", &links);
    assert_eq!(layouts(&fleet, &["-G8 -c1"]), ["n:1t:0:g3,11,19,27,35,43,51,59"]);
}

/// A recorded node as a fleet file has it, with four cores in each NUMA node.
fn described(recorded: &Value) -> NodeSpec {
    let gpu = |gpu: &Value| {
        let first = gpu["numa"].as_u64().unwrap() * 4;
        format!("{{ type = 'a', count = 1, cores = '{first}-{}' }}", first + 3)
    };
    let gpus: Vec<_> = recorded["gpus"].as_array().unwrap().iter().map(gpu).collect();
    let pairs = (0..gpus.len()).flat_map(|high| (0..high).map(move |low| (low, high)));
    let link = |(low, high): (usize, usize)| (format!("{low},{high}"), recorded["links"][low][high].as_str().unwrap());
    let links: Vec<_> = pairs.map(link).filter(|(_, link)| *link != "PCIE").collect();
    let links: Vec<_> = links.iter().map(|(pair, link)| (pair.as_str(), *link)).collect();
    let text =
        node(&gpus.join(", "), &links).replace("sockets = 2", "sockets = 1").replace("socket = 8", "socket = 32");
    berth_formats::fleet::parse(&text).unwrap().nodes().next().unwrap()
}

/// For every set, by its bits: the pairs that are linked directly, their links, and the pairs in one NUMA node.
fn connections(recorded: &Value, count: usize) -> Vec<[u32; 3]> {
    let pair = |one: usize, other: usize| {
        let links = match recorded["links"][one][other].as_str().unwrap() {
            "XGMI" => 1,
            link => link.strip_prefix("NV").map_or(0, |count| count.parse().unwrap()),
        };
        [links.min(1), links, (recorded["gpus"][one]["numa"] == recorded["gpus"][other]["numa"]).into()]
    };
    let mut sums = vec![[0; 3]];
    for gpu in 0..count {
        let row: Vec<_> = (0..gpu).map(|other| pair(gpu, other)).collect();
        for set in 0..1 << gpu {
            let members = row.iter().enumerate().filter(|(other, _)| set >> other & 1 == 1);
            sums.push(members.fold(sums[set], |sum, (_, more)| [0, 1, 2].map(|level| sum[level] + more[level])));
        }
    }
    sums
}

#[test]
#[ignore = "needs the corpus"]
fn needs_corpus_on_real_nodes_no_set_is_better_linked_or_leaves_the_rest_better_linked() {
    let file = corpus("topologies/gpu-nodes.json");
    let nodes: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mut checked = 0;
    for recorded in nodes["nodes"].as_array().unwrap() {
        let node = described(recorded);
        let connections = connections(recorded, node.gpus.len());
        let all = connections.len() - 1;
        // Every set of free GPUs, or on a node of 16, one in 257.
        for free in (1..=all).rev().step_by(if all < 256 { 1 } else { 257 }) {
            let merit = |set: usize| (connections[set], connections[free & !set]);
            let mut best = BTreeMap::new();
            for set in std::iter::successors(Some(free), |set| Some((set - 1) & free).filter(|&set| set > 0)) {
                let known = best.entry(set.count_ones()).or_insert(merit(set));
                *known = merit(set).max(*known);
            }
            let gpus: BitSet = (0..16).filter(|slot| free >> slot & 1 == 1).collect();
            let devices = Devices { gpus, ..Devices::all_of(&node) };
            for (count, best) in best {
                let set = best_connected(&node, &devices, count, 1, |_| true).unwrap();
                let context = format!("{} of {:?} on {}", idset::format(set.iter()), devices.gpus, recorded["name"]);
                assert!(set.len() == count && set.is_subset(&devices.gpus), "{context}");
                assert_eq!(merit(set.iter().map(|slot| 1 << slot).sum()), best, "{context}");
                checked += 1;
            }
        }
    }
    eprintln!("{checked} choices agree with exhaustive search");
    assert!(checked > 8000);
}
