//! Writes a node into the ledger as its agent reports it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{ApplyError, Change, Gpu, GpuUuid, Ledger, Node, NodeCondition, NodeName, NodeSpec, Span, Strays};

use crate::scheduler::sessions::{AttemptReport, Inventory, NodeSessions, Session};
use crate::scheduler::view::LedgerView;

/// Marks the node up. It makes no entry if the node has no session, or if nothing has changed.
pub fn update_node(view: &mut LedgerView, sessions: &NodeSessions, name: &NodeName) -> Result<(), ApplyError> {
    let Some(session) = sessions.session(name) else { return Ok(()) };
    let known = view.ledger().fleet().node(name.as_str()).map(Arc::as_ref);
    let node = describe(view.ledger(), known, session);
    if known == Some(&node) {
        return Ok(());
    }
    // The GPUs that must stay listed come on top of those that were admitted, so there may now be too many.
    node.spec.validate().map_err(|cause| ApplyError::InvalidNode { node: name.clone(), cause })?;
    for notice in condition_notices(name, known.map(|known| &known.condition), &node.condition) {
        view.notify(notice);
    }
    view.decide(|transaction| transaction.apply(Change::PutNode(Arc::new(node))))
}

fn condition_notices(name: &NodeName, old: Option<&NodeCondition>, new: &NodeCondition) -> Vec<String> {
    let mut notices = Vec::new();
    if old.is_none_or(|old| old.silent) {
        notices.push(format!("node {name} is up"));
    }
    if let Some(fault) = &new.fault
        && old.is_none_or(|old| old.fault.is_none())
    {
        notices.push(format!("node {name} takes no work: {fault:?}"));
    }
    if let Some(fault) = &new.driver_fault
        && old.is_none_or(|old| old.driver_fault.is_none())
    {
        notices.push(format!("node {name} cannot list its GPUs: {fault:?}"));
    }
    for (gpu, fault) in &new.gpu_faults {
        if old.is_none_or(|old| !old.gpu_faults.contains_key(gpu)) {
            notices.push(format!("GPU {gpu} on {name} is out of service: {fault:?}"));
        }
    }
    notices
}

/// The node as its agent reports it, plus what operators have ordered and the GPUs that must stay listed.
fn describe(ledger: &Ledger, known: Option<&Node>, session: &Session) -> Node {
    let Inventory {
        machine,
        instance,
        incarnation,
        session: session_number,
        mut spec,
        mut fault,
        address,
        driver_fault,
        mut gpu_faults,
        unenforced,
        stopping,
        ..
    } = session.inventory().clone();
    match ledger.policy().sharing.all_partitions_of(&spec.name, spec.partitions.clone()) {
        Ok(partitions) => spec.partitions = partitions,
        // The policy is at fault and not the agent, which must stay connected to see it mended.
        Err(error) => fault = Some(error.to_string()),
    }
    gpu_faults.retain(|gpu, _| spec.gpu_slot(gpu).is_some());
    let old = known.map_or_else(|| ledger.fleet().graph().initial_condition(&spec), |known| known.condition.clone());
    let old_gpus = known.map_or(&[][..], |known| &known.spec.gpus);
    for gpu in old_gpus {
        // A broken driver says nothing about which GPUs there are.
        if spec.gpu_slot(&gpu.uuid).is_none() && (driver_fault.is_some() || is_held(ledger, &spec.name, &gpu.uuid)) {
            withhold_overlapping(&spec, gpu, &mut gpu_faults);
            spec.gpus.push(Gpu { near_cores: Default::default(), ..gpu.clone() });
            let reason = driver_fault.clone().unwrap_or_else(|| "its node no longer reports it".to_owned());
            gpu_faults.insert(gpu.uuid.clone(), reason);
        }
    }
    let condition = NodeCondition {
        clash: old.clash.clone().filter(|_| old.machine == machine),
        machine,
        instance,
        incarnation,
        session: session_number,
        silent: false,
        dead: false,
        last_heard: None,
        silent_for: Span::ZERO,
        expected_back: stopping,
        lost: false,
        // An unknown node may have joined after the backup was taken.
        unreconciled: known.map_or(ledger.header().may_be_restored(), |known| known.condition.unreconciled),
        fault,
        address,
        driver_fault,
        gpu_faults,
        gpu_drains: inherited_drains(old_gpus, &spec.gpus, &old.gpu_drains),
        unenforced,
        strays: strays(ledger, &spec.name, session),
        ..old
    };
    Node { spec, condition }
}

