//! Hands the cluster a CA, and replaces it with no outage.
//!
//! 1. Both CAs are trusted. Everyone but the controllers takes a certificate from the new one, and learns to trust it.
//! 2. The controllers take theirs.
//! 3. The old CA is retired.

use berth_client::trust::{CaCertificate, CertificateError, CertificateSigner, PrivateKey};
use berth_ledger::Span;
use berth_proto::convert::{InvalidMessage, span};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use tonic::Status;

use crate::api::auth::caller::Caller;
use crate::api::service::Service;
use crate::schema::store::{self, Authority, Signing};

const DEFAULT_LIFETIME: Span = Span::from_days(365);
const LIFETIMES: std::ops::RangeInclusive<Span> = Span::from_secs(10)..=Span::from_days(3650);
const MAX_NAMES_SHOWN: usize = 10;

fn authority(ca: &CaCertificate, key: String) -> Authority {
    Authority { certificate: ca.pem(), fingerprint: ca.fingerprint(), key, former_members: Vec::new() }
}

fn tested_signer(request: &v1::EntrustRequest) -> Result<CertificateSigner, CertificateError> {
    let signer = CertificateSigner::new(&request.certificate, PrivateKey::from_pem(&request.key)?)?;
    signer.self_test()?;
    Ok(signer)
}

impl Service {
    pub async fn take_authority(&self, caller: &Caller, request: v1::EntrustRequest) -> Result<(), Status> {
        let signer = tested_signer(&request).map_err(|cause| InvalidMessage::field("the CA", cause))?;
        let lifetime = request.lifetime.map(|lifetime| span("lifetime", lifetime)).transpose()?;
        if lifetime.is_some_and(|lifetime| !LIFETIMES.contains(&lifetime)) {
            return Err(InvalidMessage::field("lifetime", "a certificate lasts from 10 seconds to 10 years").into());
        }
        let (new, own) = (authority(signer.ca(), signer.key_pem()), self.controller.peers.credentials().current());
        let mut editor = self.controller.edit_registry().await?;
        let mut signing = Signing::clone(&editor.registry.signing);
        let issuer_of_own = own.bundle.certificates().iter().find(|ca| ca.has_signed(&own.leaf));
        let in_use = signing.current.clone().or_else(|| issuer_of_own.map(|ca| authority(ca, String::new())));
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
        let earlier_lifetime = Some(signing.lifetime()).filter(|&earlier| earlier > Span::ZERO);
        signing.current = Some(new);
        signing.lifetime_ms = lifetime.or(earlier_lifetime).unwrap_or(DEFAULT_LIFETIME).millis();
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
        let answers_with_old_ca = answers.iter().flat_map(|(_, answer)| answer).any(|member| member.issuer != *new);
        // Even by force, no member that answers is left behind: that could cost the quorum.
        if answers_with_old_ca || !late.is_empty() && !force {
            return Err(Status::unavailable(format!("{} has no certificate from the new CA yet", late.join(", "))));
        }
        let retire = |signing: &mut Signing| {
            signing.retired.extend(signing.previous.take().map(|previous| previous.fingerprint))
        };
        let subject = format!("retired CA {}{}", &old.fingerprint[..16], if force { ", by force" } else { "" });
        step(&retire, Some(caller.action("finish rotation", subject))).await?;
        let bundle = self.controller.registry().signing.bundle()?;
        self.await_members(|member| member.authorities_digest == bundle.digest()).await;
        Ok(())
    }
}
