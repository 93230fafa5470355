//! Hands the cluster a CA, and replaces it with no outage.
//!
//! 1. Both CAs are trusted. Everyone but the controllers takes a certificate from the new one, and learns to trust it.
//! 2. The controllers take theirs.
//! 3. The old CA is retired.

use std::collections::BTreeSet;

use berth_client::trust::{CaCertificate, CertificateSigner, PrivateKey};
use berth_client::{Identity, Role};
use berth_ledger::Span;
use berth_proto::convert::{InvalidMessage, span, timestamp};
use berth_proto::refusal::Reason;
use berth_proto::v1::{self, trust_status};
use futures::StreamExt;
use tonic::Status;

use super::tokens::is_live;
use crate::api::auth::caller::Caller;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::schema::store::{self, Authority, Signing};
use crate::state::registry;

const DEFAULT_LIFETIME: Span = Span::from_days(365);
const LIFETIMES: std::ops::RangeInclusive<Span> = Span::from_secs(10)..=Span::from_days(3650);
const MAX_NAMES_SHOWN: usize = 10;

fn authority(anchor: &CaCertificate, key: String) -> Authority {
    Authority { certificate: anchor.pem(), fingerprint: anchor.fingerprint(), key, former_members: Vec::new() }
}

impl Service {
    pub async fn take_authority(&self, caller: &Caller, request: v1::EntrustRequest) -> Result<(), Status> {
        let signer =
            PrivateKey::from_pem(&request.key).and_then(|key| CertificateSigner::new(&request.certificate, key));
        let signer = signer
            .and_then(|it| it.self_test().map(|()| it))
            .map_err(|cause| InvalidMessage::field("the CA", cause))?;
        let lifetime = request.lifetime.map(|lifetime| span("lifetime", lifetime)).transpose()?;
        if lifetime.is_some_and(|lifetime| !LIFETIMES.contains(&lifetime)) {
            return Err(InvalidMessage::field("lifetime", "a certificate lasts from 10 seconds to 10 years").into());
        }
        let (new, own) = (authority(signer.ca(), signer.key_pem()), self.controller.peers.credentials().current());
        let mut editor = self.controller.edit_registry().await?;
        let mut signing = Signing::clone(&editor.registry.signing);
        let by_files = own.bundle.certificates().iter().find(|anchor| anchor.has_signed(&own.leaf));
        let in_use = signing.current.clone().or_else(|| by_files.map(|anchor| authority(anchor, String::new())));
        let refuse = |cause: &str| Err(Reason::WrongState.status(cause));
        match in_use.filter(|in_use| in_use.fingerprint != new.fingerprint) {
            None if request.rotate && signing.previous.is_none() => {
                return refuse("this is the CA in use; `berth cert init --dir NEW` makes another");
            }
            None if signing.current.is_none() && own.bundle.certificates().len() > 1 => {
                return refuse(
                    "the controllers trust several CAs, and would drop all but this one; leave only it in their files",
                );
            }
            None => {}
            Some(_) if !request.rotate => {
                return refuse("this is not the CA that the cluster uses; `berth cert rotate` moves to another");
            }
            Some(_) if signing.previous.is_some() => {
                return refuse("a rotation is under way; end it with `berth cert rotate --finish` first");
            }
            Some(_) if signing.retired.contains(&new.fingerprint) => return refuse("this CA has been retired"),
            previous => (signing.previous, signing.controllers_moved) = (previous, false),
        }
        let same = signing.current.take().filter(|current| current.fingerprint == new.fingerprint);
        let new = Authority { former_members: same.unwrap_or_default().former_members, ..new };
        let kept = Some(signing.lifetime()).filter(|&kept| kept > Span::ZERO);
        (signing.current, signing.lifetime_ms) = (Some(new), lifetime.or(kept).unwrap_or(DEFAULT_LIFETIME).millis());
        let bundle = signing.bundle()?;
        if signing != *editor.registry.signing {
            let verb = if request.rotate { "begin rotation" } else { "entrust" };
            let action = Some(caller.action(verb, &signer.ca().subject));
            editor.commit(store::Edit { signing: Some(signing), action, ..Default::default() }).await?;
        }
        drop(editor);
        self.await_members(|member| member.authorities_digest == bundle.digest()).await;
        Ok(())
    }

    /// It works out from the registry what is left to do, so a repeat finishes one that was interrupted.
    pub async fn retire_previous(&self, caller: &Caller, force: bool) -> Result<(), Status> {
        self.controller.catch_up().await?;
        let before = self.controller.registry().signing;
        let (new, Some(old)) = (&before.require()?.fingerprint, &before.previous) else { return Ok(()) };
        let step = async |change: &(dyn Fn(&mut Signing) + Sync), action| {
            let mut editor = self.controller.edit_registry().await?;
            let mut signing = Signing::clone(&editor.registry.signing);
            if signing.previous.as_ref() == Some(old) {
                change(&mut signing);
                editor.commit(store::Edit { signing: Some(signing), action, ..Default::default() }).await?;
            }
            Ok::<_, Status>(())
        };
        if !before.controllers_moved {
            let behind = self.trust_status().await?.behind;
            if !behind.is_empty() && !force {
                let more = if behind.len() > MAX_NAMES_SHOWN { ", and more" } else { "" };
                return Err(Reason::WrongState.status(format!(
                    "the old CA is still needed by {}{more}; wait for them, revoke them, or lock them out with --force",
                    behind[..behind.len().min(MAX_NAMES_SHOWN)].join(", ")
                )));
            }
            step(&|signing| signing.controllers_moved = true, None).await?;
        }
        let late = self.await_members(|member| member.issuer == *new).await;
        let answers: Vec<_> = self.controller.poll_members().collect().await;
        let is_one_up = answers.iter().flat_map(|(_, answer)| answer).any(|member| member.issuer != *new);
        // Even by force, no member that answers is left behind: that could cost the quorum.
        if is_one_up || !late.is_empty() && !force {
            return Err(Status::unavailable(format!("{} has no certificate from the new CA yet", late.join(", "))));
        }
        let retire = |signing: &mut Signing| signing.retired.extend(signing.previous.take().map(|it| it.fingerprint));
        let subject = format!("retired CA {}{}", &old.fingerprint[..16], if force { ", by force" } else { "" });
        step(&retire, Some(caller.action("finish rotation", subject))).await?;
        let bundle = self.controller.registry().signing.bundle()?;
        self.await_members(|member| member.authorities_digest == bundle.digest()).await;
        Ok(())
    }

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
        let describe = |anchor: &CaCertificate| trust_status::Authority {
            subject: anchor.subject.clone(),
            fingerprint: anchor.fingerprint(),
            expires: Some(timestamp(anchor.expires)),
        };
        Ok(v1::TrustStatus {
            authorities: bundle.certificates().iter().map(describe).collect(),
            entrusted: signing.current.is_some(),
            rotating: signing.previous.is_some(),
            tokens: signing.tokens.iter().filter(|token| is_live(token)).cloned().collect(),
            holders,
            revocations: registry.general.revocations.values().cloned().collect(),
            behind,
            former_members: signing.current.iter().flat_map(|it| it.former_members.clone()).collect(),
        })
    }
}
