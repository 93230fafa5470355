//! What is amiss with an allocation that has started, if anything is.

use berth_ledger::{
    AllocationRecord, Explanation, Fleet, GpuUuid, Kind, Ledger, Node, NodeName, Obstacle, Run, Share, WaitFacts,
};

use crate::placement::PlanContext;
use crate::reservation::{out_of_service, running_reservation};
use crate::wording::{MAX_NAMED, display_id, joined};

pub(super) fn explain_running(context: PlanContext, running: &AllocationRecord) -> Explanation {
    if let Some(lost) = lost_hardware(context.fleet, running) {
        lost.into()
    } else if let Some(silent) = explain_silent_nodes(context.ledger, running) {
        silent
    } else if running.work_lost {
        "the restored backup is older than it, so it is known from its nodes alone".to_owned().into()
    } else if running.request().options.preemptible && running.is_cut_short() {
        "it gives way at its end, and is then queued again".to_owned().into()
    } else {
        Explanation::default()
    }
}

pub(super) fn explain_releasing(run: &Run) -> Explanation {
    let nodes = Vec::from_iter(run.unreleased_shares().take(MAX_NAMED).map(|share| share.node.clone()));
    with_nodes(Obstacle::Nodes.because(format!("waits for {} to confirm the release", nodes.join(", "))), nodes)
}

pub(super) fn with_nodes(explanation: Explanation, nodes: Vec<NodeName>) -> Explanation {
    Explanation { facts: WaitFacts { nodes, ..WaitFacts::default() }, ..explanation }
}

fn explain_silent_nodes(ledger: &Ledger, running: &AllocationRecord) -> Option<Explanation> {
    if running.submission.kind == Kind::Maintenance {
        return None;
    }
    let nodes = running.held_shares().filter_map(|share| ledger.fleet().node(share.node.as_str()));
    let silent =
        Vec::from_iter(nodes.filter(|node| node.condition.silent).take(MAX_NAMED).map(|node| node.spec.name.clone()));
    let (first, id) = (silent.first()?, display_id(ledger, running.id));
    let (noun, verb) = if silent.len() == 1 { ("node", "is") } else { ("nodes", "are") };
    let command = if running.submission.is_fixed() || running.work_lost { "cancel" } else { "requeue" };
    let reason = format!(
        "waits for its {noun} {}, which {verb} silent; `berth {command} {id}` or `berth node dead {first}` gives it up",
        silent.join(", ")
    );
    Some(with_nodes(Obstacle::Hardware.because(reason), silent))
}

/// What a running reservation does without, or has swapped. `None` if it is whole, or if all its nodes are silent.
fn lost_hardware(fleet: &Fleet, reservation: &AllocationRecord) -> Option<String> {
    let run = running_reservation(reservation)?;
    let nodes = || run.placement.shares.iter().filter_map(|share| Some((share, fleet.node(share.node.as_str())?)));
    if nodes().all(|(_, node)| node.condition.silent) {
        return None;
    }
    let losses = nodes().flat_map(|(share, node)| losses_on(fleet, share, node));
    let swaps = run.swaps.iter().rev().map(|swap| {
        format!(
            "it took {} in place of {}",
            name_gpu(fleet, &swap.node, &swap.new),
            name_gpu(fleet, &swap.node, &swap.old)
        )
    });
    Some(joined(losses.chain(swaps).take(MAX_NAMED), "; ")).filter(|text| !text.is_empty())
}

fn losses_on(fleet: &Fleet, share: &Share, node: &Node) -> Vec<String> {
    if node.condition.dead {
        vec![format!("it goes on without node {}, which was declared dead", share.node)]
    } else if node.condition.silent {
        vec![format!("it goes on without node {}, which is silent", share.node)]
    } else {
        let describe = |(gpu, why)| {
            format!("it goes on without {}, which is out of service: {why}", name_gpu(fleet, &share.node, gpu))
        };
        out_of_service(fleet, share).map(describe).collect()
    }
}

fn name_gpu(fleet: &Fleet, node: &NodeName, uuid: &GpuUuid) -> String {
    match fleet.node(node.as_str()).and_then(|node| node.spec.gpus.iter().find(|gpu| gpu.uuid == *uuid)) {
        Some(gpu) => format!("GPU {} of {node} ({uuid})", gpu.index),
        None => format!("{uuid} of {node}"),
    }
}
