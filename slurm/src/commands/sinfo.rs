//! `sinfo` lists partitions and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::rc::Rc;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::terminal;
use berth_cli_common::text::joined;
use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::slurm::CommandLine;
use berth_proto::convert;

use crate::checks::refuse_operands;
use crate::environment::{SLURM_VERSION, connect};
use crate::model::fleet::{self, Fleet, NO_RESERVATIONS, Partition, SlurmNode, hundredths};
use crate::output::listing::{self, Field, Listing, SortOrder, has_key, natural_key};
use crate::output::notation::{compress_hosts, date, long_duration, or_placeholder, short_duration};

/// Nodes that differ only in these fields share a line.
const SUMMED_FIELDS: &str = "A nodeai C cpusstate D nodes e freemem F nodeaiot N nodelist O cpusload";
/// Nodes that differ in these fields share a line too, unless `--exact` is given.
const SIZE_FIELDS: &str = "c cpus m memory X sockets Y cores Z threads z socketcorethread";
const PARTITION_FIELDS: &str =
    "a available I priorityjobfactor l time L defaulttime p prioritytier P partition R partitionname";

/// Slurm's other node states. They are accepted, but no node in Berth is ever in one.
const UNUSED_STATES: &str = "cloud comp completing fail future futr inval maint npc perfctrs planned power_down powered_down \
    powering_down powering_up reboot_issued reboot_requested reserved resv unk unknown";

type NodeTest = fn(&SlurmNode) -> bool;

/// The nodes that share one line.
struct NodeGroup {
    partition: Rc<Partition>,
    nodes: Vec<Rc<SlurmNode>>,
}

pub async fn sinfo(mut options: CommandLine) -> Result<ExitCode> {
    refuse_operands(&options)?;
    let [long, by_node, reasons, summary, exact, dead, responding] =
        ["long", "Node", "list-reasons", "summarize", "exact", "dead", "responding"]
            .map(|flag| options.take_switch(flag));
    let default_format = match (reasons, by_node, long) {
        _ if summary => "%#P %.5a %.10l %.16F %N",
        (true, _, false) => "%20E %9u %19H %N",
        (true, _, true) => "%20E %12U %19H %6t %N",
        (_, true, false) => "%#N %.6D %.#P %6t",
        (_, true, true) => "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (.., true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        (.., false) => "%#P %.5a %.10l %.6D %.6t %N",
    };
    let client = &connect()?.client;
    if options.take_switch("reservation") {
        return terminal::print_text(&reservations(client, !options.take_switch("noheader")).await?);
    }
    let listing = Listing::new(&mut options, FIELDS, default_format)?;
    let order = SortOrder::new(&mut options, FIELDS, if by_node { "N" } else { "" })?;
    let partitions = options.take_list("partition");
    let states = states(&mut options)?;
    let names = hostlist::expand(&options.take_joined("nodes")).malformed("--nodes")?;
    let names = BTreeSet::from_iter(convert::to_strings(names));
    let interval = listing::interval(&mut options)?;
    options.finish(&["all", "hide", "local", "noconvert"])?;

    let is_wanted = |node: &SlurmNode| {
        let is_left_out = (reasons && node.is_up()) || (dead && node.responds()) || (responding && !node.responds());
        (names.is_empty() || names.contains(&node.hardware.name))
            && (states.is_empty() || states.iter().any(|test| test(node)))
            && !is_left_out
    };
    let shown = Vec::from_iter(listing.format.columns.iter().map(|column| column.field.as_str()));
    let splits_lines = |key: &str| !has_key(SUMMED_FIELDS, key) && (exact || !has_key(SIZE_FIELDS, key));
    let splitting_keys = shown.iter().filter(|key| splits_lines(key));
    let shows_partitions = shown.iter().any(|key| has_key(PARTITION_FIELDS, key));
    let grouping = Grouping {
        fields: splitting_keys.filter_map(|key| listing::find(FIELDS, key)).collect(),
        by_node,
        lists_empty_partitions: shows_partitions && !by_node && !reasons,
    };
    let report = async || {
        let mut fleet = Fleet::fetch(client).await?;
        fleet.partitions.retain(|partition| partitions.is_empty() || partitions.contains(&partition.name));
        let mut groups = grouping.apply(&fleet.partitions, is_wanted);
        order.sort(&mut groups);
        Ok(listing.dateline(long || interval.is_some()) + &listing.text(&groups))
    };
    listing::print(interval, report).await
}

/// Decides which nodes share a line.
struct Grouping {
    /// Nodes that differ in any of these fields are on different lines.
    fields: Vec<&'static Field<NodeGroup>>,
    /// Gives each node of each partition its own line.
    by_node: bool,
    lists_empty_partitions: bool,
}

