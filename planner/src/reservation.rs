//! Questions about a running reservation that both the scheduler and its explanations ask.

use berth_ledger::{AllocationRecord, Fleet, GpuUuid, Kind, NodeName, Phase, Run, Share};

/// The run of a reservation that has not begun to end.
pub(crate) fn running_reservation(allocation: &AllocationRecord) -> Option<&Run> {
    match (&allocation.phase, &allocation.submission.kind) {
        (Phase::Running(run), Kind::Reservation) => Some(run),
        _ => None,
    }
}

pub(crate) fn share_on<'a>(run: &'a Run, node: &NodeName) -> Option<&'a Share> {
    run.placement.shares.on(node)
}

/// The share's GPUs that are out of service, each with the reason.
pub(crate) fn out_of_service<'a>(fleet: &'a Fleet, share: &'a Share) -> impl Iterator<Item = (&'a GpuUuid, String)> {
    let node = fleet.node(share.node.as_str());
    share.gpus.iter().filter_map(move |gpu| Some((&gpu.uuid, fleet.gpu_fault(node?, &gpu.uuid)?)))
}
