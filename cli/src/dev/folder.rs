//! A dev cluster's data folder: its lock, ports, fleet, certificates and settings.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_cli_common::connection::client_file::{self, ClientFile};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_FLEET_MIB};
use berth_client::{Address, Identity, Role};
use berth_daemon::private_folder::{self, OTHERS_TRAVERSE, OWNER_ONLY};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use super::children::Daemon;
use crate::certificates::authority::{Authority, CA_CERT, CA_DAYS, KeyPairFiles};
use crate::daemons::agent::{Agent, AgentSettings};
use crate::daemons::controller::{Controller, ControllerSettings};

const DEFAULT_REPLICAS: u16 = 3;
/// These are below the ports that the kernel picks for outgoing connections, so a controller that restarts finds its
/// port still free.
const PORTS: Range<u16> = 10_000..32_000;

const CERTS: &str = "certs";
const LOGS: &str = "logs";
const SETTINGS: &str = "settings";
const FLEET: &str = "fleet.toml";
const LAYOUT: &str = "layout.toml";

/// The controllers listen on `port` and the ports after it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PortLayout {
    port: u16,
    replicas: u16,
}

impl PortLayout {
    fn ports(self) -> impl Iterator<Item = u16> {
        (self.port..=u16::MAX).take(self.replicas.into())
    }

    fn check_free(self) -> Result<Self> {
        if self.ports().count() < self.replicas.into() {
            return Err(Failure::usage(format_args!("{} controllers need ports past {}", self.replicas, u16::MAX)));
        }
        for address in self.ports().map(loopback) {
            TcpListener::bind(address).context(format_args!("cannot listen on {address}"))?;
        }
        Ok(self)
    }

    fn any_free(replicas: u16) -> Result<Self> {
        let random = |_| PORTS.start + (uuid::Uuid::new_v4().as_u128() % PORTS.len() as u128) as u16;
        let free = (0..100).map(random).find_map(|port| Self { port, replicas }.check_free().ok());
        free.ok_or_else(|| Failure::failed("cannot find free ports on 127.0.0.1; choose some with --port"))
    }

