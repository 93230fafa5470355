//! Reads the JSON file of existing allocations that `--held` names.

use std::collections::BTreeSet;

use berth_ledger::{AllocationId, NodeSpec, Time, Window};
use berth_planner::offline::{ExistingAllocation, ExistingClaim, ExistingShare, GpuRef};
use jiff::Timestamp;
use serde::Deserialize;

/// An allocation in the file. Unknown fields are ignored, so that the JSON of `plan`, `show` and `list` can be used
/// unchanged.
#[derive(Deserialize)]
struct Allocation {
    id: Option<u64>,
    parent: Option<u64>,
    kind: Option<String>,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    nodes: Vec<Share>,
    pools: Option<Vec<Claim>>,
    groups: Option<Vec<Claim>>,
    vertices: Option<Vec<Claim>>,
}

#[derive(Deserialize)]
struct Claim {
    path: String,
    #[serde(alias = "count")]
    amount: Option<u64>,
    exclusive: Option<bool>,
}

#[derive(Deserialize)]
struct Share {
    name: String,
    cpus: Option<u32>,
    #[serde(default)]
    cores: Vec<u32>,
    #[serde(default)]
    specialized_cores: Vec<u32>,
    #[serde(default)]
    gpus: Vec<Gpu>,
    memory_mib: Option<u64>,
    released: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Gpu {
    uuid: Option<String>,
    index: Option<u32>,
}

pub fn parse(text: &str) -> Result<Vec<ExistingAllocation>, String> {
    let allocations = match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map(|one| vec![one]),
        false => serde_json::from_str(text),
    };
    let allocations: Vec<Allocation> = allocations.map_err(|error| error.to_string())?;
    let at = |position, cause| format!("held allocation number {position}: {cause}");
    let ids: BTreeSet<u64> = allocations.iter().filter_map(|allocation| allocation.id).collect();
    let own = |allocation: Allocation| match allocation.parent.is_some_and(|parent| ids.contains(&parent)) {
        // Its reservation already holds these devices. An empty entry stays, so that later entries keep their
        // positions.
        true => Allocation { nodes: Vec::new(), pools: None, groups: None, vertices: None, ..allocation },
        false => allocation,
    };
    let read = |(position, allocation)| {
        check_kind(&allocation).and_then(|()| convert_allocation(own(allocation))).map_err(|cause| at(position, cause))
    };
    (1..).zip(allocations).map(read).collect()
}

fn is_kind(kind: &str, name: &str) -> bool {
    kind.trim().eq_ignore_ascii_case(name)
}

fn check_kind(allocation: &Allocation) -> Result<(), String> {
    let is_known = |kind: &&String| ["job", "reservation", "maintenance"].iter().any(|name| is_kind(kind, name));
    match allocation.kind.iter().find(|kind| !is_known(kind)) {
        Some(other) => Err(format!("its \"kind\" is {other:?}; it must be job, reservation or maintenance")),
        None => Ok(()),
    }
}

/// Converts one allocation as `--json` prints it. Any kind is accepted, since a newer controller may have more kinds.
pub fn from_json(allocation: serde_json::Value) -> Result<ExistingAllocation, String> {
    convert_allocation(serde_json::from_value(allocation).map_err(|error| error.to_string())?)
}

fn convert_allocation(allocation: Allocation) -> Result<ExistingAllocation, String> {
    let claim = |Claim { path, amount, exclusive }, usually| {
        let path = path.parse().map_err(|cause| format!("{cause}"))?;
        Ok(ExistingClaim { path, amount, exclusive: exclusive.unwrap_or(usually) })
    };
    let pools = allocation.pools.into_iter().flatten().map(|pool| claim(pool, false));
    let whole = [allocation.groups, allocation.vertices].into_iter().flatten().flatten().map(|it| claim(it, true));
    let time = |at: Option<Timestamp>, open| at.map_or(open, |at| Time::from_millis(at.as_millisecond()));
    let window = Window { start: time(allocation.start, Time::MIN), end: time(allocation.end, Time::MAX) };
    Ok(ExistingAllocation {
        id: allocation.id.map(AllocationId),
        window: (window != Window::ALWAYS).then_some(window),
        is_job: allocation.kind.as_ref().is_none_or(|kind| is_kind(kind, "job")),
        shares: allocation
            .nodes
            .into_iter()
            .filter(|share| share.released.is_none())
            .map(convert_share)
            .collect::<Result<_, _>>()?,
        claims: pools.chain(whole).collect::<Result<_, String>>()?,
    })
}

