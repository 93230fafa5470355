//! Certificates for callers who have one already: renewals, and the short-lived ones of users and jobs.

use berth_client::trust::{CertificateSpec, LeafCertificate, Voucher};
use berth_client::{Identity, Role};
use berth_ledger::{AllocationId, Span};
use berth_proto::convert::{InvalidMessage, timestamp};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::parse::{parse_identity, parse_role};
use super::revocation::enrolment_time;
use crate::api::auth::caller::wrong_role;
use crate::api::auth::check_revocations;
use crate::api::service::{Route, Service};
use crate::clocks;
use crate::raft::Lane;
use crate::schema::peer::NoteHolderRequest;
use crate::schema::store;
use crate::state::registry;

const VOUCHED_LIFETIME: Span = Span::from_secs(3600);
const MAX_CLAIM_BYTES: usize = 64;

impl Service {
    pub fn grant(&self, authorities: String, certificate: String) -> v1::Grant {
        let controllers = self.controller.membership().nodes().map(|(_, node)| node.addr.clone()).collect();
        v1::Grant { authorities, certificate, controllers }
    }

    /// Daemons ask every few seconds, so the usual answer, that nothing is due, comes from this replica alone.
    pub async fn renew_for(&self, leaf: &LeafCertificate, request: &v1::RenewRequest) -> Result<v1::Grant, Status> {
        if leaf.voucher.is_some() || leaf.holder.role == Role::Job {
            return Err(Reason::NotAllowed.status("a short-lived certificate is not renewed; ask its socket again"));
        }
        if request.release.len().max(request.authorities_digest.len()) > MAX_CLAIM_BYTES {
            return Err(InvalidMessage::field(
                "release",
                format!("it and the digest may have {MAX_CLAIM_BYTES} bytes"),
            )
            .into());
        }
        // A controller that is out of touch must refuse, or a daemon that asks it would never hear of new members or
        // CAs.
        if self.controller.is_removed() || !*self.controller.in_touch.borrow() {
            return Err(self.controller.no_leader());
        }
        let who = leaf.holder.clone();
        let known =
            self.controller.read(move |_, tables| registry::holder(tables, &who)).await?.and_then(|it| it.shown);
        let mut is_fresh = false;
        loop {
            let registry = self.controller.registry();
            let signing = &registry.signing;
            if signing.current.is_none() && !request.force {
                return Ok(self.grant(String::new(), String::new()));
            }
            let (wanted, bundle) = (signing.authority_for(leaf.holder.role)?, signing.bundle()?);
            let shown = v1::Holder {
                role: leaf.holder.role.to_string(),
                name: leaf.holder.name.clone(),
                issuer: bundle.issuer_of(leaf).unwrap_or_default(),
                expires: Some(timestamp(leaf.expires)),
                authorities_digest: request.authorities_digest.clone(),
                release: request.release.clone(),
            };
            let (now, ca_expires) = (clocks::utc(), wanted.expires()?);
            let is_due = request.force
                || shown.issuer != wanted.fingerprint
                || leaf.is_due_for_renewal(now)
                || leaf.expires > ca_expires;
            let has_others = request.authorities_digest != bundle.digest();
            if !is_due && !has_others && known.as_ref() == Some(&shown) {
                return Ok(self.grant(String::new(), String::new()));
            }
            if !std::mem::replace(&mut is_fresh, true) {
                self.controller.catch_up().await?;
                continue;
            }
            check_revocations(&registry, leaf)?;
            if shown.issuer.is_empty() {
                return Err(Reason::BadCertificate.status("this certificate is from a CA that the cluster has retired"));
            }
            if known.as_ref() != Some(&shown) {
                self.note_holder_at_leader(shown, false).await?;
            }
            let order = CertificateSpec {
                hosts: leaf.hosts.clone(),
                enrolled: leaf.enrolled,
                ..CertificateSpec::new(leaf.holder.clone(), leaf.public_key.clone(), signing.lifetime())
            };
            let can_sign = request.force || !wanted.key.is_empty() && now < ca_expires;
            let certificate = if is_due && can_sign { signing.sign(order)? } else { String::new() };
            return Ok(self.grant(if has_others { signing.pem() } else { String::new() }, certificate));
        }
    }

    pub async fn note_holder_at_leader(&self, shown: v1::Holder, forwarded: bool) -> Result<(), Status> {
        if let Route::There(leader) = self.route(forwarded).await? {
            let mut peer = self.controller.peers.client(&leader.address, Lane::Forwarding)?;
            let request = NoteHolderRequest { target: leader.id, holder: Some(shown) };
            return self.controller.unless_deposed(&leader, peer.note_holder(request)).await.map(drop);
        }
        let who = parse_identity(parse_role(&shown.role)?, &shown.name)?;
        let (key, mut editor) = (who.to_string(), self.controller.edit_registry().await?);
        let known = self.controller.read(move |_, tables| registry::holder(tables, &who)).await?.unwrap_or_default();
        let holders = [(key, store::Holder { shown: Some(shown), ..known })].into();
        editor.commit(store::Edit { holders, ..Default::default() }).await.map(drop)
    }

    pub async fn vouch_for(&self, leaf: &LeafCertificate, request: &v1::VouchRequest) -> Result<v1::Grant, Status> {
        let by = leaf.holder.clone();
        let role = match by.role {
            Role::Login => Role::User,
            Role::Agent => Role::Job,
            _ => return Err(wrong_role("a login node's or an agent's", &by)),
        };
        let user = parse_identity(Role::User, &request.user)?;
        let _place = self.allowances.of(&user.name).admit_call(false)?;
        if self.controller.is_removed() {
            return Err(self.controller.no_leader());
        }
        // Without a quorum this replica's own copy will do, so that users can still make stale reads.
        if *self.controller.in_touch.borrow() {
            self.controller.catch_up().await?;
        }
        let job = if role == Role::Job { Some(self.job_on(&by.name, &user.name, request.job).await?) } else { None };
        let registry = self.controller.registry();
        check_revocations(&registry, leaf)?;
        let signing = &registry.signing;
        let order = CertificateSpec {
            enrolled: enrolment_time(&registry, &user).max(enrolment_time(&registry, &by)),
            voucher: Some(Voucher { by, job }),
            ..CertificateSpec::new(
                Identity { role, ..user },
                request.public_key.clone(),
                VOUCHED_LIFETIME.min(signing.lifetime()),
            )
        };
        Ok(self.grant(signing.pem(), signing.sign(order)?))
    }

    /// An agent speaks only for the work on its own node.
    async fn job_on(&self, node: &str, user: &str, id: u64) -> Result<(AllocationId, u32), Status> {
        let id = AllocationId(id);
        let live = self.controller.read(move |committed, _| Ok(committed.state.ledger.allocation(id).cloned())).await?;
        let job = live.filter(|job| {
            job.submission.user.as_str() == user
                && job.run().is_some_and(|run| run.unreleased_shares().any(|share| share.node.as_str() == node))
        });
        let none = || Reason::NotAllowed.status(format!("{user} has no allocation {id} running on node {node}"));
        job.map(|job| (id, job.attempt)).ok_or_else(none)
    }
}
