//! How an operator names a member: by its id or its address.

use std::collections::BTreeSet;

use berth_client::Address;
use berth_proto::refusal::Reason;
use tonic::Status;

use crate::api::service::Service;
use crate::schema::peer::Identity;
use crate::storage::types::Membership;

impl Service {
    pub(super) async fn identify(&self, address: &str) -> Result<Identity, Status> {
        address.parse::<Address>().map_err(|bad| Reason::Malformed.status(bad))?;
        // Unavailable, so that a client keeps trying while controllers are still starting.
        let unreachable = |cause| Status::unavailable(format!("no controller answers at {address}: {cause}"));
        self.controller.identify(0, address).await.map_err(unreachable)
    }
}

/// Finds members by id or by address. An address has two members while one replaces another there.
pub(super) fn members_named(membership: &Membership, named: &str) -> Result<BTreeSet<u64>, Status> {
    if named.parse::<u64>().is_err() && named.parse::<Address>().is_err() {
        return Err(
            Reason::Malformed.status(format!("{named:?} is neither a member's id nor an address such as ctl1:7400"))
        );
    }
    Ok(membership
        .nodes()
        .filter(|&(id, node)| named.parse() == Ok(*id) || node.addr == named)
        .map(|(&id, _)| id)
        .collect())
}

pub(super) fn not_a_member(named: &str) -> Status {
    Reason::NotFound.status(format!("{named} is not a member; `berth cluster status` lists them"))
}
