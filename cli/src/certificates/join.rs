//! Exchanges a join token for credentials, and writes them to a folder with a client file.

use std::path::Path;
use std::time::Duration;

use berth_cli_common::connection::client_file::{self, ClientFile};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_SETTINGS_MIB, PRIVATE_MODE};
use berth_client::Role;
use berth_client::trust::{self, JoinToken, PrivateKey, controllers_of};
use berth_proto::v1;

use super::authority::{CA_CERT, make_key_folder};

pub const TOKEN_VARIABLE: &str = "BERTH_JOIN_TOKEN";
const CERT: &str = "cert.pem";
pub const KEY: &str = "key.pem";
const USED_TOKEN: &str = "token.sha256";

/// Whether the credentials in the folder came from this token.
pub fn has_used(token: &JoinToken, folder: &Path) -> bool {
    files::read_text(&folder.join(USED_TOKEN), MAX_SETTINGS_MIB).is_ok_and(|digest| digest == token.digest())
}

/// Whether a join has filled the folder, and its certificate has expired since.
pub fn has_expired(folder: &Path) -> bool {
    let file =
        ClientFile::read(&folder.join(client_file::FILE_NAME)).ok().filter(|file| file.cert == folder.join(CERT));
    file.and_then(|file| file.credentials().ok()).is_some_and(|own| own.current().leaf.expires <= trust::now())
}

/// Joins the cluster. The client file is written after the credentials, so a folder that has one is complete.
pub async fn join(
    token: &JoinToken,
    name: Option<String>,
    hosts: Vec<String>,
    folder: &Path,
    timeout: Duration,
) -> Result<ClientFile> {
    let name = match name.or_else(|| token.name.clone()) {
        Some(name) => name,
        None if token.role.is_machine() => host_name()?,
        None => return Err(Failure::usage("this token is for several people, so give --name")),
    };
    if token.role != Role::Controller && !hosts.is_empty() {
        return Err(Failure::usage("--host is for a controller, since no other role is dialled"));
    }
    make_key_folder(folder)?;
    // Reuse the key of an interrupted try. That is how the cluster tells a retry from a second use of the token.
    let key_path = folder.join(KEY);
    if !key_path.exists() {
        files::create(&key_path, &PrivateKey::generate().pem(), PRIVATE_MODE)?;
    }
    let key = PrivateKey::from_pem(&files::read_text(&key_path, MAX_SETTINGS_MIB)?).malformed(key_path.display())?;
    let request = v1::JoinRequest { name, public_key: key.public_key(), hosts, ..Default::default() };
    let grant = token.join(request, timeout).await.map_err(|error| Failure::from(error).at("cannot join"))?;

    files::replace(&folder.join(CA_CERT), &grant.authorities)?;
    files::replace(&folder.join(CERT), &grant.certificate)?;
    let file =
        ClientFile { controllers: controllers_of(&grant), ca: CA_CERT.into(), cert: CERT.into(), key: KEY.into() };
    let path = folder.join(client_file::FILE_NAME);
    files::replace(&path, &file.to_toml()?)?;
    files::replace(&folder.join(USED_TOKEN), &token.digest())?;
    ClientFile::read(&path)
}

fn host_name() -> Result<String> {
    Ok(nix::unistd::gethostname().context("cannot name this machine")?.to_string_lossy().into_owned())
}
