//! Revocation. It voids all that a holder was given up to a time, since a list of serial numbers would miss renewals.

use std::time::Duration;

use berth_client::{Identity, Role};
use berth_ledger::{NodeName, Span, Time};
use berth_proto::convert::timestamp;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use tonic::Status;

use crate::api::auth::caller::Caller;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::schema::{peer, store};
use crate::state::registry::Registry;

/// This is well within the time that a client waits on its first try.
const MEMBERS_TIMEOUT: Duration = Duration::from_millis(1200);

/// The time to stamp a new line of certificates with. It is now, or just after the holder's revocation if another
/// controller's clock has put that later.
pub fn enrolment_time(registry: &Registry, who: &Identity) -> Time {
    let after = registry.revocation(who).map(|revocation| stored_time(revocation.at) + Span::from_millis(1));
    clocks::utc().max(after.unwrap_or_default())
}

impl Service {
    pub async fn revoke_by_order(&self, caller: &Caller, who: Identity) -> Result<(), Status> {
        if caller.why.is_empty() {
            return Err(Reason::Malformed.status("a revocation needs a reason: give --why"));
        }
        self.revoke_holder(caller, who, false).await
    }

    /// Without this, the node's agent would connect again and bring the node back.
    pub async fn revoke_removed_node(&self, caller: &Caller, node: &NodeName) -> Result<(), Status> {
        self.revoke_holder(caller, Identity { role: Role::Agent, name: node.to_string() }, true).await
    }

    async fn revoke_holder(&self, caller: &Caller, who: Identity, removed: bool) -> Result<(), Status> {
        let mut editor = self.controller.edit_registry().await?;
        let known = self.holder_record(&who).await?;
        let revocation = v1::Revocation {
            role: who.role.to_string(),
            name: who.name.clone(),
            at: Some(timestamp(enrolment_time(&editor.registry, &who).max(Time::from_millis(known.enrolled)))),
            operator: caller.user.to_string(),
            why: if caller.why.is_empty() { "it was removed".to_owned() } else { caller.why.clone() },
            removed,
        };
        let edit = store::Edit {
            revocations: [(who.to_string(), revocation)].into(),
            holders: [(who.to_string(), store::Holder { shown: None, ..known })].into(),
            // A removal has a record of its own.
            action: (!removed).then(|| caller.action("revoke", &who)),
            ..Default::default()
        };
        let index = editor.commit(edit).await?;
        drop(editor);
        self.await_members(|member| member.applied >= Some(index)).await;
        Ok(())
    }

    /// Waits briefly until `is_ready` holds for every member that answers. Returns the members for which it is not
    /// known to hold.
    pub async fn await_members(&self, is_ready: impl Fn(&peer::Identity) -> bool) -> Vec<String> {
        let give_up = tokio::time::Instant::now() + MEMBERS_TIMEOUT;
        loop {
            let mut late: Vec<_> = self.controller.poll_members().collect().await;
            late.retain(|(_, answer)| !answer.as_ref().is_some_and(&is_ready));
            if late.iter().all(|(_, answer)| answer.is_none()) || tokio::time::Instant::now() >= give_up {
                let named = late.into_iter().filter_map(|(id, _)| self.controller.address_of(id));
                return named.map(|address| format!("controller {address}")).collect();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