impl Grouping {
    fn apply(&self, partitions: &[Rc<Partition>], is_wanted: impl Fn(&SlurmNode) -> bool) -> Vec<NodeGroup> {
        let mut groups = Vec::<NodeGroup>::new();
        let mut position_by_key = BTreeMap::new();
        for (partition_index, partition) in partitions.iter().enumerate() {
            let mut nodes = Vec::from_iter(partition.nodes.iter().filter(|node| is_wanted(node)).cloned());
            nodes.sort_by_key(|node| node.state().sort_order);
            if nodes.is_empty() && self.lists_empty_partitions {
                groups.push(NodeGroup { partition: partition.clone(), nodes: Vec::new() });
            }
            for node in nodes {
                let identity = self.by_node.then(|| (partition_index, node.hardware.name.clone()));
                let single = NodeGroup { partition: partition.clone(), nodes: vec![node] };
                let values = Vec::from_iter(self.fields.iter().map(|(.., value)| value(&single)));
                let position = *position_by_key.entry((identity, values)).or_insert(groups.len());
                match groups.get_mut(position) {
                    Some(group) => group.nodes.extend(single.nodes),
                    None => groups.push(single),
                }
            }
        }
        for group in &mut groups {
            group.nodes.sort_by_cached_key(|node| natural_key(&node.hardware.name));
            // A line that spans partitions may have been given a node twice.
            group.nodes.dedup_by(|one, other| Rc::ptr_eq(one, other));
        }
        groups
    }
}

fn states(options: &mut CommandLine) -> Result<Vec<NodeTest>> {
    let state = |name: String| {
        let test: NodeTest = match name.to_ascii_lowercase().as_str() {
            "all" => |_| true,
            "idle" => |node| node.responds() && node.used().cpus == 0,
            "alloc" | "allocated" => |node| node.used().cpus > 0,
            "mix" | "mixed" => |node| node.state().flags.starts_with("MIXED"),
            "drain" => |node| node.state().flags.ends_with("DRAIN"),
            "drained" => |node| node.state().long == "drained",
            "drng" | "draining" => |node| node.state().long == "draining",
            "down" | "no_respond" => |node| !node.responds(),
            other if UNUSED_STATES.split(' ').any(|known| known == other) => |_| false,
            _ => return Err(Failure::usage(format_args!("Invalid node state specified: {name}"))),
        };
        Ok(test)
    };
    options.take_list("states").into_iter().map(state).collect()
}

async fn reservations(client: &Client, has_header: bool) -> Result<String> {
    let line = |[name, state, start, end, length, nodes]: [String; 6]| {
        format!("{name:<9}  {state:>8}  {start:>19}  {end:>19}  {length:>11}  {nodes}\n")
    };
    let all = fleet::reservations(client).await?;
    let rows = all.iter().map(|window| {
        let start = date(window.start(), "Unknown");
        let end = date(window.end(), "Unknown");
        let state = fleet::reservation_state(window);
        [
            window.id(),
            state.into(),
            start,
            end,
            long_duration(window.limit_seconds()),
            compress_hosts(window.node_names()),
        ]
    });
    let header = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"].map(String::from);
    Ok(if all.is_empty() {
        NO_RESERVATIONS.into()
    } else {
        has_header.then_some(header).into_iter().chain(rows).map(line).collect()
    })
}

impl NodeGroup {
    fn first<T: ToString>(&self, value: impl Fn(&SlurmNode) -> T) -> String {
        self.nodes.first().map_or("n/a".into(), |node| value(node).to_string())
    }

    /// The smallest size among the nodes, such as `8`, or `8+` if some have more.
    fn smallest(&self, size: fn(&SlurmNode) -> u64) -> String {
        let sizes = || self.nodes.iter().map(|node| size(node));
        format!("{}{}", sizes().min().unwrap_or(0), if sizes().min() < sizes().max() { "+" } else { "" })
    }

    fn range(&self, reading: fn(&SlurmNode) -> Option<u64>, show: fn(u64) -> String) -> String {
        let readings = || self.nodes.iter().filter_map(|node| reading(node));
        match readings().min().zip(readings().max()) {
            None => "N/A".into(),
            Some((lowest, highest)) if lowest == highest => show(lowest),
            Some((lowest, highest)) => format!("{}-{}", show(lowest), show(highest)),
        }
    }

    /// Sums the nodes as allocated/idle/other/total, and prints the first `shown` of those. `count` gives a node's
    /// total, allocated and usable amounts.
    fn counts(&self, shown: usize, count: fn(&SlurmNode) -> [u64; 3]) -> String {
        let mut sums = [0; 4];
        for node in &self.nodes {
            let [total, used, usable] = count(node);
            let idle = if node.is_up() { usable.saturating_sub(used) } else { 0 };
            let other = total.saturating_sub(used + idle);
            for (sum, more) in sums.iter_mut().zip([used, idle, other, total]) {
                *sum += more;
            }
        }
        joined(&sums[..shown], "/")
    }
}

