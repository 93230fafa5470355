//! Fleet files in TOML.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{AllocationUnit, CoreOrder, DefaultMemory, GpuLink, Policy, Span, Topology};

use super::from_windows;
use super::refused;
use crate::{fleet, idset, settings};

const SMALL: &str = "[[nodes]]\nnames = \"n[1-2]\"\ncores_per_socket = 4\nmemory_mib = 1024\n";

const FULL: &str = r#"
[policy]
unit = "Socket"
core_order = "BLOCK"
gpu_share = false
default_memory = "node"
handover_s = 0
default_limit_s = 60
max_limit_s = 600

[[nodes]]
names = "gpu[01-04]"
boards = 2
sockets = 2
cores_per_socket = 48
threads_per_core = 2
memory_mib = 1048576
rack = "r0"
reserved_cores = "0-1"
partitions = ["gpu"]
features = ["ib"]
gpus = [{ type = "H100", count = 2, cores = "48-95", memory_mib = 81920 }, { type = "l4", count = 1 }]
links = [{ gpus = "0-2", link = "phb" }, { gpus = "0,1", link = "NV12" }]

[[pools]]
type = "ssd"
rack = "r0"
size = 894
"#;

#[test]
fn every_key_reaches_the_node_or_the_policy() {
    let fleet = fleet::parse(FULL).unwrap();
    let policy = Policy {
        unit: AllocationUnit::Socket,
        core_order: CoreOrder::Block,
        gpu_share: false,
        default_memory: DefaultMemory::Node,
        match_policy: berth_ledger::MatchPolicy::Tight,
        handover: Span::ZERO,
        default_limit: Span::from_secs(60),
        max_limit: Span::from_secs(600),
        ..Policy::default()
    };
    assert_eq!(fleet.policy, Some(policy.with_changed_keys_set()));
    assert_eq!(fleet.graph.at("/cluster0/r0/ssd0").map(|pool| pool.vertex.size), Some(894));

    let node = fleet.node(&"gpu03".parse().unwrap()).unwrap();
    assert_eq!(fleet.nodes().nth(2).as_ref(), Some(&node));
    assert_eq!(*node.topology, Topology::uniform(2, 2, 48, 2));
    assert_eq!((node.memory_mib, node.reserved_cores.len(), node.simulated), (1 << 20, 2, true));
    assert!(node.partitions.contains("gpu") && node.features.contains("ib"));
    assert_eq!(node.rack.unwrap().as_str(), "r0");
    let gpus = node.gpus.iter().map(|gpu| (gpu.index, gpu.kind.as_str(), gpu.near_cores.len(), gpu.memory_mib));
    assert!(gpus.eq([(0, "h100", 48, Some(81920)), (1, "h100", 48, Some(81920)), (2, "l4", 0, None)]));
    assert!(node.links.iter().eq([
        (0, 1, GpuLink::NvLink(12)),
        (0, 2, GpuLink::HostBridge),
        (1, 2, GpuLink::HostBridge)
    ]));
    assert_eq!(fleet.node(&"gpu05".parse().unwrap()), None);
}

#[test]
fn what_is_left_out_has_a_default() {
    let fleet = fleet::parse(SMALL).unwrap();
    assert_eq!(*fleet.nodes().next().unwrap().topology, Topology::uniform(1, 1, 4, 1));
    assert_eq!((fleet.policy, fleet.warnings.len()), (None, 0));
    let policy = |keys| fleet::parse(&format!("{SMALL}[policy]\n{keys}")).unwrap().policy.unwrap();
    assert_eq!(policy(""), Policy::default());
    assert_eq!(policy("max_limit_s = 60").default_limit, Span::from_secs(60));
}

#[test]
fn the_demo_has_eight_gpus_whose_uuids_never_change() {
    let nodes: Vec<_> = fleet::parse(fleet::DEMO).unwrap().nodes().collect();
    let uuids: BTreeSet<_> = nodes.iter().flat_map(|node| &node.gpus).map(|gpu| &gpu.uuid).collect();
    assert_eq!((nodes.len(), nodes[1].topology.cores.len(), uuids.len()), (2, 96, 8));
    let near: Vec<_> = nodes[1].gpus.iter().map(|gpu| idset::format(gpu.near_cores.iter())).collect();
    assert_eq!(near, ["0-47", "0-47", "48-95", "48-95"]);
    assert_eq!(nodes[1].gpus[3].uuid.as_str(), "GPU-90af6b84-dbcd-599e-8bb5-c9ae09084128");
}

#[test]
fn a_hundred_thousand_nodes_share_one_topology() {
    let fleet =
        fleet::parse(&[SMALL.replace("n[1-2]", "n[1-99999]"), SMALL.replace("n[1-2]", "last")].concat()).unwrap();
    let last = fleet.node(&"last".parse().unwrap()).unwrap();
    assert_eq!(fleet.len(), 100_000);
    assert_eq!(fleet.nodes().filter(|node| Arc::ptr_eq(&node.topology, &last.topology)).count(), 100_000);
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = fleet::parse(&from_windows(FULL)).unwrap();
    assert!(saved.nodes().eq(fleet::parse(FULL).unwrap().nodes()));
}

