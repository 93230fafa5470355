//! Where a daemon's credentials come from: files that its settings name, or a join token.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_proto::trust::JoinToken;
use berth_proto::{Address, Credentials, Role};

use super::settings::missing;
use crate::cert::{TOKEN_VARIABLE, join};
use crate::client_file::{self, ClientFile};
use crate::failure::{Context, Failure, Result};
use crate::files;

const FOLDER: &str = "tls";

pub struct Enrolment {
    pub role: Role,
    pub data: PathBuf,
    /// `ca`, `cert` and `key`.
    pub files: [Option<PathBuf>; 3],
    pub token: Option<String>,
    pub name: Option<String>,
}

impl Enrolment {
    /// What a join leaves in the data folder.
    pub fn joined_file(&self) -> PathBuf {
        self.data.join(FOLDER).join(client_file::NAME)
    }

    /// The credentials that are here already, and the controllers that a join named.
    pub fn find(&self) -> Result<(Credentials, Vec<Address>)> {
        let (credentials, controllers) = match &self.files {
            [Some(ca), Some(cert), Some(key)] => {
                (Credentials::load(ca, cert, key).map_err(Failure::failed)?, Vec::new())
            }
            [None, None, None] if self.joined_file().exists() => {
                let file = ClientFile::read(&self.joined_file())?;
                (file.credentials()?, file.controllers)
            }
            [None, None, None] => return Err(missing("ca").advise("or give --join with a token from `berth token`")),
            [None, ..] => return Err(missing("ca")),
            [_, None, _] => return Err(missing("cert")),
            [.., None] => return Err(missing("key")),
        };
        credentials.require(self.role).map_err(Failure::failed)?;
        let certified = &credentials.identity().name;
        if let Some(name) = self.name.as_ref().filter(|name| *name != certified) {
            return Err(Failure::usage(format_args!("the name is {name:?}, but the certificate is for {certified:?}")));
        }
        Ok((credentials, controllers))
    }

    /// A token is used once, so it can stay in a unit or a settings file.
    pub fn unused_token(&self) -> Result<Option<JoinToken>> {
        let has_files = self.files.iter().any(Option::is_some);
        if self.token.is_some() && has_files {
            return Err(Failure::usage("give `join`, or else `ca`, `cert` and `key`, but not both"));
        }
        let token = self.token.clone().or_else(|| std::env::var(TOKEN_VARIABLE).ok()).filter(|token| !token.is_empty());
        let Some(token) = token.filter(|_| !has_files && !self.joined_file().exists()) else { return Ok(None) };
        let token: JoinToken = token.parse().malformed("--join")?;
        if token.role != self.role {
            let (given, needed) = (token.role, self.role);
            return Err(Failure::usage(format_args!(
                "--join: this token is for the role {given}; make one with `berth token --role {needed}`"
            )));
        }
        Ok(Some(token))
    }

    pub async fn find_or_join(&self, patience: Duration) -> Result<(Credentials, Vec<Address>)> {
        if let Some(token) = self.unused_token()? {
            make_data_folder(&self.data, self.role)?;
            join(&token, self.name.clone(), Vec::new(), &self.data.join(FOLDER), patience).await?;
        }
        self.find()
    }
}

/// With the mode that the daemon itself would give it: jobs' users must pass through an agent's.
fn make_data_folder(data: &Path, role: Role) -> Result<()> {
    data.parent().map(files::make_folder).transpose()?;
    let made = DirBuilder::new().recursive(true).mode(if role == Role::Agent { 0o711 } else { 0o700 }).create(data);
    made.context(format_args!("cannot make the data folder {}", data.display()))
}
