//! Join, which gives a first certificate to a caller who has a token.

use berth_client::trust::{CertificateSpec, digest};
use berth_client::{Identity, Role};
use berth_proto::convert::timestamp;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::parse::{parse_identity, parse_role};
use super::revocation::enrolment_time;
use super::tokens::{ID_DIGITS, live_token};
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::schema::store;
use crate::state::registry;

/// All that decides whether a token admits a name.
struct Admission<'a> {
    token: &'a v1::Token,
    who: &'a Identity,
    /// The registry's record of that name.
    known: Option<&'a store::Holder>,
    /// The ledger lists a node of that name.
    is_node: bool,
    revocation: Option<&'a v1::Revocation>,
}

impl Admission<'_> {
    /// `key` is the digest of the caller's public key. Returns true for the repeat of a join that has succeeded.
    fn check(&self, key: &str) -> Result<bool, Status> {
        let Self { token, who, known, revocation, .. } = *self;
        let refuse = |cause: String| Err(Reason::BadToken.status(cause));
        let has_same_key = known.is_some_and(|known| {
            let is_revoked = revocation.is_some_and(|revocation| known.enrolled <= stored_time(revocation.at).millis());
            known.key == key && !is_revoked
        });
        if known.is_some_and(|known| known.token == token.digest) {
            return if has_same_key { Ok(true) } else { refuse(format!("{who} has used this token already")) };
        }
        if token.names.is_empty() && self.is_name_taken() && !has_same_key {
            return refuse(format!(
                "the cluster knows {who} already; to replace it, use a token from `berth token --role {} --name {}`",
                who.role, who.name
            ));
        }
        if !token.names.is_empty() && !token.names.contains(&who.name) {
            return refuse(format!("this token is not for {who}"));
        }
        Ok(false)
    }

    fn is_name_taken(&self) -> bool {
        let Self { token, known, is_node, revocation, .. } = *self;
        // A removal frees the name, but not for a token that the removed node may still have.
        let was_removed_before_token = revocation
            .is_some_and(|revocation| revocation.removed && stored_time(revocation.at) < stored_time(token.created));
        let is_freed = was_removed_before_token && known.is_none_or(|known| known.shown.is_none()) && !is_node;
        (known.is_some() || is_node || revocation.is_some()) && !is_freed
    }
}

impl Service {
    pub async fn join_by_token(&self, request: v1::JoinRequest) -> Result<v1::Grant, Status> {
        let (secret, key) = (digest(&request.secret), digest(&request.public_key));
        let mut editor = self.controller.edit_registry().await?;
        let registry = editor.registry.clone();
        let token = live_token(&registry.signing, &secret)?.clone();
        let who = parse_identity(parse_role(&token.role)?, &request.name)?;
        let sought = who.clone();
        let look_up = self.controller.read(move |committed, tables| {
            let is_node = sought.role == Role::Agent && committed.state.ledger.fleet().node(&sought.name).is_some();
            Ok((registry::holder(tables, &sought)?, is_node))
        });
        let (known, is_node) = look_up.await?;
        let admission = Admission {
            token: &token,
            who: &who,
            known: known.as_ref(),
            is_node,
            revocation: registry.revocation(&who),
        };
        let is_repeat = admission.check(&key)?;

        let (signing, enrolled) = (&registry.signing, enrolment_time(&registry, &who));
        let spec = CertificateSpec {
            hosts: request.hosts,
            enrolled,
            ..CertificateSpec::new(who.clone(), request.public_key, signing.lifetime())
        };
        let certificate = signing.sign(spec)?;
        let authority = signing.authority_for(who.role)?;
        let expires = (clocks::utc() + signing.lifetime()).min(authority.expires()?);
        let shown = Some(v1::Holder {
            role: who.role.to_string(),
            name: who.name.clone(),
            issuer: authority.fingerprint.clone(),
            expires: Some(timestamp(expires)),
            authorities_digest: signing.bundle()?.digest().to_owned(),
            release: String::new(),
        });
        let action = (!is_repeat).then(|| v1::Action {
            at: Some(timestamp(clocks::utc())),
            operator: token.creator,
            verb: "admit".into(),
            subject: who.to_string(),
            why: format!("it had token {}", &secret[..ID_DIGITS]),
            number: 0,
        });
        let holder = store::Holder { shown, token: secret.clone(), key, enrolled: enrolled.millis() };
        let holders = [(who.to_string(), holder)].into();
        editor.commit(store::Edit { holders, action, ..Default::default() }).await?;
        Ok(self.grant(signing.pem(), certificate))
    }
}