fn count_as_one_node(node: &SlurmNode) -> [u64; 3] {
    [1, (node.used().cpus > 0).into(), 1]
}

#[rustfmt::skip]
const FIELDS: &[Field<NodeGroup>] = &[
    ("a available", "AVAIL", |_| "up".into()),
    ("A nodeai", "NODES(A/I)", |group| group.counts(2, count_as_one_node)),
    ("b features_act", "ACTIVE_FEATURES", |group| group.first(SlurmNode::features)),
    ("B maxcpuspernode", "MAX_CPUS_PER_NODE", |_| "UNLIMITED".into()),
    ("c cpus", "CPUS", |group| group.smallest(|node| node.total().cpus)),
    ("C cpusstate", "CPUS(A/I/O/T)", |group| group.counts(4, |node| [node.total().cpus, node.used().cpus, node.usable_cpus()])),
    ("d disk", "TMP_DISK", |_| "0".into()),
    ("D nodes", "NODES", |group| group.nodes.len().to_string()),
    ("e freemem", "FREE_MEM", |group| group.range(SlurmNode::free_memory_mib, |mib| mib.to_string())),
    ("E reason", "REASON", |group| group.first(|node| or_placeholder(&node.status.reason, "none"))),
    ("f features", "AVAIL_FEATURES", |group| group.first(SlurmNode::features)),
    ("F nodeaiot", "NODES(A/I/O/T)", |group| group.counts(4, count_as_one_node)),
    ("g groups", "GROUPS", |_| "all".into()),
    ("G gres", "GRES", |group| group.first(SlurmNode::gres)),
    ("h oversubscribe", "OVERSUBSCRIBE", |_| "NO".into()),
    ("H timestamp", "TIMESTAMP", |_| "Unknown".into()),
    ("I priorityjobfactor", "PRIO_JOB_FACTOR", |_| "1".into()),
    ("l time", "TIMELIMIT", |group| short_duration(group.partition.max_limit())),
    ("L defaulttime", "DEFAULTTIME", |group| short_duration(group.partition.default_limit())),
    ("m memory", "MEMORY", |group| group.smallest(|node| node.hardware.memory_mib)),
    ("M preemptmode", "PREEMPT_MODE", |_| "OFF".into()),
    ("n nodehost", "HOSTNAMES", |group| group.first(|node| node.hardware.name.clone())),
    ("N nodelist", "NODELIST", |group| compress_hosts(group.nodes.iter().map(|node| &node.hardware.name))),
    ("o nodeaddr", "NODE_ADDR", |group| group.first(|node| node.hardware.name.clone())),
    ("O cpusload", "CPU_LOAD", |group| group.range(SlurmNode::load, hundredths)),
    ("p prioritytier", "PRIO_TIER", |group| group.partition.rules.priority.saturating_add(1).to_string()),
    ("P partition", "PARTITION", |group| format!("{}{}", group.partition.name, if group.partition.rules.is_default { "*" } else { "" })),
    ("r root", "ROOT", |_| "no".into()),
    ("R partitionname", "PARTITION", |group| group.partition.name.clone()),
    ("s size", "JOB_SIZE", |_| "1-infinite".into()),
    ("S allocnodes", "ALLOCNODES", |_| "all".into()),
    ("t statecompact", "STATE", |group| group.first(|node| node.state().short)),
    ("T statelong", "STATE", |group| group.first(|node| node.state().long)),
    ("u user", "USER", |_| "Unknown".into()),
    ("U userlong", "USER", |_| "Unknown".into()),
    ("v version", "VERSION", |_| SLURM_VERSION.into()),
    ("V cluster", "CLUSTER", |_| "N/A".into()),
    ("w weight", "WEIGHT", |_| "1".into()),
    ("X sockets", "SOCKETS", |group| group.smallest(SlurmNode::sockets)),
    ("Y cores", "CORES", |group| group.smallest(SlurmNode::cores_per_socket)),
    ("Z threads", "THREADS", |group| group.smallest(SlurmNode::threads)),
    ("z socketcorethread", "S:C:T", |group| [SlurmNode::sockets, SlurmNode::cores_per_socket, SlurmNode::threads].map(|size| group.smallest(size)).join(":")),
    ("allocmem", "ALLOCMEM", |group| group.first(|node| node.used().memory_mib)),
    ("gresused", "GRES_USED", |group| group.first(SlurmNode::gres_used)),
    ("statecomplete", "STATECOMPLETE", |group| group.first(|node| node.state().flags.to_ascii_lowercase())),
];
