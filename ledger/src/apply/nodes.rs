//! Refuses changes to a node that would remove something that is still held.

use crate::base::NodeName;
use crate::error::ApplyError;
use crate::model::completeness::FitError;
use crate::model::fleet::NodeSpec;
use crate::state::Ledger;

/// A held GPU must stay in its node's description. If it were dropped, another node could list it and book it again.
pub(super) fn check_node_change(ledger: &Ledger, spec: &NodeSpec) -> Result<(), ApplyError> {
    spec.check_structure().map_err(|cause| ApplyError::InvalidNode { node: spec.name.clone(), cause })?;
    let (Some(known), Some(timeline)) =
        (ledger.fleet().node(spec.name.as_str()), ledger.calendar().timeline(&spec.name))
    else {
        return Ok(());
    };
    for hold in timeline.holds().iter().filter(|hold| !hold.fence) {
        let mut held = hold.devices.gpus.iter().map(|slot| &known.spec.gpus[slot as usize].uuid);
        if let Some(gpu) = held.find(|gpu| spec.gpu_slot(gpu).is_none()) {
            return Err(ApplyError::GpuStillHeld { node: spec.name.clone(), gpu: gpu.clone(), holder: hold.holder });
        }
    }
    Ok(())
}

pub(super) fn check_node_removal(ledger: &Ledger, node: &NodeName) -> Result<(), ApplyError> {
    ledger.fleet().node(node.as_str()).ok_or_else(|| FitError::UnknownNode(node.clone()))?;
    match ledger.holders(node).next() {
        Some(holder) => Err(ApplyError::NodeStillHeld { node: node.clone(), holder: holder.id }),
        None => Ok(()),
    }
}
