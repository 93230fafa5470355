//! The flags that lay tasks out, and `--constraint`.

use berth_ledger::{Distribution, Gpus, SocketOrder, TaskLayout};
use proptest::prelude::*;

use super::flags::{flags, resolve, resources};
use crate::tests::{now, refused, seeded};

#[test]
fn every_flag_reaches_the_request() {
    let line = "-m Plane=4:fcyclic --ntasks-per-socket=5 --ntasks-per-core=2 --ntasks-per-gpu=3 --sockets-per-node=6 \
                --cores-per-socket=7 --threads-per-core=8 -O -S0 -n6 --gres-flags=enforce-binding";
    let layout = TaskLayout {
        distribution: Distribution::Plane(4),
        socket_order: Some(SocketOrder::FullCyclic),
        tasks_per_socket: Some(5),
        tasks_per_core: Some(2),
        tasks_per_gpu: Some(3),
        sockets_per_node: Some(6),
        cores_per_socket: Some(7),
        threads_per_core: Some(8),
        overcommit: true,
        core_spec: Some(0),
    };
    let (asked, gpus) = (resources(line), Gpus { total: Some(2), bind_cores: true, ..Gpus::default() });
    assert_eq!((&asked.layout, asked.exclusive, &asked.gpus), (&layout, true, &Some(gpus)));
    assert_eq!(flags("").overriding(flags(line)).resolve(&now()).unwrap().spec.resources, asked);
}

#[test]
fn a_hint_and_a_count_of_threads_say_the_same_thing() {
    assert_eq!(resources("--hint=nomultithread"), resources("--threads-per-core=1"));
    let both = resolve("--hint=nomultithread --threads-per-core=2").unwrap();
    assert_eq!((both.spec.resources.layout.threads_per_core, both.warnings.len()), (Some(2), 1));
    assert_eq!(flags("--hint=multithread").overriding(flags("--threads-per-core=1")).resolve(&now()), resolve(""));
}

#[test]
fn a_constraint_is_read_from_left_to_right() {
    for (constraint, expected) in [
        ("a,b&(c)", "a&b&c"),
        ("a|b", "a | b"),
        ("a|b&c", "a&c | b&c"),
        ("a|(b&c)", "a | b&c"),
        ("(a|b)&(c|d)", "a&c | a&d | b&c | b&d"),
        ("a|a", "a"),
    ] {
        let asked = resources(&format!("-C {constraint}"));
        let choices = asked.feature_choices.iter().chain([&asked.features]).filter(|all| !all.is_empty());
        let written = choices.map(|all| Vec::from_iter(all.iter().map(|feature| feature.as_str())).join("&"));
        assert_eq!(Vec::from_iter(written).join(" | "), expected, "{constraint}");
    }
}

#[test]
fn what_cannot_be_meant_is_refused_with_the_cause() {
    let many_choices = String::from_iter((0..7).map(|at| format!("(a{at}|b{at})&")));
    for (line, expected) in [
        ("-C a&", "--constraint: expected a feature at character 3"),
        ("-C (a|b", "expected &, | or ) at character 5"),
        ("-C a)", "expected &, | or the end at character 2"),
        (&format!("-C {}a", "(".repeat(17)), "nested more than 16 deep"),
        (&format!("-C {many_choices}c"), "more than 64 choices"),
        (&format!("-C {}a", "a|".repeat(2048)), "longer than 4096 bytes"),
        ("-m plane", "--distribution: \"plane\" is not block, cyclic, plane=N or arbitrary"),
        ("-m plane=0", "the size of a plane must be between 1"),
        ("-m block:far", "\"far\" is not block, cyclic or fcyclic"),
        ("-N3 -n6 -m plane=3", "6 tasks in planes of 3 do not reach 3 nodes"),
        ("-m arbitrary", "arbitrary needs --nodelist"),
        ("-m arbitrary -w a,b -N2", "give no node count"),
        ("-m arbitrary -w a,b -n3", "of 3 tasks must list 3 nodes, not 2"),
        ("-m arbitrary -w a,a,b --ntasks-per-node=1", "a is listed for 2 tasks"),
        ("--hint=fast", "--hint: \"fast\" is not nomultithread"),
        ("--threads-per-core=17", "threads per core must be between 1 and 16"),
        ("--gpus-per-socket=1", "need the sockets per node"),
        ("--gpus-per-socket=1 --sockets-per-node=1 -G2", "give GPUs per socket alone"),
        ("--ntasks-per-gpu=2", "no GPU is asked for"),
        ("--ntasks-per-gpu=0 -n2", "tasks per GPU must be between 1"),
        ("--ntasks-per-gpu=2 -n3", "3 tasks cannot be split into 2 per GPU"),
        ("--ntasks-per-gpu=2 -n3 -G2", "2 GPUs with 2 tasks each do not make 3 tasks"),
        ("--ntasks-per-gpu=2 -g1", "do not go with GPUs per task"),
        ("--gres=gpu:a:1,gpu:2", "must name a type of its own"),
        ("--gres=gpu:a:1,gpu:b:1 -G a:2", "go with no single type"),
        ("-G1 --gres-flags=near", "--gres-flags: \"near\" is not enforce-binding"),
    ] {
        assert!(refused(resolve(line), expected).is_malformed(), "{line}");
    }
}

const COUNTED: &str = "--(nodes|ntasks|ntasks-per-(node|socket|core|gpu)|cpus-per-(task|gpu)|gpus|gpus-per-(node|socket|task)|\
                       sockets-per-node|cores-per-socket|threads-per-core|core-spec)=(a:)?([0-4]|256|65536|4294967295|1-3)";
const WORDED: &str = "--distribution=(block|cyclic|arbitrary|plane=|[*:,02é]){1,3}|--constraint=[ab&|,()é\u{1b}]{0,8}|\
                      --nodelist=[ab,]{1,5}|--gres=(gpu|:a|:b|:2|:4294967295|,){1,7}|--gres-flags=enforce-binding|-O";

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn any_mix_of_flags_is_a_valid_request_or_one_plain_line(words in prop::collection::vec(prop_oneof![3 => COUNTED, 1 => WORDED], 1..6)) {
        match resolve(&words.join(" ")) {
            Ok(job) => prop_assert!(job.spec.resources.validate().is_ok() && job.spec.resources.node_range().is_ok()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
    }
}
