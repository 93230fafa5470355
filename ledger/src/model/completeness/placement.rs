//! The check that a placement names all that its request asked for (G2).

use std::collections::BTreeSet;

use super::error::InvalidPlacement;
use super::flat::check_flat;
use super::nested::check_nested;
use crate::model::placement::{Placement, Share};
use crate::model::request::{Kind, Request, Resources};

impl Placement {
    pub(crate) fn check_complete(&self, kind: &Kind, request: &Request) -> Result<(), InvalidPlacement> {
        let asked = if kind.is_job() { request.limit + self.margin } else { request.limit };
        let length = self.window.length();
        let is_too_short = length < asked && !request.options.may_be_cut_short();
        if length > asked || is_too_short || self.margin >= length {
            return Err(InvalidPlacement::WrongLength { asked, offered: length });
        }
        let resources = &request.resources;
        self.check_names(resources)?;
        match &resources.nested {
            _ if *kind == Kind::Maintenance => Ok(()),
            Some(nested) => check_nested(self, nested),
            None => check_flat(self, resources),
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
        match resources.named_nodes.iter().take_while(|_| !choosing).find(|node| !used.contains(node)) {
            Some(node) => Err(InvalidPlacement::MissingNode(node)),
            None => Ok(()),
        }
    }
}
