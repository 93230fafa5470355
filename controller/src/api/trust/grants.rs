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

/// What one request for a renewal calls for.
struct Renewal {
    /// What the holder has now, for the registry.
    shown: v1::Holder,
    needs_certificate: bool,
    needs_authorities: bool,
}

impl Renewal {
    /// `None` if there is nothing to sign, send or record. `recorded` is what the holder last showed.
    fn check(
        signing: &store::Signing,
        leaf: &LeafCertificate,
        request: &v1::RenewRequest,
        recorded: &Option<v1::Holder>,
    ) -> Result<Option<Self>, Status> {
        if signing.current.is_none() && !request.force {
            return Ok(None);
        }
        let (authority, bundle) = (signing.authority_for(leaf.holder.role)?, signing.bundle()?);
        let shown = v1::Holder {
            role: leaf.holder.role.to_string(),
            name: leaf.holder.name.clone(),
            issuer: bundle.issuer_of(leaf).unwrap_or_default(),
            expires: Some(timestamp(leaf.expires)),
            authorities_digest: request.authorities_digest.clone(),
            release: request.release.clone(),
        };
        let (now, ca_expires) = (clocks::utc(), authority.expires()?);
        let is_due = request.force
            || shown.issuer != authority.fingerprint
            || leaf.is_due_for_renewal(now)
            || leaf.expires > ca_expires;
        let needs_authorities = request.authorities_digest != bundle.digest();
        if !is_due && !needs_authorities && recorded.as_ref() == Some(&shown) {
            return Ok(None);
        }
        let can_sign = !authority.key.is_empty() && now < ca_expires;
        Ok(Some(Self { shown, needs_certificate: request.force || is_due && can_sign, needs_authorities }))
    }
}

impl Service {
    /// What the registry knows of a holder. It is blank for one that the registry has never seen.
    pub(super) async fn holder_record(&self, who: &Identity) -> Result<store::Holder, Status> {
        let who = who.clone();
        Ok(self.controller.read(move |_, tables| registry::holder(tables, &who)).await?.unwrap_or_default())
    }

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
            let cause = format!("it and the digest may have {MAX_CLAIM_BYTES} bytes");
            return Err(InvalidMessage::field("release", cause).into());
        }
        // A controller that is out of touch must refuse, or a daemon that asks it would never hear of new members or
        // CAs.
        if self.controller.is_removed() || !*self.controller.in_touch.borrow() {
            return Err(self.controller.no_leader());
        }
        let recorded = self.holder_record(&leaf.holder).await?.shown;
        if Renewal::check(&self.controller.registry().signing, leaf, request, &recorded)?.is_none() {
            return Ok(self.grant(String::new(), String::new()));
        }
        // Something seems to be due, but this replica may be behind, so look again.
        self.controller.catch_up().await?;
        let registry = self.controller.registry();
        let signing = &registry.signing;
        let Some(renewal) = Renewal::check(signing, leaf, request, &recorded)? else {
            return Ok(self.grant(String::new(), String::new()));
        };
        check_revocations(&registry, leaf)?;
        if renewal.shown.issuer.is_empty() {
            return Err(Reason::BadCertificate.status("this certificate is from a CA that the cluster has retired"));
        }
        if recorded.as_ref() != Some(&renewal.shown) {
            self.note_holder_at_leader(renewal.shown, false).await?;
        }
        let spec = CertificateSpec {
            hosts: leaf.hosts.clone(),
            enrolled: leaf.enrolled,
            ..CertificateSpec::new(leaf.holder.clone(), leaf.public_key.clone(), signing.lifetime())
        };
        let certificate = if renewal.needs_certificate { signing.sign(spec)? } else { String::new() };
        let authorities = if renewal.needs_authorities { signing.pem() } else { String::new() };
        Ok(self.grant(authorities, certificate))
    }

    pub async fn note_holder_at_leader(&self, shown: v1::Holder, forwarded: bool) -> Result<(), Status> {
        if let Route::There(leader) = self.route(forwarded).await? {
            let mut peer = self.controller.peers.client(&leader.address, Lane::Forwarding)?;
            let request = NoteHolderRequest { target: leader.id, holder: Some(shown) };
            return self.controller.unless_deposed(&leader, peer.note_holder(request)).await.map(drop);
        }
        let who = parse_identity(parse_role(&shown.role)?, &shown.name)?;
        let mut editor = self.controller.edit_registry().await?;
        let known = self.holder_record(&who).await?;
        let holders = [(who.to_string(), store::Holder { shown: Some(shown), ..known })].into();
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
        let _permit = self.allowances.of(&user.name).call_permit(false)?;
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
        let spec = CertificateSpec {
            enrolled: enrolment_time(&registry, &user).max(enrolment_time(&registry, &by)),
            voucher: Some(Voucher { by, job }),
            ..CertificateSpec::new(
                Identity { role, ..user },
                request.public_key.clone(),
                VOUCHED_LIFETIME.min(signing.lifetime()),
            )
        };
        Ok(self.grant(signing.pem(), signing.sign(spec)?))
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