#[test]
fn a_bad_link_is_refused_with_its_place() {
    let all = "{ gpus = '0-255', link = 'PIX' },".repeat(33);
    for (links, expected) in [
        ("{ gpus = '0,256', link = 'NV1' }", "line 6, column 19: nodes.links.gpus: there is no GPU 256"),
        ("{ gpus = '1', link = 'NV1' }", "nodes.links.gpus: a link joins two GPUs or more"),
        ("{ gpus = '0-1', link = 'NV0' }", "line 6, column 33: nodes.links.link: \"NV0\": a link is one of NV1 to"),
        (&all, "join more than 1048576 pairs"),
    ] {
        refused(fleet::parse(&format!("{SMALL}gpus = [{{ type = 'a', count = 256 }}]\nlinks = [{links}]\n")), expected);
    }
}

#[test]
fn a_bad_line_is_refused_with_its_place_and_key() {
    for (added, expected) in [
        ("colour = 1", "line 5, column 1: nodes: unknown field `colour`"),
        ("\"a\\nb\" = 1", "line 5, column 1: nodes: unknown field `a\\nb`"),
        ("sockets = \"two\"", "line 5, column 11: nodes.sockets: invalid type"),
        ("sockets = two", "line 5, column 11: sockets: "),
        ("names = \"m\"", "line 5, column 1: names: duplicate key"),
        ("sockets = 0", "line 5, column 11: nodes.sockets: must be between 1 and 4096, not 0"),
        ("sockets = 4096", "line 3, column 20: nodes.cores_per_socket: must be between 1 and 1, not 4"),
        ("threads_per_core = -1", "line 5, column 20: nodes.threads_per_core: must be between 1 and 16, not -1"),
        ("boards = 2", "line 5, column 10: nodes.boards: must be between 1 and 1"),
        ("reserved_cores = \"3-4\"", "line 5, column 18: nodes.reserved_cores: there is no core 4"),
        ("reserved_cores = \"0-3\"", "line 1, column 1: node n1: all of its cores are reserved"),
        ("features = [\"ok\", \"a b\"]", "line 5, column 19: nodes.features: \"a b\" is not a valid name"),
        ("gpus = [{ type = \"a\", count = 4000000000 }]", "line 5, column 31: nodes.gpus.count: must be between"),
        ("gpus = [{ type = \"a\", count = 256 }, { type = \"b\", count = 1 }]", "at most 256 GPUs, and this makes 257"),
        ("gpus = [{ type = \"a\", count = 1, cores = \"x\" }]", "line 5, column 42: nodes.gpus.cores: \"x\" is not"),
        ("gpus = [{ count = 1 }]", "line 5, column 9: nodes.gpus: missing field `type`"),
        ("[policy]\nunit = \"rack\"", "line 6, column 8: policy.unit: \"rack\" is not one of cpu, core, socket, node"),
        ("[policy]\nhandover_s = 9999", "line 6, column 14: policy.handover_s: it is 2h46m39s"),
        ("[policy]\nmax_limit_s = -1", "line 6, column 15: policy.max_limit_s: cannot be negative"),
        ("[[pools]]\ntype = \"ssd\"\nsize = 0", "line 7, column 8: pools.size: must be between"),
        ("[[pools]]\ntype = \"ssd\"\nsize = 1\nrack = \"r9\"", "line 8, column 8: pools.rack: no node is in a rack"),
        ("[[pools]]\ntype = \"ssd\"\nsize = 1\nnode = \"n3\"", "line 8, column 8: pools.node: no node is named"),
        ("[[pools]]\ntype = \"ssd\"\nsize = 1\nnode = \"n1\"\nrack = \"r0\"", "not both"),
        (SMALL, "line 6, column 9: nodes.names: node n1 is listed twice, first on line 2"),
        (&SMALL.replace("n[1-2]", "m[1-999999]"), "line 6, column 9: nodes.names: the fleet has more than 1000000"),
        (&SMALL.replace("n[1-2]", ""), "line 6, column 9: nodes.names: names no node"),
    ] {
        refused(fleet::parse(&format!("{SMALL}{added}\n")), expected);
    }
}

#[test]
fn what_is_not_a_fleet_is_refused() {
    refused(fleet::parse(""), "describes no nodes");
    refused(fleet::parse(&from_windows("\n{\"version\": 1}")), "it has neither \"execution\" (R) nor \"graph\" (JGF)");
    refused(fleet::parse(&format!("nodes = {}", "[".repeat(100_000))), "line 1");
    refused(fleet::parse(&"#".repeat(settings::MAX_BYTES + 1)), "larger than 64 MiB");
}

#[test]
fn settings_count_columns_in_characters_after_any_byte_order_mark() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Client {
        controllers: Vec<String>,
    }
    let parse = |text| settings::parse::<Client>(&from_windows(text));
    assert_eq!(parse("controllers = [\"a:1\"]\n"), Ok(Client { controllers: vec!["a:1".into()] }));
    refused(parse("controllers = [\"é\", 1]\n"), "line 1, column 21: controllers: invalid type");
    refused(parse("controllers = []\ncret = \"x\"\n"), "line 2, column 1: cret: unknown field `cret`");
    refused(parse(""), "line 1, column 1: missing field `controllers`");
}
