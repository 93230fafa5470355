//! Join tokens. The cluster keeps only a digest of each secret.

use berth_client::Role;
use berth_ledger::Span;
use berth_proto::convert::{InvalidMessage, required, span, timestamp};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::parse::{parse_identity, parse_role};
use crate::api::auth::caller::Caller;
use crate::api::auth::stored_time;
use crate::api::service::Service;
use crate::clocks;
use crate::schema::store;

const MAX_TTL: Span = Span::from_days(7);
const MAX_TOKENS: usize = 10_000;
const MAX_NAMES: usize = 100_000;
pub(super) const ID_DIGITS: usize = 8;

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
}
