//! Reads the JSON file of existing allocations that `--held` names.

use std::collections::BTreeSet;

use berth_ledger::{AllocationId, InvalidName, NodeName, NodeSpec, Time, Window};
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

#[derive(Debug, thiserror::Error)]
pub enum HeldFileError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// `position` counts from 1.
    #[error("held allocation number {position}: {cause}")]
    Allocation { position: usize, cause: InvalidAllocation },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidAllocation {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("its \"kind\" is {kind:?}; it must be job, reservation or maintenance")]
    UnknownKind { kind: String },
    #[error("{node} has no core {core}")]
    NoSuchCore { node: NodeName, core: u32 },
    #[error("{node} has \"cpus\" without \"cores\": list the cores that it holds")]
    CpusWithoutCores { node: NodeName },
    #[error("a GPU of {node} has neither \"uuid\" nor \"index\"")]
    UnnamedGpu { node: NodeName },
}

/// Parses an array of allocations, or a single one.
pub fn parse(text: &str) -> Result<Vec<ExistingAllocation>, HeldFileError> {
    let is_single = text.trim_start().starts_with('{');
    let allocations: Vec<Allocation> =
        if is_single { vec![serde_json::from_str(text)?] } else { serde_json::from_str(text)? };
    let ids: BTreeSet<u64> = allocations.iter().filter_map(|allocation| allocation.id).collect();
    let read = |mut allocation: Allocation| {
        check_kind(&allocation)?;
        if allocation.parent.is_some_and(|parent| ids.contains(&parent)) {
            // Its reservation already holds these devices. An empty entry stays, so that later entries keep their
            // positions.
            allocation = Allocation { nodes: Vec::new(), pools: None, groups: None, vertices: None, ..allocation };
        }
        convert_allocation(allocation)
    };
    (1..)
        .zip(allocations)
        .map(|(position, allocation)| read(allocation).map_err(|cause| HeldFileError::Allocation { position, cause }))
        .collect()
}

/// Converts one allocation as `--json` prints it. Any kind is accepted, since a newer controller may have more kinds.
pub fn from_json(allocation: serde_json::Value) -> Result<ExistingAllocation, InvalidAllocation> {
    convert_allocation(serde_json::from_value(allocation)?)
}

fn is_kind(kind: &str, name: &str) -> bool {
    kind.trim().eq_ignore_ascii_case(name)
}

fn check_kind(allocation: &Allocation) -> Result<(), InvalidAllocation> {
    match &allocation.kind {
        Some(kind) if !["job", "reservation", "maintenance"].iter().any(|name| is_kind(kind, name)) => {
            Err(InvalidAllocation::UnknownKind { kind: kind.clone() })
        }
        _ => Ok(()),
    }
}

fn convert_allocation(allocation: Allocation) -> Result<ExistingAllocation, InvalidAllocation> {
    let time = |at: Timestamp| Time::from_millis(at.as_millisecond());
    let window =
        Window { start: allocation.start.map_or(Time::MIN, time), end: allocation.end.map_or(Time::MAX, time) };
    let shares = allocation.nodes.into_iter().filter(|share| share.released.is_none());
    let pools = allocation.pools.into_iter().flatten().map(|pool| convert_claim(pool, false));
    let groups = allocation.groups.into_iter().chain(allocation.vertices).flatten();
    let claims = pools.chain(groups.map(|group| convert_claim(group, true)));
    Ok(ExistingAllocation {
        id: allocation.id.map(AllocationId),
        window: (window != Window::ALWAYS).then_some(window),
        is_job: allocation.kind.as_ref().is_none_or(|kind| is_kind(kind, "job")),
        shares: shares.map(convert_share).collect::<Result<_, _>>()?,
        claims: claims.collect::<Result<_, _>>()?,
    })
}

fn convert_claim(claim: Claim, exclusive_by_default: bool) -> Result<ExistingClaim, InvalidAllocation> {
    let exclusive = claim.exclusive.unwrap_or(exclusive_by_default);
    Ok(ExistingClaim { path: claim.path.parse()?, amount: claim.amount, exclusive })
}

fn convert_share(share: Share) -> Result<ExistingShare, InvalidAllocation> {
    let node: NodeName = share.name.parse()?;
    let cores = [share.cores, share.specialized_cores].concat();
    if let Some(&core) = cores.iter().find(|&&core| core >= NodeSpec::MAX_CORES) {
        return Err(InvalidAllocation::NoSuchCore { node, core });
    }
    if cores.is_empty() && share.cpus.is_some_and(|cpus| cpus > 0) {
        return Err(InvalidAllocation::CpusWithoutCores { node });
    }
    let gpu = |gpu: Gpu| match (gpu.uuid, gpu.index) {
        (Some(uuid), _) => Ok(GpuRef::Uuid(uuid.parse()?)),
        (None, Some(index)) => Ok(GpuRef::Index(index)),
        (None, None) => Err(InvalidAllocation::UnnamedGpu { node: node.clone() }),
    };
    let gpus = share.gpus.into_iter().map(gpu).collect::<Result<_, _>>()?;
    Ok(ExistingShare { node, cores: cores.into_iter().collect(), gpus, memory_mib: share.memory_mib.unwrap_or(0) })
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
            let error = parse(&format!("[{entry}]")).err().unwrap().to_string();
            assert!(error.contains(cause), "{entry}: {error}");
        }
    }
}
