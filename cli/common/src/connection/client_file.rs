//! Finds and reads the client file, which gives the controllers' addresses and the user's certificate.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use berth_client::trust::{CredentialSource, socket};
use berth_client::{Address, Credentials};
use serde::{Deserialize, Serialize};

use super::dev_pointer;
use super::known_members::KnownMembers;
use crate::failure::{Context, Failure, Result};
use crate::files;
use crate::global_flags::GlobalFlags;

pub const FILE_NAME: &str = "client.toml";
pub const CONFIG_VARIABLE: &str = "BERTH_CONFIG";
pub const DEFAULT_SOCKET: &str = "/run/berth/login.sock";

/// The contents of a client file. Its paths are relative to the file itself.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientFile {
    pub controllers: Vec<Address>,
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl ClientFile {
    pub fn read(path: &Path) -> Result<Self> {
        let Self { controllers, ca, cert, key } = files::read_settings(path)?;
        if controllers.is_empty() {
            return Err(Failure::usage("controllers: name at least one, as \"host:port\"").at(path.display()));
        }
        let [ca, cert, key] = [ca, cert, key].map(|named| files::beside(path, named));
        Ok(Self { controllers, ca, cert, key })
    }

    pub fn credentials(&self) -> Result<Credentials> {
        Credentials::load(&self.ca, &self.cert, &self.key).map_err(Failure::failed)
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).context("cannot write a client file")
    }
}

/// Where the client file or the socket was found.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub path: PathBuf,
    /// Whether any client on any node would look here by default.
    pub is_default: bool,
}

/// Everything that a client needs to connect to a cluster.
pub struct ClusterAccess {
    pub controllers: Vec<Address>,
    pub credentials: Credentials,
    pub location: Location,
}

impl ClusterAccess {
    /// The file that remembers this cluster's members. There is none for a socket, which gives the current members each
    /// time, or for a user with no home folder.
    pub fn known_members(&self) -> Option<KnownMembers> {
        match self.credentials.source() {
            CredentialSource::Files { .. } => KnownMembers::of_client_file(&self.location.path, &self.controllers).ok(),
            _ => None,
        }
    }

    /// The members' addresses as an earlier command last heard them.
    pub fn learnt_members(&self) -> Vec<Address> {
        self.known_members().map(|known| known.load()).unwrap_or_default()
    }
}

pub fn open(global: &GlobalFlags) -> Result<ClusterAccess> {
    let opened = open_at(find(global)?);
    // A job inherits `BERTH_CONFIG` from its submitter, and that file may exist only on the submitter's machine. So
    // inside a job, fall back to the node's socket.
    let is_inherited = std::env::var_os("BERTH_JOB_ID").is_some() && global.config.is_none() && !global.dev;
    match files::path_variable(socket::SOCKET_VARIABLE).filter(|_| is_inherited && opened.is_err()) {
        Some(path) => open_at(Location { path, is_default: true }).or(opened),
        None => opened,
    }
}

fn open_at(location: Location) -> Result<ClusterAccess> {
    if location.path.metadata().is_ok_and(|file| file.file_type().is_socket()) {
        let job = std::env::var("BERTH_JOB_ID").ok().and_then(|id| id.parse().ok()).unwrap_or_default();
        let opened = Credentials::open(CredentialSource::Socket { path: location.path.clone(), job });
        let (credentials, controllers) = opened.map_err(Failure::failed)?;
        // Jobs need not be told of this socket, because each gets its certificate from its own node.
        return Ok(ClusterAccess { controllers, credentials, location: Location { is_default: true, ..location } });
    }
    let file = ClientFile::read(&location.path)?;
    Ok(ClusterAccess { credentials: file.credentials()?, controllers: file.controllers, location })
}

/// Finds a client file, or else a socket that hands out certificates.
pub fn find(global: &GlobalFlags) -> Result<Location> {
    let files = files::config_folder().into_iter().chain(["/etc/berth".into()]).map(|at| at.join(FILE_NAME));
    let socket = files::path_variable(socket::SOCKET_VARIABLE).unwrap_or_else(|| DEFAULT_SOCKET.into());
    search(
        global,
        files::path_variable(CONFIG_VARIABLE),
        &Vec::from_iter(files.chain([socket])),
        dev_pointer::running_client_file,
    )
}

fn search(
    global: &GlobalFlags,
    variable: Option<PathBuf>,
    default_paths: &[PathBuf],
    running_dev: impl FnOnce() -> Option<PathBuf>,
) -> Result<Location> {
    let chosen = |path| Location { path, is_default: false };
    if global.dev {
        if global.config.is_some() {
            return Err(Failure::usage("give --dev or --config, not both"));
        }
        let none = || Failure::failed("you have no `berth dev` cluster ready; start one with `berth dev --demo`");
        return running_dev().map(chosen).ok_or_else(none);
    }
    if let Some(path) = global.config.clone().or(variable) {
        return Ok(chosen(path));
    }
    if let Some(path) = default_paths.iter().find(|path| path.exists()) {
        return Ok(Location { path: path.clone(), is_default: true });
    }
    running_dev().map(chosen).ok_or_else(|| {
        let places: Vec<_> = default_paths.iter().map(|path| path.display().to_string()).collect();
        Failure::failed(format_args!(
            "no cluster found; start one with `berth dev --demo`, or give a client file by --config, by {CONFIG_VARIABLE} \
             or at {}",
            places.join(" or ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn global(config: Option<&str>, dev: bool) -> GlobalFlags {
        GlobalFlags { config: config.map(Into::into), dev, json: false, timeout: Default::default(), why: None }
    }

    #[test]
    fn the_search_goes_flag_variable_user_system_dev() {
        let folder = tempfile::tempdir().unwrap();
        let default_paths = ["user", "system"].map(|name| folder.path().join(name));
        let found = |global: GlobalFlags, variable: Option<&str>| {
            search(&global, variable.map(Into::into), &default_paths, || Some("dev".into())).unwrap().path
        };
        assert_eq!(found(global(None, false), None), Path::new("dev"));
        fs::write(&default_paths[1], "").unwrap();
        assert_eq!(found(global(None, false), None), default_paths[1]);
        fs::write(&default_paths[0], "").unwrap();
        assert_eq!(found(global(None, false), None), default_paths[0]);
        assert_eq!(found(global(None, false), Some("variable")), Path::new("variable"));
        assert_eq!(found(global(Some("flag"), false), Some("variable")), Path::new("flag"));
        assert_eq!(found(global(None, true), Some("variable")), Path::new("dev"));
    }

    #[test]
    fn asking_for_dev_never_falls_back_to_another_cluster() {
        let failure = search(&global(None, true), Some("variable".into()), &[], || None).unwrap_err();
        assert!(failure.message.contains("berth dev --demo"), "{failure:?}");
    }

    #[test]
    fn paths_are_relative_to_the_file_and_unknown_keys_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        let text = "controllers = ['a:1']\nca = '/etc/ca.pem'\ncert = 'ana.pem'\nkey = 'keys/ana.key'\n";
        fs::write(&path, text).unwrap();
        let file = ClientFile::read(&path).unwrap();
        assert_eq!([file.ca, file.key], ["/etc/ca.pem".into(), folder.path().join("keys/ana.key")]);

        fs::write(&path, format!("{text}colour = 1\n")).unwrap();
        let failure = ClientFile::read(&path).unwrap_err();
        assert!(failure.status() == 2 && failure.message.contains("colour"), "{failure:?}");
    }
}
