//! Checks a client's or a daemon's certificate, key and CA.

use std::os::unix::fs::PermissionsExt;

use berth_cli_common::files;
use berth_cli_common::text::shell_quote;
use berth_client::Credentials;
use berth_client::trust::{self, CredentialSource};
use berth_ledger::Span;
use nix::unistd::{AccessFlags, eaccess};

use super::findings::Findings;

const CA_EXPIRY_WARNING: Span = Span::from_days(180);
const REPLACE: &str = "get another with `berth token` or `berth cert issue`";

pub fn check(findings: &mut Findings, credentials: &Credentials) {
    let own = credentials.current();
    let now = trust::now();
    let leaf = &own.leaf;
    let expires = own.leaf.expires;
    if expires <= now {
        findings.fault(
            "certificate",
            format!("it expired at {expires}"),
            format!("check the clock; if it is right, {REPLACE}"),
        );
    } else if expires.since(now).millis() < leaf.lifetime().millis() / 4 {
        let remedy = format!("it is not being renewed: have an operator run `berth cert entrust`, or {REPLACE}");
        findings.warn("certificate", format!("it expires at {expires}"), remedy);
    } else {
        findings.ok("certificate", format!("{}, until {expires}", leaf.holder));
    }
    if own.issuer.is_none() {
        let remedy = "unless the certificate's file carries its chain, give `ca` the certificate of the CA that did";
        findings.warn("CA", "none of the trusted CAs has signed this certificate", remedy);
    }
    for anchor in own.bundle.certificates().iter().filter(|anchor| anchor.expires < now + CA_EXPIRY_WARNING) {
        let subject = &anchor.subject;
        let expires = anchor.expires;
        let remedy = "every certificate ends with it: `berth cert init --dir NEW`, then `berth cert rotate`";
        if expires <= now {
            findings.fault("CA", format!("{subject} expired at {expires}"), remedy)
        } else {
            findings.warn("CA", format!("{subject} expires at {expires}"), remedy)
        }
    }
    let CredentialSource::Files { ca, cert, key } = credentials.source() else { return };
    if key.metadata().is_ok_and(|found| found.permissions().mode() & 0o007 != 0) {
        findings.fault(
            "key",
            format!("any user can read {}", key.display()),
            format!("chmod 600 {}", shell_quote(key)),
        );
    }
    let mut folders =
        [ca, cert].map(|file| files::beside(&file.canonicalize().unwrap_or_else(|_| file.clone()), "")).to_vec();
    folders.dedup();
    for folder in folders.iter().filter(|folder| eaccess(*folder, AccessFlags::W_OK).is_err()) {
        let found = format!("{} cannot be written, so no renewal can be stored", folder.display());
        findings.warn(
            "renewal",
            found,
            "move the files to a folder of this user's, unless the site's CA replaces them",
        );
    }
}
