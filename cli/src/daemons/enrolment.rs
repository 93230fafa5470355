//! Where a daemon's credentials come from: files that its settings name, or a join token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_cli_common::connection::client_file::{self, ClientFile};
use berth_cli_common::connection::session::probe;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::terminal;
use berth_client::trust::{self, JoinToken};
use berth_client::{Address, Credentials, Identity, Role, describe_status};
use berth_daemon::private_folder::{self, OTHERS_TRAVERSE, OWNER_ONLY};
use berth_proto::refusal::Reason;
use futures::future::join_all;

use super::command_line;
use crate::certificates::authority::{CA_CERT, KeyPairFiles};
use crate::certificates::join::{TOKEN_VARIABLE, has_used, join};

const FOLDER: &str = "tls";
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Enrolment {
    pub role: Role,
    pub data: PathBuf,
    /// The settings `ca`, `cert` and `key`, in that order.
    pub files: [Option<PathBuf>; 3],
    pub token: Option<String>,
    pub name: Option<String>,
}

impl Enrolment {
    /// The client file that a join writes in the data folder.
    fn joined_file(&self) -> PathBuf {
        self.data.join(FOLDER).join(client_file::FILE_NAME)
    }

    /// The files that `berth cert issue --out` wrote in the data folder, if they are for exactly one holder in this
    /// role.
    fn issued_files(&self) -> Option<KeyPairFiles> {
        let folder = self.data.join(FOLDER);
        let prefix = format!("{}-", self.role);
        let files = folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut names = files.filter_map(|file| Some(file.strip_prefix(&prefix)?.strip_suffix(".pem")?.to_owned()));
        let name = names.next().filter(|_| names.next().is_none())?;
        Some(KeyPairFiles::of(&Identity { role: self.role, name }, &folder))
    }

    /// Loads the credentials that are already on this host. Also returns the controllers that a join named.
    pub fn find(&self) -> Result<(Credentials, Vec<Address>)> {
        let (credentials, controllers) = match &self.files {
            [Some(ca), Some(cert), Some(key)] => {
                (Credentials::load(ca, cert, key).map_err(Failure::failed)?, Vec::new())
            }
            [None, None, None] if self.joined_file().exists() => {
                let file = ClientFile::read(&self.joined_file())?;
                (file.credentials()?, file.controllers)
            }
            [None, None, None] => {
                let none = || missing_setting("ca").with_advice("or give --join with a token from `berth token`");
                let KeyPairFiles { cert, key } = self.issued_files().ok_or_else(none)?;
                let ca = self.data.join(FOLDER).join(CA_CERT);
                (Credentials::load(&ca, &cert, &key).map_err(Failure::failed)?, Vec::new())
            }
            [None, ..] => return Err(missing_setting("ca")),
            [_, None, _] => return Err(missing_setting("cert")),
            [.., None] => return Err(missing_setting("key")),
        };
        credentials.require(self.role).map_err(Failure::failed)?;
        let certified = &credentials.identity().name;
        if let Some(name) = self.name.as_ref().filter(|name| *name != certified) {
            return Err(Failure::usage(format_args!("the name is {name:?}, but the certificate is for {certified:?}")));
        }
        Ok((credentials, controllers))
    }

    /// The join token, unless the daemon already has credentials. A token can therefore be left in a unit or a settings
    /// file.
    pub fn unused_token(&self) -> Result<Option<JoinToken>> {
        let has_credentials = self.joined_file().exists() || self.issued_files().is_some();
        self.token_text()?.filter(|_| !has_credentials).map(|text| self.parse_token(&text)).transpose()
    }

    fn token_text(&self) -> Result<Option<String>> {
        let has_files = self.files.iter().any(Option::is_some);
        if self.token.is_some() && has_files {
            return Err(Failure::usage("give `join`, or else `ca`, `cert` and `key`, but not both"));
        }
        let token = self.token.clone().or_else(|| std::env::var(TOKEN_VARIABLE).ok()).filter(|token| !token.is_empty());
        Ok(token.filter(|_| !has_files))
    }

    fn parse_token(&self, text: &str) -> Result<JoinToken> {
        let token: JoinToken = text.parse().malformed("--join")?;
        if token.role != self.role {
            let given = token.role;
            let needed = self.role;
            return Err(Failure::usage(format_args!(
                "--join: this token is for the role {given}; make one with `berth token --role {needed}`"
            )));
        }
        Ok(token)
    }

    pub async fn find_or_join(&self, timeout: Duration) -> Result<(Credentials, Vec<Address>)> {
        let token = self.unused_token()?;
        // Hide the token from `ps`. It may admit any number of hosts, so it is still valid after this one has joined.
        if let Some(text) = self.token.as_deref().filter(|text| self.parse_token(text).is_ok())
            && let Err(cause) = command_line::hide(text)
        {
            terminal::warn(format_args!("cannot hide the token from `ps`: {cause}; use {TOKEN_VARIABLE} instead"));
        }
        if token.is_some() || self.data.is_dir() {
            make_data_folder(&self.data, self.role)?;
        }
        if let Some(token) = token {
            join(&token, self.name.clone(), Vec::new(), &self.data.join(FOLDER), timeout).await?;
            return self.find();
        }
        let found = self.find()?;
        let folder = self.data.join(FOLDER);
        let Some(token) = self.token_text()?.map(|text| self.parse_token(&text)) else { return Ok(found) };
        let credentials = &found.0;
        let own = found.0.current();
        // There are credentials and a token. Join again only if the token is new, and the credentials no longer work.
        let token = match token {
            Ok(token) if has_used(&token, &folder) => return Ok(found),
            token if own.leaf.expires <= trust::now() => token?,
            Ok(token) if is_refused(credentials, &token.controllers).await => token,
            _ => return Ok(found),
        };
        let name = self.name.clone().or(token.name.clone()).unwrap_or_else(|| own.leaf.holder.name.clone());
        let joined = join(&token, Some(name), Vec::new(), &folder, timeout).await;
        joined
            .map_err(|failure| failure.at(format_args!("the certificate in {} no longer counts", folder.display())))?;
        self.find()
    }
}

/// Whether the cluster has revoked the certificate, or no longer trusts its CA.
async fn is_refused(credentials: &Credentials, controllers: &[Address]) -> bool {
    let answers = join_all(controllers.iter().map(|address| probe(credentials, address, PROBE_TIMEOUT))).await;
    let mut refusals = answers.iter().filter_map(|answer| answer.as_ref().err());
    let is_revoked = refusals.clone().any(|status| Reason::BadCertificate.matches(status));
    let is_unknown_ca =
        answers.iter().all(Result::is_err) && refusals.any(|status| describe_status(status).contains("UnknownIssuer"));
    is_revoked || is_unknown_ca
}

/// Makes the folder with the mode that the daemon itself would give it. Jobs' users must be able to pass through an
/// agent's.
fn make_data_folder(data: &Path, role: Role) -> Result<()> {
    let made = private_folder::create(data, if role == Role::Agent { OTHERS_TRAVERSE } else { OWNER_ONLY });
    made.context(format_args!("cannot use the data folder {}", data.display()))
}

pub fn missing_setting(key: &str) -> Failure {
    Failure::usage(format_args!("`{key}` is not set: give --{key}, or a settings file that has it with --config"))
}