fn is_held(ledger: &Ledger, node: &NodeName, uuid: &GpuUuid) -> bool {
    let placements = ledger.holders(node).filter_map(|holder| holder.placement());
    placements.flat_map(|placement| &placement.shares).flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *uuid)
}

/// A GPU and its MIG instances or partitions are the same hardware, so one is withheld while the other is still held.
fn withhold_overlapping(spec: &NodeSpec, gone: &Gpu, faults: &mut BTreeMap<GpuUuid, String>) {
    let overlaps = |gpu: &&Gpu| gpu.parent.as_ref() == Some(&gone.uuid) || gone.parent.as_ref() == Some(&gpu.uuid);
    for gpu in spec.gpus.iter().filter(overlaps) {
        faults.entry(gpu.uuid.clone()).or_insert_with(|| format!("it overlaps {}, which is still held", gone.uuid));
    }
}

/// A drain outlasts a GPU's absence. If the GPU is split or joined again, the drain passes to what it has become.
fn inherited_drains(old: &[Gpu], new: &[Gpu], drains: &BTreeMap<GpuUuid, String>) -> BTreeMap<GpuUuid, String> {
    let physical = |gpu: &Gpu| gpu.parent.clone().unwrap_or_else(|| gpu.uuid.clone());
    let is_among = |gpus: &[Gpu], uuid: &GpuUuid| gpus.iter().any(|gpu| gpu.uuid == *uuid);
    let mut inherited = NodeCondition::default();
    for (uuid, reason) in drains {
        let drained = old.iter().find(|gpu| gpu.uuid == *uuid).map_or_else(|| uuid.clone(), physical);
        let mut same_hardware = new.iter().filter(|gpu| physical(gpu) == drained).peekable();
        let is_absent = same_hardware.peek().is_none();
        for heir in same_hardware.filter(|gpu| !is_among(old, &gpu.uuid)) {
            inherited.add_drain(Some(heir.uuid.clone()), reason);
        }
        if is_among(new, uuid) || is_absent {
            inherited.add_drain(Some(uuid.clone()), reason);
        }
    }
    inherited.gpu_drains
}

/// What the node runs that the ledger does not count as running there.
fn strays(ledger: &Ledger, name: &NodeName, session: &Session) -> Strays {
    let counted_share = |report: &AttemptReport| {
        let allocation = ledger.allocation(report.allocation).filter(|allocation| report.is_about(allocation))?;
        allocation.run()?.unreleased_shares().find(|share| share.node == *name)
    };
    let mut strays = Strays::default();
    for report in session.all_reports().filter(|report| !report.released) {
        let Some(share) = &report.share else { continue };
        if let Some(counted) = counted_share(report) {
            // A reservation's last attempt keeps the GPU that was swapped out, until the node has stopped that attempt.
            let swapped = share.gpus.iter().filter(|gpu| counted.gpus.iter().all(|held| held.uuid != gpu.uuid));
            strays.gpus.extend(swapped.map(|gpu| gpu.uuid.clone()));
        } else {
            share.cores.iter().for_each(|core| strays.cores.insert(core));
            strays.gpus.extend(share.gpus.iter().map(|gpu| gpu.uuid.clone()));
            strays.memory_mib = strays.memory_mib.saturating_add(share.memory_mib);
        }
    }
    strays
}
