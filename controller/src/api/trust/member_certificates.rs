//! Keeps a record of each member's certificate, and revokes it once the member has left.
//!
//! The record is made while the member answers, since one that is replaced is usually dead. What is left to do follows
//! from the record and the membership, so the next leader finishes what this one began.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_client::trust::is_removal;
use berth_client::{Identity, Role};
use berth_ledger::{Span, Time};
use berth_proto::convert::timestamp;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::revocation::enrolment_time;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::raft::Lane;
use crate::schema::peer;
use crate::schema::store::{self, MemberCertificate, Signing};
use crate::state::registry::{CLUSTER_VERSION, Registry};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A member's files can be replaced while it runs, so its record is refreshed this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(1);

impl MemberCertificate {
    fn from_identity(identity: &peer::Identity, address: &str) -> Self {
        Self { name: identity.certificate_name.clone(), enrolled: identity.enrolled, address: address.to_owned() }
    }

    fn holder(&self) -> Identity {
        Identity { role: Role::Controller, name: self.name.clone() }
    }

    /// False for a member that has never answered.
    fn is_known(&self) -> bool {
        !self.name.is_empty()
    }
}

/// Whether a certificate whose line was first issued at `enrolled` is void.
fn is_revoked(registry: &Registry, who: &Identity, enrolled: Time) -> bool {
    registry.revocation(who).is_some_and(|revocation| enrolled <= stored_time(revocation.at))
}

impl Service {
    pub async fn keep_member_certificates(&self) -> Infallible {
        let (controller, mut refreshed) = (&self.controller, Instant::now());
        loop {
            sleep(CHECK_INTERVAL).await;
            if !controller.leads_a_majority() {
                if !*controller.in_touch.borrow() && !controller.is_removed() {
                    self.ask_if_removed().await;
                }
                continue;
            }
            let recorded = &self.controller.registry().signing.members;
            let is_complete = recorded.keys().eq(controller.membership().nodes().map(|(id, _)| id))
                && recorded.values().all(MemberCertificate::is_known);
            if (!is_complete || refreshed.elapsed() > REFRESH_INTERVAL)
                && let Ok(_lock) = self.membership_lock.try_lock()
            {
                refreshed = Instant::now();
                // A failure is tried again in a later round.
                let _ = self.update_member_certificates("the leader").await;
            }
        }
    }

    /// The others no longer tell a revoked controller who the members are, so only their refusal shows it that it was
    /// removed.
    async fn ask_if_removed(&self) {
        let controller = &self.controller;
        for (&id, node) in controller.membership().nodes().filter(|(id, _)| **id != controller.id) {
            let ask = async {
                controller.peers.client(&node.addr, Lane::Control)?.identify(controller.integrity.header(id)).await
            };
            if let Ok(Err(refusal)) = timeout(IDENTIFY_TIMEOUT, ask).await
                && is_removal(&refusal)
            {
                controller.set_removed(true);
            }
        }
    }

    /// The others would refuse a revoked controller's calls, so it would count as a member and be of no use.
    pub fn check_not_revoked(&self, joiner: &peer::Identity, address: &str) -> Result<(), Status> {
        let who = MemberCertificate::from_identity(joiner, address).holder();
        if is_revoked(&self.controller.registry(), &who, Time::from_millis(joiner.enrolled)) {
            return Err(Reason::WrongState.status(format!(
                "the controller at {address} cannot join: its certificate is revoked; start it on an empty data \
                 folder, with a token from `berth token --role controller --name {}`",
                who.name
            )));
        }
        Ok(())
    }

    /// Only the leader calls this, while it holds `membership_lock`.
    pub async fn update_member_certificates(&self, operator: &str) -> Result<(), Status> {
        let (controller, registry) = (&self.controller, self.controller.registry());
        if registry.version() < CLUSTER_VERSION {
            return Ok(());
        }
        let (membership, recorded) = (controller.membership(), &registry.signing.members);
        let answers: BTreeMap<_, _> = controller.poll_members().collect().await;
        let mut members = BTreeMap::new();
        for (id, node) in membership.nodes() {
            let shown = answers
                .get(id)
                .and_then(Option::as_ref)
                .map(|answer| MemberCertificate::from_identity(answer, &node.addr));
            let known = shown.or_else(|| recorded.get(id).cloned()).unwrap_or_default();
            members.insert(*id, MemberCertificate { address: node.addr.clone(), ..known });
        }
        let mut leavers = recorded.clone();
        leavers.retain(|id, _| !members.contains_key(id));
        // A member whose certificate is unknown may share that of one who left, so nothing is revoked yet.
        if !members.values().all(MemberCertificate::is_known) {
            members.append(&mut leavers);
        }
        if members == *recorded {
            return Ok(());
        }
        let mut in_use = Vec::from_iter(members.values().cloned());
        for (&id, leaver) in &leavers {
            // Another controller at that address is on a new folder, and about to be added. Its certificate must stay
            // valid.
            let successor = controller.identify(0, &leaver.address).await.ok().filter(|found| found.id != id);
            in_use.extend(successor.map(|found| MemberCertificate::from_identity(&found, &leaver.address)));
        }

        let mut editor = controller.edit_registry().await?;
        if controller.membership() != membership || editor.registry.signing.members != *recorded {
            return Err(controller.no_leader());
        }
        let mut signing = Signing { members, ..Signing::clone(&editor.registry.signing) };
        let mut edit = store::Edit::default();
        for leaver in leavers.values().filter(|leaver| !in_use.contains(leaver)) {
            if let Some(authority) = &mut signing.current
                && !authority.former_members.contains(&leaver.address)
            {
                authority.former_members.push(leaver.address.clone());
            }
            if !leaver.is_known() {
                tracing::warn!(
                    "the member at {} never showed its certificate; run `berth cert revoke`",
                    leaver.address
                );
                continue;
            }
            self.revoke_leaver(leaver, &in_use, &editor.registry, operator, &mut edit).await?;
        }
        editor.commit(store::Edit { signing: Some(signing), ..edit }).await.map(drop)
    }

    /// Adds the revocation of a former member's certificate to `edit`, unless that would void one of `in_use`.
    async fn revoke_leaver(
        &self,
        leaver: &MemberCertificate,
        in_use: &[MemberCertificate],
        registry: &Registry,
        operator: &str,
        edit: &mut store::Edit,
    ) -> Result<(), Status> {
        let who = leaver.holder();
        let holder = self.holder_record(&who).await?;
        // A revocation voids a name's certificates up to a time, so it stops short of any that is still needed.
        let namesakes = in_use.iter().filter(|other| other.name == leaver.name).map(|other| other.enrolled);
        let joined_since = Some(holder.enrolled).filter(|&joined| joined > leaver.enrolled);
        let oldest_needed = namesakes.chain(joined_since).min();
        let enrolled = Time::from_millis(leaver.enrolled);
        let at = match oldest_needed {
            Some(needed) => Time::from_millis(needed) - Span::from_millis(1),
            None => enrolment_time(registry, &who).max(enrolled),
        };
        if at < enrolled || is_revoked(registry, &who, at) {
            return Ok(());
        }
        let why = format!("the member at {} left the group", leaver.address);
        tracing::info!("revoking the certificate of {who}: {why}");
        if oldest_needed.is_none() {
            edit.holders.insert(who.to_string(), store::Holder { shown: None, ..holder });
        }
        let revocation = v1::Revocation {
            role: who.role.to_string(),
            name: who.name.clone(),
            at: Some(timestamp(at)),
            operator: operator.to_owned(),
            why,
            removed: true,
        };
        edit.revocations.insert(who.to_string(), revocation);
        Ok(())
    }
}