    pub fn addresses(self) -> Result<Vec<Address>> {
        self.ports().map(|port| loopback(port).to_string().parse().map_err(Failure::usage)).collect()
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A dev cluster's data folder, which stays locked until this is dropped.
pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_use = format!("cannot use the data folder {}", path.display());
        let path = files::absolute(path)?;
        // Under root, other users' jobs must reach their scripts in the agents' folders.
        let mode = if Uid::effective().is_root() { OTHERS_TRAVERSE } else { OWNER_ONLY };
        let open_lock = |()| {
            let lock = File::create(path.join("dev.lock"))?;
            lock.set_permissions(Permissions::from_mode(files::PRIVATE_MODE)).map(|()| lock)
        };
        let lock = private_folder::create(&path, mode).and_then(open_lock).context(&cannot_use)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let cause = "it is locked by another `berth dev`; stop that, or give another --data";
                return Err(Failure::failed(cause).at(cannot_use));
            }
            locked => locked.context(&cannot_use)?,
        }
        // Clients take the client file as a sign that the cluster is ready, so remove one that an earlier run left.
        match fs::remove_file(path.join(client_file::FILE_NAME)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            removed => removed.context(&cannot_use)?,
        }
        for name in [LOGS, SETTINGS, CERTS] {
            private_folder::create(&path.join(name), OWNER_ONLY).context(&cannot_use)?;
        }
        let certs = path.join(CERTS);
        if !certs.join(CA_CERT).exists() {
            Authority::create(&certs)?;
        }
        Ok(Self { path, _lock: lock })
    }

    pub fn authority(&self) -> Result<Authority> {
        Authority::open(&self.path.join(CERTS))
    }

    pub fn client_file(&self) -> PathBuf {
        self.path.join(client_file::FILE_NAME)
    }

    pub fn process_list(&self) -> PathBuf {
        self.path.join("processes.json")
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join(LOGS)
    }

    fn setting(&self, name: &str) -> PathBuf {
        self.path.join(SETTINGS).join(name)
    }

    /// The group's members are known by their addresses, so a folder keeps the layout that it was formed with.
    pub fn layout(&self, port: Option<u16>, replicas: Option<u16>) -> Result<PortLayout> {
        let file = self.setting(LAYOUT);
        if !file.exists() {
            let replicas = replicas.unwrap_or(DEFAULT_REPLICAS);
            return port
                .map_or_else(|| PortLayout::any_free(replicas), |port| PortLayout { port, replicas }.check_free());
        }
        let kept: PortLayout = files::read_settings(&file)?;
        for (flag, asked, kept) in [("--replicas", replicas, kept.replicas), ("--port", port, kept.port)] {
            if asked.is_some_and(|asked| asked != kept) {
                let path = self.path.display();
                return Err(Failure::failed(format_args!(
                    "{path} was made with {flag} {kept}; keep that, or give another --data"
                )));
            }
        }
        kept.check_free()
    }

    pub fn save_layout(&self, layout: PortLayout) -> Result<()> {
        write_toml(&self.setting(LAYOUT), &layout)
    }

    pub fn saved_fleet(&self) -> Result<Option<(PathBuf, String)>> {
        let file = self.setting(FLEET);
        if !file.exists() {
            return Ok(None);
        }
        let text = files::read_text(&file, MAX_FLEET_MIB)?;
        Ok(Some((file, text)))
    }

    pub fn save_fleet(&self, text: &str) -> Result<()> {
        files::replace(&self.setting(FLEET), text)
    }

    /// The operator's client file, with paths relative to the data folder.
    pub fn operator(&self, user: &str, layout: PortLayout) -> Result<ClientFile> {
        let KeyPairFiles { cert, key } = self.certificate(Role::Operator, user, Path::new(CERTS))?;
        Ok(ClientFile { controllers: layout.addresses()?, ca: Path::new(CERTS).join(CA_CERT), cert, key })
    }

    pub fn controllers(&self, layout: PortLayout) -> Result<Vec<Daemon>> {
        let controller = |((port, address), number)| {
            let daemon = self.daemon(Role::Controller, &format!("ctl{number}"), Some(address));
            let [data, ca, cert, key] = self.paths_for(&daemon)?;
            let own = Controller { listen: Some(loopback(port)), ..Default::default() };
            let settings = ControllerSettings { data, ca, cert, key, own, ..Default::default() };
            write_toml(&daemon.settings, &settings).map(|()| daemon)
        };
        layout.ports().zip(layout.addresses()?).zip(1..).map(controller).collect()
    }

    pub fn agent(&self, node: &str, simulated: bool, user: &str, layout: PortLayout) -> Result<Daemon> {
        let daemon = self.daemon(Role::Agent, node, None);
        let [data, ca, cert, key] = self.paths_for(&daemon)?;
        let controllers = Some(layout.addresses()?);
        let allow_users = Some(vec![user.to_owned()]);
        let own = Agent { controllers, allow_users, fleet: simulated.then(|| FLEET.into()), ..Default::default() };
        write_toml(&daemon.settings, &AgentSettings { data, ca, cert, key, own, ..Default::default() })?;
        Ok(daemon)
    }

    fn daemon(&self, role: Role, name: &str, address: Option<Address>) -> Daemon {
        let stem = format!("{role}-{name}");
        let settings = self.setting(&format!("{stem}.toml"));
        let log = self.logs().join(format!("{stem}.log"));
        Daemon { role, name: name.to_owned(), address, settings, data: self.path.join(stem), log }
    }

    /// The daemon's data folder, CA, certificate and key. They are relative to its settings file, so that the whole
    /// folder can be moved.
    fn paths_for(&self, daemon: &Daemon) -> Result<[Option<PathBuf>; 4]> {
        let top = Path::new("..");
        let certs = Path::new("..").join(CERTS);
        let KeyPairFiles { cert, key } = self.certificate(daemon.role, &daemon.name, &certs)?;
        Ok([top.join(daemon.data.file_name().unwrap_or_default()), certs.join(CA_CERT), cert, key].map(Some))
    }

    /// Issues the certificate unless it exists. Returns its paths as they appear when the folder of certificates is
    /// `seen_as`.
    fn certificate(&self, role: Role, name: &str, seen_as: &Path) -> Result<KeyPairFiles> {
        let holder = Identity { role, name: name.to_owned() };
        let certs = self.path.join(CERTS);
        if !KeyPairFiles::of(&holder, &certs).cert.exists() {
            self.authority()?.issue(&holder, &[], CA_DAYS, &certs)?;
        }
        Ok(KeyPairFiles::of(&holder, seen_as))
    }
}

fn write_toml(path: &Path, settings: &impl Serialize) -> Result<()> {
    files::replace(path, &toml::to_string(settings).context(format_args!("cannot write {}", path.display()))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_cluster_at_a_time_and_loses_a_stale_client_file() {
        let data = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(data.path()).unwrap();
        let client_file = folder.client_file();
        fs::write(&client_file, "").unwrap();
        assert!(DataFolder::open(data.path()).err().unwrap().message.contains("locked by another"));
        assert!(client_file.exists());

        drop(folder);
        DataFolder::open(data.path()).unwrap();
        assert!(!client_file.exists());
    }

    #[test]
    fn a_folder_keeps_its_layout_and_a_taken_port_is_named() {
        let data = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(data.path()).unwrap();
        let taken = TcpListener::bind(loopback(0)).unwrap();
        let port = taken.local_addr().unwrap().port();
        folder.save_layout(PortLayout { port, replicas: 1 }).unwrap();
        let refusal = |port, replicas| folder.layout(port, replicas).unwrap_err().message;
        assert!(refusal(None, Some(3)).contains("was made with --replicas 1"));
        assert!(refusal(Some(port - 1), None).contains(&format!("was made with --port {port}")));
        assert!(refusal(None, None).starts_with(&format!("cannot listen on 127.0.0.1:{port}: ")));
    }
}
