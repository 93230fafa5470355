//! CAs, certificate holders, tokens and operators' actions, as tables and as JSON.

use berth_cli_common::text::time::{local, rfc3339};
use berth_cli_common::text::{escape, non_empty};
use berth_formats::hostlist;
use berth_proto::v1;
use serde_json::{Value, json};

use super::format::table;
use super::report::Report;

const SHORT_FINGERPRINT: usize = 16;

fn short(digits: &str, count: usize) -> String {
    digits.chars().take(count).collect()
}

pub fn token_id(token: &v1::Token) -> String {
    short(&token.digest, 8)
}

pub fn token_json(token: &v1::Token) -> Value {
    let v1::Token { role, names, creator, expires, .. } = token;
    json!({"id": token_id(token), "role": role, "names": names, "expires": rfc3339(*expires), "creator": creator})
}

pub struct Tokens(pub Vec<v1::Token>);

impl Report for Tokens {
    fn json(&self) -> Value {
        self.0.iter().map(token_json).collect()
    }

    fn text(&self) -> String {
        let row = |token: &v1::Token| {
            let names = hostlist::compress(token.names.iter().map(String::as_str));
            let names = non_empty(&names).unwrap_or("any new").to_owned();
            [token_id(token), token.role.clone(), names, local(token.expires), token.creator.clone()]
        };
        table(["ID", "ROLE", "NAMES", "EXPIRES", "CREATOR"], self.0.iter().map(row))
    }
}

impl Report for v1::TrustStatus {
    fn json(&self) -> Value {
        let authorities = self
            .authorities
            .iter()
            .map(|ca| json!({"subject": ca.subject, "fingerprint": ca.fingerprint, "expires": rfc3339(ca.expires)}));
        let holders = self.holders.iter().map(|v1::Holder { role, name, issuer, expires, release, .. }| {
            json!({"role": role, "name": name, "issuer": issuer, "expires": rfc3339(*expires), "release": non_empty(release)})
        });
        let revocations = self.revocations.iter().map(|v1::Revocation { role, name, at, operator, why, .. }| {
            json!({"role": role, "name": name, "at": rfc3339(*at), "operator": operator, "why": why})
        });
        json!({
            "entrusted": self.entrusted,
            "rotating": self.rotating,
            "behind": self.behind,
            "former_members": self.former_members,
            "authorities": Value::from_iter(authorities),
            "holders": Value::from_iter(holders),
            "revocations": Value::from_iter(revocations),
        })
    }

    fn text(&self) -> String {
        let authorities = self.authorities.iter();
        let authorities =
            authorities.map(|ca| [short(&ca.fingerprint, SHORT_FINGERPRINT), local(ca.expires), ca.subject.clone()]);
        let mut parts = vec![table(["CA", "EXPIRES", "SUBJECT"], authorities)];
        if !self.holders.is_empty() {
            let rows =
                self.holders.iter().cloned().map(|v1::Holder { role, name, issuer, expires, release, .. }| {
                    [role, name, short(&issuer, SHORT_FINGERPRINT), local(expires), release]
                });
            parts.push(table(["ROLE", "NAME", "CA", "EXPIRES", "RELEASE"], rows));
        }
        if !self.revocations.is_empty() {
            let rows = self
                .revocations
                .iter()
                .cloned()
                .map(|revoked| [revoked.role, revoked.name, local(revoked.at), revoked.operator, revoked.why]);
            parts.push(table(["ROLE", "NAME", "REVOKED", "BY", "WHY"], rows));
        }
        if !self.entrusted {
            parts.push("The controllers cannot sign. `berth cert entrust` lets them.\n".to_owned());
        } else if self.rotating && self.behind.is_empty() {
            parts.push("A rotation is under way, and no known holder needs the old CA.\n".to_owned());
        } else if self.rotating {
            let behind = escape(&self.behind.join(", "));
            parts.push(format!("A rotation is under way. The old CA is still needed by {behind}.\n"));
        }
        parts.join("\n")
    }
}

pub struct Actions(pub Vec<v1::Action>);

impl Report for Actions {
    fn json(&self) -> Value {
        let action = |v1::Action { number, at, operator, verb, subject, why }: &v1::Action| json!({"number": number, "at": rfc3339(*at), "operator": operator, "verb": verb, "subject": subject, "why": non_empty(why)});
        self.0.iter().map(action).collect()
    }

    fn text(&self) -> String {
        let rows = self.0.iter().cloned().map(|action| {
            [local(action.at), action.operator, format!("{} {}", action.verb, action.subject), action.why]
        });
        table(["WHEN", "WHO", "WHAT", "WHY"], rows)
    }
}
