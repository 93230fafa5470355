//! The settings for the whole cluster, and `PartitionName` lines, as a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{
    AllocationUnit, CoreOrder, DefaultMemory, Label, NodeName, Partition, Policy, SharingPolicy, Span, TimeLimit,
};

use super::error::{ImportError, LineError};
use super::lines::{Line, lines_about};
use super::nodes::Node;
use super::skipped::{NO_COUNTERPART, SkippedSettings};
use crate::hostlist;
use crate::time::parse_limit;

/// Lines that start with any other key have settings for the whole cluster.
const ENTITY_KEYS: [&str; 3] = ["NodeName", "PartitionName", "NodeSet"];

pub(super) fn read(lines: &[Line], nodes: &[Node], skipped: &mut SkippedSettings) -> Result<Policy, ImportError> {
    let mut policy = Policy::default();
    let names_memory =
        lines.iter().flat_map(|line| &line.pairs).any(|pair| pair.0.to_ascii_lowercase().starts_with("defmem"));
    let mut is_linear = false;
    for line in lines.iter().filter(|line| ENTITY_KEYS.iter().all(|key| line.leading_value(key).is_none())) {
        skipped.add_all_except(line, "selecttype selecttypeparameters prioritydecayhalflife");
        is_linear |= line.get("SelectType").is_some_and(|plugin| plugin.to_ascii_lowercase().ends_with("linear"));
        for parameter in
            line.get("SelectTypeParameters").unwrap_or_default().split(',').filter(|parameter| !parameter.is_empty())
        {
            let lower = parameter.to_ascii_lowercase();
            if lower.ends_with("_memory") && !names_memory {
                policy.default_memory = DefaultMemory::Node;
            }
            match lower.trim_end_matches("_memory") {
                "cr_cpu" => policy.unit = AllocationUnit::Cpu,
                "cr_core" | "cr" => policy.unit = AllocationUnit::Core,
                "cr_socket" => policy.unit = AllocationUnit::Socket,
                "cr_core_default_dist_block" => policy.core_order = CoreOrder::Block,
                _ => skipped.add(line, format!("SelectTypeParameters={parameter}"), NO_COUNTERPART),
            }
        }
        match line.read("PriorityDecayHalfLife", parse_limit)? {
            Some(TimeLimit::Exactly(half_life)) => policy.half_life = half_life.min(Span::from_days(3650)),
            Some(_) => skipped.add(line, "PriorityDecayHalfLife=0".into(), "past use always fades"),
            None => {}
        }
    }
    if is_linear {
        policy.unit = AllocationUnit::Node;
    }
    let partitions = partitions(lines, nodes, policy.max_limit, skipped)?;
    Ok(Policy { sharing: Arc::new(SharingPolicy { partitions, ..SharingPolicy::default() }), ..policy })
}

fn partitions(
    lines: &[Line],
    nodes: &[Node],
    cluster_max: Span,
    skipped: &mut SkippedSettings,
) -> Result<BTreeMap<Label, Partition>, ImportError> {
    for line in lines.iter().filter(|line| line.leading_value("PartitionName").is_some()) {
        skipped.add_all_except(line, "partitionname nodes default maxtime defaulttime prioritytier");
    }
    let all = BTreeSet::from_iter(nodes.iter().map(|node| node.name.clone()));
    let mut sets = BTreeMap::new();
    for line in lines {
        let Some(name) = line.leading_value("NodeSet") else { continue };
        let has_feature =
            |node: &&Node| node.features.iter().any(|feature| Some(feature.as_str()) == line.get("Feature"));
        let mut set = members(line, &all, &sets)?;
        set.extend(nodes.iter().filter(has_feature).map(|node| node.name.clone()));
        sets.insert(name, set);
    }
    let mut partitions = BTreeMap::<Label, Partition>::new();
    for line in lines_about(lines, "PartitionName") {
        let Some(name) = line.read("PartitionName", str::parse::<Label>)? else { continue };
        let (max_limit, default_limit) = (time_limit(&line, "MaxTime")?, time_limit(&line, "DefaultTime")?);
        let effective_max = max_limit.unwrap_or(cluster_max.max(default_limit.unwrap_or(cluster_max)));
        if max_limit.is_none() {
            skipped.add(
                &line,
                "MaxTime=UNLIMITED".into(),
                "every job has an end, by default within 14 days; the partition's max_limit_s allows more",
            );
        }
        let is_default =
            line.get("Default").is_some_and(|word| ["yes", "true", "1"].contains(&&*word.to_ascii_lowercase()));
        // If several partitions are the default, the last one wins.
        partitions.values_mut().for_each(|earlier| earlier.is_default &= !is_default);
        let partition = Partition {
            nodes: members(&line, &all, &sets)?,
            default_limit: Some(default_limit.unwrap_or(effective_max).min(effective_max)),
            max_limit,
            priority: line.count("PriorityTier")?.map_or(0, |tier| tier.min(65_533) as i32 - 1),
            is_default,
            ..Partition::default()
        };
        partitions.insert(name, partition);
    }
    Ok(partitions)
}

/// `None` if the partition has no such limit.
fn time_limit(line: &Line, key: &'static str) -> Result<Option<Span>, ImportError> {
    let is_unlimited = |text: &str| text == "-1" || text.eq_ignore_ascii_case("none");
    match line.read(key, |text| if is_unlimited(text) { Ok(TimeLimit::Longest) } else { parse_limit(text) })? {
        Some(TimeLimit::Exactly(span)) => Ok(Some(span.min(Policy::MAX_TIME_LIMIT))),
        _ => Ok(None),
    }
}

/// The nodes that a line's `Nodes` names, directly, through a node set, or as `ALL`.
fn members(
    line: &Line,
    all: &BTreeSet<NodeName>,
    sets: &BTreeMap<&str, BTreeSet<NodeName>>,
) -> Result<BTreeSet<NodeName>, ImportError> {
    let mut members = BTreeSet::new();
    for name in line.read("Nodes", hostlist::expand)?.unwrap_or_default() {
        match sets.get(name.as_str()) {
            Some(set) => members.extend(set.iter().cloned()),
            None if all.contains(&name) => _ = members.insert(name),
            None if name.as_str().eq_ignore_ascii_case("all") => return Ok(all.clone()),
            None => return Err(line.value_error("Nodes", LineError::UnknownNode(name))),
        }
    }
    Ok(members)
}
