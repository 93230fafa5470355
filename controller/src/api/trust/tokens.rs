//! Join tokens. The cluster keeps only a digest of each secret.

use berth_client::Role;
use berth_client::trust::{CertificateSpec, digest};
use berth_ledger::Span;
use berth_proto::convert::{InvalidMessage, required, span, timestamp};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::parse::{parse_identity, parse_role};
use super::revocation::enrolment_time;
use crate::api::auth::caller::Caller;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::schema::store;
use crate::state::registry;

const MAX_TTL: Span = Span::from_days(7);
const MAX_TOKENS: usize = 10_000;
const MAX_NAMES: usize = 100_000;
const ID_DIGITS: usize = 8;

pub fn is_live(token: &v1::Token) -> bool {
    stored_time(token.expires) > clocks::utc()
}

pub fn live_token<'a>(signing: &'a store::Signing, digest: &str) -> Result<&'a v1::Token, Status> {
    signing.tokens.iter().find(|token| token.digest == digest && is_live(token)).ok_or_else(|| {
        Reason::BadToken.status("this token has expired, was revoked, or is another cluster's; `berth token` makes one")
    })
}

impl Service {
    pub async fn add_token(&self, caller: &Caller, request: v1::CreateTokenRequest) -> Result<v1::Token, Status> {
        let v1::CreateTokenRequest { digest, role: role_name, names, ttl } = request;
        let (role, ttl) = (parse_role(&role_name)?, span("ttl", required("ttl", ttl)?)?);
        if digest.len() != 64 || !digest.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(InvalidMessage::field("digest", "it is not a SHA-256 in lower-case hex").into());
        }
        if ttl == Span::ZERO || ttl > MAX_TTL {
            return Err(InvalidMessage::field("ttl", "a token lasts from an instant to 7 days").into());
        }
        if names.is_empty() && !matches!(role, Role::Agent | Role::Login) {
            return Err(
                InvalidMessage::field("names", format!("a token for the role {role} must name its holder")).into()
            );
        }
        names.iter().try_for_each(|name| parse_identity(role, name).map(drop))?;

        let mut editor = self.controller.edit_registry().await?;
        let mut signing = store::Signing::clone(&editor.registry.signing);
        signing.require()?;
        signing.tokens.retain(is_live);
        if let Some(made) = signing.tokens.iter().find(|token| token.digest == digest) {
            return Ok(made.clone());
        }
        let named: usize = signing.tokens.iter().map(|token| token.names.len()).sum();
        if signing.tokens.len() >= MAX_TOKENS || named + names.len() > MAX_NAMES {
            return Err(Reason::OverLimit.status(format!(
                "the cluster keeps {MAX_TOKENS} tokens, for {MAX_NAMES} names in all; revoke some, or let them expire"
            )));
        }
        let whom = if names.is_empty() { "of any new name".to_owned() } else { names.join(",") };
        let action = Some(caller.action("create token", format!("{} for {role} {whom}", &digest[..ID_DIGITS])));
        let (expires, creator) = (Some(timestamp(clocks::utc() + ttl)), caller.user.to_string());
        let token = v1::Token {
            digest,
            role: role.to_string(),
            names,
            expires,
            creator,
            created: Some(timestamp(clocks::utc())),
        };
        signing.tokens.push(token.clone());
        editor.commit(store::Edit { signing: Some(signing), action, ..Default::default() }).await?;
        Ok(token)
    }

    /// It is no error if the token is gone already, so that a repeat is safe.
    pub async fn remove_token(&self, caller: &Caller, id: &str) -> Result<(), Status> {
        if id.len() != ID_DIGITS {
            return Err(
                InvalidMessage::field("id", format!("it has {ID_DIGITS} digits, as in `berth token list`")).into()
            );
        }
        let mut editor = self.controller.edit_registry().await?;
        let mut signing = store::Signing::clone(&editor.registry.signing);
        if signing.tokens.extract_if(.., |token| token.digest.starts_with(id)).count() > 0 {
            let action = Some(caller.action("revoke token", id));
            editor.commit(store::Edit { signing: Some(signing), action, ..Default::default() }).await?;
        }
        Ok(())
    }

    pub async fn admit_by_token(&self, request: v1::JoinRequest) -> Result<v1::Grant, Status> {
        let (secret, key) = (digest(&request.secret), digest(&request.public_key));
        let mut editor = self.controller.edit_registry().await?;
        let registry = editor.registry.clone();
        let token = live_token(&registry.signing, &secret)?.clone();
        let who = parse_identity(parse_role(&token.role)?, &request.name)?;
        let sought = who.clone();
        let (known, is_node) = self
            .controller
            .read(move |committed, tables| {
                let is_node = sought.role == Role::Agent && committed.state.ledger.fleet().node(&sought.name).is_some();
                Ok((registry::holder(tables, &sought)?, is_node))
            })
            .await?;
        let used = known.as_ref().filter(|known| known.token == secret);
        let revocation = registry.revocation(&who);
        let has_same_key = known.as_ref().is_some_and(|known| {
            known.key == key && revocation.is_none_or(|it| stored_time(it.at).millis() < known.enrolled)
        });
        let is_repeat = used.is_some() && has_same_key;
        // A removal frees the name, but not for a token that the removed node may still have.
        let is_freed = revocation.is_some_and(|it| it.removed && stored_time(it.at) < stored_time(token.created))
            && known.as_ref().is_none_or(|known| known.shown.is_none())
            && !is_node;
        let is_known = known.is_some() || is_node || revocation.is_some();
        let refusal = match () {
            _ if is_repeat => None,
            _ if used.is_some() => Some(format!("{who} has used this token already")),
            _ if token.names.is_empty() && is_known && !is_freed && !has_same_key => Some(format!(
                "the cluster knows {who} already; to replace it, use a token from `berth token --role {} --name {}`",
                who.role, who.name
            )),
            _ if !token.names.is_empty() && !token.names.contains(&who.name) => {
                Some(format!("this token is not for {who}"))
            }
            _ => None,
        };
        if let Some(cause) = refusal {
            return Err(Reason::BadToken.status(cause));
        }

        let (signing, enrolled) = (&registry.signing, enrolment_time(&registry, &who));
        let order = CertificateSpec {
            hosts: request.hosts,
            enrolled,
            ..CertificateSpec::new(who.clone(), request.public_key, signing.lifetime())
        };
        let certificate = signing.sign(order)?;
        let shown = Some(v1::Holder {
            role: who.role.to_string(),
            name: who.name.clone(),
            issuer: signing.authority_for(who.role)?.fingerprint.clone(),
            expires: Some(timestamp(
                (clocks::utc() + signing.lifetime()).min(signing.authority_for(who.role)?.expires()?),
            )),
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
        editor
            .commit(store::Edit { holders: [(who.to_string(), holder)].into(), action, ..Default::default() })
            .await?;
        Ok(self.grant(signing.pem(), certificate))
    }
}
