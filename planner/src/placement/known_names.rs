//! Checks that the fleet has the partitions, features, GPU types and nodes that a request names.

use std::collections::BTreeSet;

use berth_ledger::{Fleet, GpuType, Label, NodeSpec, Resources};

use super::error::NeverFitsError;

pub(super) fn gpu_kinds(fleet: &Fleet) -> BTreeSet<GpuType> {
    fleet.classes().flat_map(|class| &class.sample.gpus).map(|gpu| gpu.kind.clone()).collect()
}

pub(super) fn check_names(fleet: &Fleet, resources: &Resources) -> Result<(), NeverFitsError> {
    if fleet.nodes().len() == 0 {
        return Err(NeverFitsError::NoNodes);
    }
    if let Some((asked, known)) = first_unknown(fleet, &resources.partitions, |node| &node.partitions) {
        return Err(NeverFitsError::UnknownPartition { asked, known });
    }
    if let Some((asked, known)) = first_unknown(fleet, &resources.features, |node| &node.features) {
        return Err(NeverFitsError::UnknownFeature { asked, known });
    }
    // One alternative may name a feature that only another site has. It is an error only if every alternative does.
    let mut choices =
        resources.feature_choices.iter().map(|choice| first_unknown(fleet, choice, |node| &node.features));
    if let Some(Some((asked, known))) = choices.next()
        && choices.all(|unknown| unknown.is_some())
    {
        return Err(NeverFitsError::UnknownFeature { asked, known });
    }
    for asked in resources.gpus.iter().flat_map(|gpus| gpus.kind.iter().chain(gpus.mix.keys())) {
        let known = gpu_kinds(fleet);
        if !known.contains(asked) {
            return Err(NeverFitsError::UnknownGpuType { asked: asked.clone(), known });
        }
    }
    let mut mentioned = resources.named_nodes.iter().chain(resources.excluded_nodes.iter());
    match mentioned.find(|name| fleet.node(name.as_str()).is_none()) {
        Some(name) => Err(NeverFitsError::UnknownNode(name)),
        None => Ok(()),
    }
}

/// The first of the `asked` labels that no node has, and all those that some node has.
fn first_unknown(
    fleet: &Fleet,
    asked: &[Label],
    labels: fn(&NodeSpec) -> &BTreeSet<Label>,
) -> Option<(Label, BTreeSet<Label>)> {
    let samples = || fleet.classes().map(|class| &class.sample);
    let unknown = asked.iter().find(|asked| !samples().any(|node| labels(node).contains(*asked)))?;
    Some((unknown.clone(), samples().flat_map(labels).cloned().collect()))
}
