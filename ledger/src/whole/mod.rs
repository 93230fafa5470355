//! The check that a placement names all that its request asked for (G2).

mod flat;
mod nested;

use std::collections::BTreeSet;

pub(crate) use flat::layout_fits_node;
pub(crate) use nested::check_on_fleet;

use crate::{GpuUuid, Kind, Label, NodeName, Placement, Request, Resources, Share, Span, VertexPath};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPlacement {
    #[error("it names {offered} {what}, but {asked} were asked for")]
    WrongCount { what: &'static str, asked: u64, offered: u64 },
    #[error("on {node} it names {offered} {what}, but {asked} were asked for")]
    WrongCountOnNode { node: NodeName, what: &'static str, asked: u64, offered: u64 },
    #[error("it names {offered} of {kind}, but {asked} were asked for")]
    TooLittleOf { kind: Label, asked: u64, offered: u64 },
    #[error("it names {0} twice")]
    RepeatedClaim(VertexPath),
    #[error("it names node {0} twice")]
    RepeatedNode(NodeName),
    #[error("it names GPU {0} twice")]
    RepeatedGpu(GpuUuid),
    #[error("it leaves out node {0}, which was asked for")]
    MissingNode(NodeName),
    #[error("it uses node {0}, which the request rules out")]
    UnwantedNode(NodeName),
    #[error("its window lasts {offered}, but {asked} is needed")]
    WrongLength { asked: Span, offered: Span },
    #[error("its request is invalid: {0}")]
    InvalidRequest(#[from] crate::InvalidRequest),
    #[error("its record of releases or steps does not match its nodes")]
    InconsistentRun,
    #[error("its tasks do not match its request or its devices")]
    InconsistentTasks,
    #[error("an array holds nothing itself, and keeps track of its tasks")]
    InconsistentArray,
}

impl Placement {
    pub(crate) fn check_complete(&self, kind: &Kind, request: &Request) -> Result<(), InvalidPlacement> {
        let asked = if kind.is_job() { request.limit + self.margin } else { request.limit };
        let length = self.window.length();
        if length > asked || length < asked && !request.options.may_be_cut_short() || self.margin >= length {
            return Err(InvalidPlacement::WrongLength { asked, offered: self.window.length() });
        }
        let resources = &request.resources;
        self.check_names(resources)?;
        match &resources.nested {
            _ if *kind == Kind::Maintenance => Ok(()),
            Some(nested) => nested::check(self, nested),
            None => flat::check(self, resources),
        }
    }

    fn check_names(&self, resources: &Resources) -> Result<(), InvalidPlacement> {
        let (mut used, mut gpus, mut paths) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let choosing = resources.chooses_among_named();
        for Share { node, gpus: held, .. } in &self.shares {
            if !used.insert(node) {
                return Err(InvalidPlacement::RepeatedNode(node.clone()));
            }
            if resources.excluded_nodes.contains(node) || choosing && !resources.named_nodes.contains(node) {
                return Err(InvalidPlacement::UnwantedNode(node.clone()));
            }
            if let Some(gpu) = held.iter().find(|gpu| !gpus.insert(&gpu.uuid)) {
                return Err(InvalidPlacement::RepeatedGpu(gpu.uuid.clone()));
            }
        }
        if let Some(claim) =
            self.claims.pools.iter().chain(&self.claims.groups).find(|claim| !paths.insert(&claim.path))
        {
            return Err(InvalidPlacement::RepeatedClaim(claim.path.clone()));
        }
        match resources.named_nodes.iter().find(|node| !choosing && !used.contains(node)) {
            Some(node) => Err(InvalidPlacement::MissingNode(node.clone())),
            None => Ok(()),
        }
    }
}
