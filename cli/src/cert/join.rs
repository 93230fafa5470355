//! Trades a join token for credentials, in a folder that then serves as a client file's.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use berth_proto::trust::{JoinToken, Key};
use berth_proto::{Role, v1};

use super::CA_CERT;
use crate::client_file::{self, ClientFile};
use crate::failure::{Context, Failure, Result};
use crate::files::{self, PRIVATE, SETTINGS_MIB};

pub const TOKEN_VARIABLE: &str = "BERTH_JOIN_TOKEN";
const CERT: &str = "cert.pem";
pub(super) const KEY: &str = "key.pem";

/// The client file comes last, so a folder that has one has all the rest.
pub async fn join(
    token: &JoinToken,
    name: Option<String>,
    hosts: Vec<String>,
    folder: &Path,
    patience: Duration,
) -> Result<ClientFile> {
    let name = match name.or_else(|| token.name.clone()) {
        Some(name) => name,
        None if token.role.is_machine() => host_name()?,
        None => return Err(Failure::usage("this token is for several people, so give --name")),
    };
    if token.role != Role::Controller && !hosts.is_empty() {
        return Err(Failure::usage("--host is for a controller, since no other role is dialled"));
    }
    folder.parent().map(files::make_folder).transpose()?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.context(format_args!("cannot make the folder {}", folder.display()))?;
    // The key of an interrupted try is kept: by it the cluster knows a repeat from a second use of the token.
    let key_path = folder.join(KEY);
    if !key_path.exists() {
        files::create(&key_path, &Key::generate().pem(), PRIVATE)?;
    }
    let key = Key::from_pem(&files::read_text(&key_path, SETTINGS_MIB)?).malformed(key_path.display())?;
    let request = v1::JoinRequest { name, public_key: key.public(), hosts, ..Default::default() };
    let grant = token.join(request, patience).await.map_err(|error| Failure::from(error).at("cannot join"))?;

    files::replace(&folder.join(CA_CERT), &grant.authorities)?;
    files::replace(&folder.join(CERT), &grant.certificate)?;
    let file = ClientFile { controllers: grant.addresses(), ca: CA_CERT.into(), cert: CERT.into(), key: KEY.into() };
    let path = folder.join(client_file::NAME);
    files::replace(&path, &file.to_toml()?)?;
    ClientFile::read(&path)
}

fn host_name() -> Result<String> {
    Ok(nix::unistd::gethostname().context("cannot name this machine")?.to_string_lossy().into_owned())
}
