//! R and JGF as fleets, and the views of them.

use berth_ledger::{Change, Ledger, Node, Time};
use serde_json::{Value, json};

use super::super::refused;
use super::{JGF, R, edited};
use crate::fleet;
use crate::flux::{FindCriteria, Selection};

pub(super) fn ledger(text: &str) -> Ledger {
    let (file, mut ledger) = (fleet::parse(text).unwrap(), Ledger::default());
    let mut transaction = ledger.begin(Time::default()).unwrap();
    transaction.apply(Change::SetGraph(file.graph.clone())).unwrap();
    for spec in file.nodes() {
        let node = Node { condition: file.graph.initial_condition(&spec), spec };
        transaction.apply(Change::PutNode(node.into())).unwrap();
    }
    transaction.commit().unwrap();
    ledger
}

pub(super) fn find<'a>(ledger: &'a Ledger, query: &str) -> Selection<'a> {
    Selection::find(ledger.fleet(), ledger.calendar(), Time::default(), &query.parse().unwrap()).unwrap()
}

fn paths(text: &str, query: &str) -> Vec<String> {
    find(&ledger(text), query).vertices().map(|it| it.vertex.path.to_string()).collect()
}

fn as_r(text: &str) -> Value {
    find(&ledger(text), "status=up").to_r(None)
}

#[test]
fn ids_that_r_skips_cannot_be_booked_and_the_rest_print_back_as_they_were() {
    let node = fleet::parse(R).unwrap().node(&"n3".parse().unwrap()).unwrap();
    assert_eq!((Vec::from_iter(node.bookable_cores().iter()), node.gpus[0].index), (vec![1, 2, 9], 3));
    assert!(node.partitions.contains("fast") && node.memory_mib == 0);
    let entries =
        json!([{"rank": "2", "children": {"core": "0-3"}}, {"rank": "5", "children": {"core": "1-2,9", "gpu": "3"}}]);
    let execution = json!({"R_lite": entries, "nodelist": ["n[7,3]"], "starttime": 0.0, "expiration": 0.0, "properties": {"fast": "5"}});
    assert_eq!(as_r(R), json!({"version": 1, "execution": execution}));
    assert_eq!(as_r(&find(&ledger(R), "").to_jgf().to_string()), as_r(R));
}

#[test]
fn a_graph_gives_its_nodes_their_memory_and_keeps_its_pools_through_r() {
    let node = fleet::parse(JGF).unwrap().nodes().next().unwrap();
    assert_eq!((node.name.as_str(), node.memory_mib, node.bookable_cores().len()), ("n4", 2048, 1));
    assert_eq!(as_r(JGF)["execution"]["R_lite"], json!([{"rank": "0", "children": {"core": "6"}}]));
    assert_eq!(paths(&as_r(JGF).to_string(), ""), paths(JGF, "status=up"));

    let mut narrowed = find(&ledger(&edited(JGF, "\"status\": 1,", "")), "").to_r(None);
    narrowed["execution"]["R_lite"][0]["children"]["core"] = "7".into();
    assert_eq!(paths(&narrowed.to_string(), "status=down"), ["/c", "/c/n4", "/c/n4/core6"]);
}

#[test]
fn find_reads_its_tests_from_left_to_right() {
    assert_eq!(paths(JGF, "property=none or status=down"), ["/c", "/c/n4", "/c/n4/core7"]);
    assert_eq!(paths(JGF, "status=down or names=ssd1 and status=up"), ["/c", "/c/ssd0"]);
    assert_eq!(paths(JGF, "status=down or (names=ssd1 status=up)"), ["/c", "/c/ssd0", "/c/n4", "/c/n4/core7"]);
    for (query, expected) in [
        ("status=up or", "a test is missing"),
        ("(status=up", "word 1, \"(\": it is not closed"),
        ("status=up colour=red", "word 2, \"colour=red\": a test is one of"),
        ("names=n[0-99999999999]", "more than 1000000 names"),
    ] {
        refused(query.parse::<FindCriteria>(), expected);
    }
}

#[test]
fn a_fault_in_r_or_jgf_is_named_with_its_place() {
    let last_edge = r#"{"source": "2", "target": "5"}"#;
    for (text, old, new, expected) in [
        (R, "1-2,9", "9,1", "execution.R_lite[0].children.core: \"1\" is out of order"),
        (R, "1-2,9", "4096", "execution.R_lite[0].children.core: ids go up to 4095"),
        (R, "\"rank\": \"2\"", "\"rank\": \"5\"", "execution.R_lite[1].rank: rank 5 is listed twice"),
        (R, "\"rank\": \"2\"", "\"rank\": \"6-1000000\"", "execution.R_lite[1].rank: R may have up to"),
        (R, "n[7,3]", "n[0-99999999999]", "execution.nodelist[0]: the list has more than"),
        (R, "n[7,3]", "n7", "execution.nodelist: it has 1 names, but R_lite has 2 ranks"),
        (R, "\"fast\": \"5\"", "\"fast\": \"4\"", "execution.properties.\"fast\": R_lite has no rank 4"),
        (R, "fast", "a|b", "may not have any of"),
        (R, "\"version\": 1", "\"version\": 2", "version: must be 1"),
        (R, "\"core\": \"0-3\"", "\"core\": 4", "line 2, column"),
        (
            JGF,
            last_edge,
            r#"{"source": "3", "target": "0"}"#,
            "graph.edges[4]: the edge from /c/n4/core6 to /c makes a cycle",
        ),
        (JGF, last_edge, r#"{"source": "0", "target": "5"}"#, "graph.edges[4]: it leads from /c to /c/n4/memory0"),
        (JGF, last_edge, r#"{"source": "2", "target": "9"}"#, "graph.edges[4]: no vertex has the id \"9\""),
        (JGF, last_edge, r#"{"source": "2", "target": "4"}"#, "graph.nodes[5]: no edge leads to /c/n4/memory0"),
        (JGF, "\"id\": \"1\"", "\"id\": \"0\"", "graph.nodes[1].id: another vertex has"),
        (JGF, "\"size\": 90", "\"size\": 0", "vertex /c/ssd0: its size must be"),
        (JGF, "\"type\": \"ssd\",", "", "missing field `type`"),
    ] {
        refused(fleet::parse(&edited(text, old, new)), expected);
    }
}

#[test]
fn pools_are_numbered_in_their_place() {
    let nodes = "[[nodes]]\nnames = 'n[1-2]'\nrack = 'r0'\ncores_per_socket = 1\nmemory_mib = 1\n";
    let pool = |lines: &str| format!("[[pools]]\ntype = 'ssd'\nsize = 5\n{lines}\n");
    let text = [nodes, &pool("rack = 'r0'\ncount = 2"), &pool("node = 'n2'"), &pool("rack = 'r0'"), &pool("")].concat();
    let pools =
        paths(&text, "").into_iter().filter_map(|path| Some(path.contains("ssd").then_some(path)?.split_off(9)));
    assert_eq!(Vec::from_iter(pools), ["/r0/ssd0", "/r0/ssd1", "/r0/n2/ssd0", "/r0/ssd2", "/ssd0"]);
    refused(fleet::parse(&edited(&text, "'ssd'", "'gpu'")), "line 7, column 8: pools.type: a gpu cannot be a pool");
}
