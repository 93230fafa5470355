//! The CAs, tokens, holders and revocations, and who holds a rotation up.

use std::collections::BTreeSet;

use berth_client::trust::CaCertificate;
use berth_client::{Identity, Role};
use berth_proto::convert::timestamp;
use berth_proto::v1::{self, trust_status};
use tonic::Status;

use super::tokens::is_live;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::state::registry;

impl Service {
    pub async fn trust_status(&self) -> Result<v1::TrustStatus, Status> {
        let read = self.controller.read(|committed, tables| {
            let nodes = committed.state.ledger.fleet().nodes_after("").filter(|node| !node.condition.dead);
            let nodes: BTreeSet<_> = nodes.map(|node| node.spec.name.to_string()).collect();
            Ok((committed.state.registry.clone(), registry::holders(tables)?, nodes))
        });
        let (registry, holders, mut unheard) = read.await?;
        let signing = &registry.signing;
        let own = self.controller.peers.credentials().current();
        let bundle = if signing.current.is_some() { signing.bundle()? } else { own.bundle.clone() };
        let mut holders: Vec<_> = holders.into_iter().filter_map(|holder| holder.shown).collect();
        holders.retain(|holder| stored_time(holder.expires) > clocks::utc());

        let mut behind = Vec::new();
        if let (Some(new), Some(old)) = (&signing.current, &signing.previous) {
            behind = self.await_members(|member| member.authorities_digest == bundle.digest()).await;
            for holder in holders.iter().filter(|holder| holder.role != Role::Controller.as_str()) {
                if holder.role == Role::Agent.as_str() {
                    unheard.remove(&holder.name);
                }
                let has_new_only = holder.issuer == new.fingerprint && holder.authorities_digest != bundle.digest();
                if holder.issuer == old.fingerprint || has_new_only {
                    behind.push(format!("{} {}", holder.role, holder.name));
                }
            }
            let agents = unheard.into_iter().map(|name| Identity { role: Role::Agent, name });
            behind.extend(agents.filter(|who| registry.revocation(who).is_none()).map(|who| who.to_string()));
        }
        let describe = |ca: &CaCertificate| trust_status::Authority {
            subject: ca.subject.clone(),
            fingerprint: ca.fingerprint(),
            expires: Some(timestamp(ca.expires)),
        };
        Ok(v1::TrustStatus {
            authorities: bundle.certificates().iter().map(describe).collect(),
            entrusted: signing.current.is_some(),
            rotating: signing.previous.is_some(),
            tokens: signing.tokens.iter().filter(|token| is_live(token)).cloned().collect(),
            holders,
            revocations: registry.general.revocations.values().cloned().collect(),
            behind,
            former_members: signing.current.iter().flat_map(|current| current.former_members.clone()).collect(),
        })
    }
}