fn convert_share(
    Share { name, cpus, cores, specialized_cores, gpus, memory_mib, .. }: Share,
) -> Result<ExistingShare, String> {
    let cores = [cores, specialized_cores].concat();
    let node = name.parse().map_err(|cause| format!("{cause}"))?;
    if let Some(core) = cores.iter().find(|&&core| core >= NodeSpec::MAX_CORES) {
        return Err(format!("{node} has no core {core}"));
    }
    if cores.is_empty() && cpus.is_some_and(|cpus| cpus > 0) {
        return Err(format!("{node} has \"cpus\" without \"cores\": list the cores that it holds"));
    }
    let gpu = |gpu: Gpu| match (gpu.uuid, gpu.index) {
        (Some(uuid), _) => uuid.parse().map(GpuRef::Uuid).map_err(|cause| format!("{cause}")),
        (None, Some(index)) => Ok(GpuRef::Index(index)),
        (None, None) => Err(format!("a GPU of {node} has neither \"uuid\" nor \"index\"")),
    };
    let gpus = gpus.into_iter().map(gpu).collect::<Result<_, _>>()?;
    Ok(ExistingShare { node, cores: cores.into_iter().collect(), gpus, memory_mib: memory_mib.unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_alone_are_held_for_ever() {
        let held = parse("[{\"nodes\": [{\"name\": \"n1\", \"gpus\": [{\"index\": 2}]}]}]\r\n").unwrap();
        assert_eq!((held[0].id, held[0].window), (None, None));
        assert!(matches!(held[0].shares[0].gpus[..], [GpuRef::Index(2)]));
    }

    #[test]
    fn printed_allocations_are_read_back_and_queued_ones_hold_nothing() {
        let held = parse(
            r#"[{"id": 6, "state": "queued", "start": null, "end": null, "nodes": []},
                {"id": 7, "kind": "reservation", "start": "1970-01-01T00:00:01Z", "end": "1970-01-01T01:00:02+01:00",
                 "nodes": [{"name": "n1", "cpus": 4, "cores": [0, 5], "memory_mib": 9,
                            "gpus": [{"index": 0, "uuid": "GPU-a", "type": "h100"}]}]}]"#,
        );
        let [queued, held] = &held.unwrap()[..] else { panic!("there are two entries") };
        assert!(queued.shares.is_empty());
        let window = Window { start: Time::from_millis(1000), end: Time::from_millis(2000) };
        assert_eq!((held.id, held.window, held.is_job), (Some(AllocationId(7)), Some(window), false));
        assert_eq!((held.shares[0].cores.iter().collect(), held.shares[0].memory_mib), (vec![0, 5], 9));
        assert!(matches!(&held.shares[0].gpus[..], [GpuRef::Uuid(uuid)] if uuid.as_str() == "GPU-a"));
    }

    #[test]
    fn a_job_inside_a_listed_reservation_holds_nothing_more() {
        let entry = |id, parent| format!(r#"{{"id": {id}, "parent": {parent}, "nodes": [{{"name": "n1"}}]}}"#);
        let held = parse(&format!("[{}, {}, {}]", entry(1, "null"), entry(2, "1"), entry(3, "9"))).unwrap();
        assert_eq!(Vec::from_iter(held.iter().map(|held| held.shares.len())), [1, 0, 1]);
    }

    #[test]
    fn a_bad_entry_is_named_with_its_cause() {
        for (entry, cause) in [
            (r#"{"start": null}"#, "missing field `nodes`"),
            (r#"{"nodes": [{"name": "n1", "cores": [4000000000]}]}"#, "number 1: n1 has no core 4000000000"),
            (r#"{"kind": "jbo", "nodes": []}"#, "must be job, reservation or maintenance"),
            (r#"{"nodes": [{"name": "n1", "cpus": 2}]}"#, "without \"cores\""),
            (r#"{"nodes": [{"name": "n1", "gpus": [{}]}]}"#, "neither \"uuid\" nor \"index\""),
        ] {
            let error = parse(&format!("[{entry}]")).err().unwrap();
            assert!(error.contains(cause), "{entry}: {error}");
        }
    }
}
