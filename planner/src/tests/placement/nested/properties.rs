//! Flat and nested requests, mixed on random fleets. The scenario applies every entry again, and audits the result.

use berth_ledger::{Placement, Share};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::tests::scenario::minute;

fn fleets() -> impl Strategy<Value = String> {
    let rack = (1..=3u32, 1..=2u32, 2..=4u32, 0..=4u32, 1..=3u32, any::<bool>());
    let unit = prop::sample::select(&["core", "core", "cpu", "socket", "node"]);
    (prop::collection::vec(rack, 1..=3), unit, prop::sample::select(&["share", "share", "node"])).prop_map(
        |(racks, unit, memory)| {
            let mut text = format!("[policy]\nunit = '{unit}'\ndefault_memory = '{memory}'\n");
            text += "[[pools]]\ntype = 'licence'\nsize = 4\n";
            for (rack, (nodes, sockets, cores, gpus, drives, reserves)) in racks.into_iter().enumerate() {
                text += &format!("[[pools]]\ntype = 'ssd'\nsize = 3\nrack = 'r{rack}'\ncount = {drives}\n");
                text += &format!("[[pools]]\ntype = 'nic'\nsize = 2\nnode = 'r{rack}n1'\n");
                text += &format!("[[nodes]]\nnames = 'r{rack}n[1-{nodes}]'\nrack = 'r{rack}'\nmemory_mib = 8192\n");
                text += &format!("sockets = {sockets}\ncores_per_socket = {cores}\n");
                text += if reserves { "reserved_cores = '0'\n" } else { "" };
                text +=
                    &if gpus > 0 { format!("gpus = [{{ type = 'h100', count = {gpus} }}]\n") } else { String::new() };
            }
            text
        },
    )
}

/// The least of each that a placement must have, worked out here and not by the ledger.
#[derive(Debug, Default)]
struct Least {
    nodes: u32,
    cores: u32,
    gpus: u32,
    memory_gib: u32,
    pools: u32,
    tasks: u32,
}

fn shape(shape: u8, a: u32, b: u32) -> (Vec<String>, Least) {
    let [outer, inner] = [a, b].map(|count| move |head: &str| head.replacen('#', &count.to_string(), 1));
    let (cores, one) = (leaf(&inner("core #")), with("slot 1", &[leaf("core 1")]));
    let plain = Least { cores: a * b, tasks: a, ..Least::default() };
    let on_nodes = |mark: &str, inside: &[String]| with(&outer(&format!("node #{mark}")), &[with("slot 1", inside)]);
    match shape {
        0 => (vec![with(&outer("slot #"), &[cores])], plain),
        1 => (vec![with(&outer("slot #"), &[cores, leaf("gpu 1")])], Least { gpus: a, ..plain }),
        2 => (vec![on_nodes("", &[cores, leaf(&inner("gpu #"))])], Least { nodes: a, gpus: a * b, ..plain }),
        3 => (vec![on_nodes(" x", &[cores])], Least { nodes: a, ..plain }),
        4 => (vec![with(&outer("slot #"), &[with("socket 1", &[cores])])], plain),
        5 => (vec![with(&outer("slot #"), &[cores, leaf("memory 2")])], Least { memory_gib: 2 * a, ..plain }),
        6 => (vec![with(&outer("slot #+"), &[with("node 1", &[cores])])], Least { nodes: a, ..plain }),
        7 => (vec![with("rack 1 x", &[on_nodes("", &[cores])])], Least { nodes: a, ..plain }),
        8 => {
            let node = with("node 1", &[with("slot 1", &[cores])]);
            (vec![with(&outer("slot:outer # s"), &[leaf("ssd 1 x"), node])], Least { pools: a, ..plain })
        }
        9 => (vec![with("rack 1", &[leaf(&inner("ssd # x")), on_nodes("", &[cores])])], Least { pools: b, ..plain }),
        10 => (vec![with(&outer("slot #"), &[cores, leaf("nic 1 s")])], Least { pools: a, ..plain }),
        11 => (vec![with(&outer("slot #"), &[leaf("gpu 1")])], Least { gpus: a, cores: 1, ..plain }),
        12 => (vec![with(&outer("slot #-8"), &[leaf(&inner("core #+"))])], plain),
        _ => {
            let licences = with("slot:licences 1", &[leaf(&outer("licence # s"))]);
            (vec![licences, one], Least { pools: a, cores: 1, tasks: 1, ..Least::default() })
        }
    }
}

fn meets(Placement { shares, claims, .. }: &Placement, least: &Least) -> bool {
    let total = |amount: fn(&Share) -> u32| shares.iter().map(amount).sum::<u32>();
    total(|_| 1) >= least.nodes
        && total(|share| share.cores.len()) >= least.cores
        && total(|share| share.gpus.len() as u32) >= least.gpus
        && total(|share| share.memory_mib as u32) >= least.memory_gib * 1024
        && total(|share| share.tasks) >= least.tasks
        && claims.pools.iter().map(|claim| claim.amount).sum::<u64>() >= least.pools.into()
}

proptest! {
    #![proptest_config(Config { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_could_ever_fit_is_booked_whole_on_what_is_free(
        fleet in fleets(),
        steps in prop::collection::vec((0..20u8, 1..=3u32, 1..=3u32, 1..=40u64, 0..18usize), 1..14),
    ) {
        let (mut cluster, mut made) = (Scenario::new(&fleet), Vec::new());
        for (kind, a, b, minutes, policy) in steps {
            let (draft, least) = match kind {
                14 | 15 => (draft(Kind::Reservation, &format!("-n{a} -c{b} -t{minutes}")), Least::default()),
                16 => (draft(Kind::Reservation, &format!("--gpus={a} --mem={b}G -t{minutes}")), Least::default()),
                17 => (draft(Kind::Reservation, &format!("-N{a} --exclusive -t{minutes}")), Least::default()),
                18 => {
                    made.pop().filter(|&id| cluster.get(id).is_live()).into_iter().for_each(|id| cluster.cancel(id));
                    continue;
                }
                19 => {
                    cluster.run_until(cluster.now.max(minute(minutes / 4)));
                    continue;
                }
                _ => {
                    let (resources, least) = shape(kind, a, b);
                    let policy = MatchPolicy::NAMED.get(policy).map(|(_, policy)| *policy);
                    (nested(&resources, &format!("-t{minutes}"), policy), least)
                }
            };
            let on_idle_fleet = create(&mut Scenario::new(&fleet), draft.clone()).is_ok();
            match create(&mut cluster, draft) {
                Ok(id) => {
                    let placement = cluster.get(id).placement();
                    prop_assert!(placement.is_some_and(|it| meets(it, &least)), "{:?} for {:?}", placement, least);
                    made.push(id);
                }
                Err(SchedulerError::NeverFits(_)) => prop_assert!(!on_idle_fleet),
                Err(other) => prop_assert!(false, "{}", other),
            }
        }
    }
}
