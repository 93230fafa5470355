//! `berth cert issue` signs a certificate with the CA's key on this host.

use std::path::{Path, PathBuf};

use berth_cli_common::connection::client_file::ClientFile;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::files::{self, MAX_SETTINGS_MIB, PUBLIC_MODE};
use berth_cli_common::terminal;
use berth_cli_common::text::{or_empty, shell_quote};
use berth_client::trust::CaBundle;
use berth_client::{Address, Identity, Role};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::certificates::authority::{self, Authority, CA_CERT, CA_DAYS, DEFAULT_FOLDER, KeyPairFiles};
use crate::output::{Report, labelled_lines};

pub const ISSUE_HELP: &str = "\
It writes ROLE-NAME.pem and ROLE-NAME.key, and overwrites nothing.

Examples:
  berth cert issue --role controller --name ctl1 --host ctl1.example.org --host 10.0.0.1
  berth cert issue --role agent --name gpu01 --out gpu01
  berth cert issue --role operator --name ana --controllers ctl1:7400,ctl2:7400,ctl3:7400";

#[derive(Args)]
pub struct IssueArgs {
    /// controller, agent, login, operator or user
    #[arg(long, value_parser = parse_issuable_role)]
    role: Role,
    /// The controller's or node's name, or the Unix user whose jobs these will be
    #[arg(long)]
    name: String,
    /// The CA's folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
    /// Write here, with a copy of ca.pem [default: the CA's folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A further name or address at which stock gRPC clients dial this controller
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// How long it is valid
    #[arg(long, default_value_t = 365, value_parser = value_parser!(u16).range(1..=i64::from(CA_DAYS)))]
    days: u16,
    /// For a user or operator: also write a client file, ROLE-NAME.toml, that names these controllers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    controllers: Vec<Address>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidIssuableRole {
    #[error(transparent)]
    Unknown(#[from] berth_client::InvalidRole),
    #[error("a job's certificate comes from its agent")]
    Job,
}

/// Parses a role for which a certificate can be made by hand.
pub fn parse_issuable_role(text: &str) -> Result<Role, InvalidIssuableRole> {
    match text.parse()? {
        Role::Job => Err(InvalidIssuableRole::Job),
        role => Ok(role),
    }
}

pub fn issue(IssueArgs { role, name, dir, out, host, days, controllers }: IssueArgs) -> Result<IssuedCertificate> {
    if role != Role::Controller && !host.is_empty() {
        return Err(Failure::usage("--host is for a controller, since no other role is dialled"));
    }
    if role.is_machine() && !controllers.is_empty() {
        return Err(Failure::usage("--controllers writes a client file, which is for a user or an operator"));
    }
    let authority = Authority::open(&dir)?;
    let holder = Identity { role, name };
    let out = out.unwrap_or(dir);
    let ca = out.join(CA_CERT);
    let anchor = authority.signer.ca();
    let has_it = |bundle: CaBundle| bundle.certificates().iter().any(|found| found.public_key == anchor.public_key);
    if ca.exists() && !CaBundle::from_pem(files::read_text(&ca, MAX_SETTINGS_MIB)?.as_bytes()).is_ok_and(has_it) {
        return Err(Failure::failed(format_args!("{} is another CA's certificate; give another --out", ca.display())));
    }
    let client_file = (!controllers.is_empty()).then(|| out.join(authority::file_name(&holder, "toml")));
    client_file.as_deref().map(authority::refuse_to_replace).transpose()?;

    let pair = authority.issue(&holder, &host, days, &out)?;
    if anchor.expires < berth_client::trust::now() + berth_ledger::Span::from_days(days.into()) {
        terminal::warn(format_args!(
            "it ends early, with its CA, at {}; see `berth cert rotate --help`",
            anchor.expires
        ));
    }
    if !ca.exists() {
        files::create(&ca, &anchor.pem(), PUBLIC_MODE)?;
    }
    if let Some(path) = &client_file {
        let KeyPairFiles { cert, key } = KeyPairFiles::of(&holder, Path::new(""));
        files::create(path, &ClientFile { controllers, ca: CA_CERT.into(), cert, key }.to_toml()?, PUBLIC_MODE)?;
    }
    Ok(IssuedCertificate { holder, ca, pair, client_file })
}

pub struct IssuedCertificate {
    holder: Identity,
    ca: PathBuf,
    pair: KeyPairFiles,
    client_file: Option<PathBuf>,
}

impl Report for IssuedCertificate {
    fn json(&self) -> Value {
        json!({
            "role": self.holder.role.as_str(),
            "name": self.holder.name,
            "ca": self.ca.to_string_lossy(),
            "cert": self.pair.cert.to_string_lossy(),
            "key": self.pair.key.to_string_lossy(),
            "config": self.client_file.as_ref().map(|path| path.to_string_lossy()),
        })
    }

    fn text(&self) -> String {
        let [ca, cert, key] = [&self.ca, &self.pair.cert, &self.pair.key].map(|path| shell_quote(path));
        let flags = format!("--ca {ca} --cert {cert} --key {key}");
        let client_file = self.client_file.as_deref().map(shell_quote);
        let next = match (self.holder.role, &client_file) {
            (Role::Controller, _) => format!(
                "Start the controller with these flags or settings, and have an operator run `berth cluster init`:\n  \
                 berth controller {flags}"
            ),
            (Role::Agent, _) => format!("Start the node's agent:\n  berth agent --controllers HOST:PORT,... {flags}"),
            (Role::Login, _) => format!("Start it:\n  berth login-node --controllers HOST:PORT,... {flags}"),
            (_, Some(file)) => format!(
                "Give the client file by --config or BERTH_CONFIG, or move all four to ~/.config/berth/ and rename it \
                 client.toml:\n  berth --config {file} cluster status"
            ),
            (_, None) => "Name them as ca, cert and key in ~/.config/berth/client.toml, beside \
                          controllers = [\"HOST:PORT\"]."
                .to_owned(),
        };
        let written =
            labelled_lines([("CA", ca), ("Certificate", cert), ("Key", key), ("Client file", or_empty(client_file))]);
        format!("{written}\n{next}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_folder_works_wherever_it_is_moved() {
        let folder = tempfile::tempdir().unwrap();
        let [dir, out, moved] = ["ca", "out", "moved"].map(|name| folder.path().join(name));
        Authority::create(&dir).unwrap();
        let name = "ana".to_owned();
        let controllers = vec!["ctl1:7400".parse().unwrap()];
        issue(IssueArgs { role: Role::User, name, dir, out: Some(out.clone()), host: vec![], days: 1, controllers })
            .unwrap();

        std::fs::rename(out, &moved).unwrap();
        let file = ClientFile::read(&moved.join("user-ana.toml")).unwrap();
        assert_eq!(file.credentials().unwrap().identity().name, "ana");
        assert!(!moved.join("ca.key").exists());
    }
}
