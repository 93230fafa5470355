//! Holds the present credentials, and reloads or replaces them while they are in use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::v1;
use tokio::sync::watch;
use tonic::transport::Channel;

use super::error::TrustError;
use super::loaded::LoadedCredentials;
use super::source::CredentialSource;
use crate::address::Address;
use crate::certificates::CertificateError;
use crate::identity::{Identity, Role};

/// A process's credentials. Clones are cheap, and all see each change.
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    source: CredentialSource,
    /// A reload may not change it.
    identity: Identity,
    current: watch::Sender<Arc<LoadedCredentials>>,
    /// Held during a reload or an update, so that older files never replace newer ones in memory.
    changing: Mutex<()>,
}

impl Credentials {
    /// Reads three PEM files, and checks that TLS can use them.
    pub fn load(ca: &Path, cert: &Path, key: &Path) -> Result<Self, TrustError> {
        Ok(Self::open(CredentialSource::Files { ca: ca.into(), cert: cert.into(), key: key.into() })?.0)
    }

    /// Loads credentials. If the source is a socket, it also returns the controllers' addresses.
    pub fn open(source: CredentialSource) -> Result<(Self, Vec<Address>), TrustError> {
        let (pems, controllers) = source.fetch()?;
        let loaded = LoadedCredentials::parse(pems, &source)?;
        let (identity, current) = (loaded.leaf.holder.clone(), watch::Sender::new(Arc::new(loaded)));
        Ok((Self(Arc::new(Shared { source, identity, current, changing: Mutex::default() })), controllers))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn source(&self) -> &CredentialSource {
        &self.0.source
    }

    pub fn current(&self) -> Arc<LoadedCredentials> {
        self.0.current.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<LoadedCredentials>> {
        self.0.current.subscribe()
    }

    pub fn require(&self, needed: Role) -> Result<(), TrustError> {
        if self.identity().role != needed {
            return Err(TrustError::WrongRole { needed, found: self.identity().clone() });
        }
        Ok(())
    }

    /// A new channel with the present credentials. It connects on first use, and again whenever the connection is lost.
    pub fn channel(&self, controller: &Address) -> Channel {
        controller.channel(self.current().client_tls_config())
    }

    /// Like [`channel`](Self::channel) without keep-alive pings, for a stream whose own messages show that the
    /// controller is alive.
    pub fn channel_without_pings(&self, controller: &Address) -> Channel {
        controller.endpoint(self.current().client_tls_config()).connect_lazy()
    }

    /// Reads the source again, and then stores what the cluster has granted. Returns true if anything changed. After an
    /// error, the old credentials stay in use.
    pub async fn update(&self, grant: v1::Grant) -> Result<bool, TrustError> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.update_blocking(grant)).await.unwrap_or(Ok(false))
    }

    pub async fn reload(&self) -> Result<bool, TrustError> {
        self.update(v1::Grant::default()).await
    }

    fn update_blocking(&self, grant: v1::Grant) -> Result<bool, TrustError> {
        let _guard = self.0.changing.lock().expect("no panic under this lock");
        let source = &self.0.source;
        let (on_disk, _) = source.fetch()?;
        let mut pems = on_disk.clone();
        for (pem, granted) in pems.iter_mut().zip([grant.authorities, grant.certificate]) {
            if !granted.is_empty() {
                *pem = granted.into_bytes();
            }
        }
        if pems == self.current().pems && pems == on_disk {
            return Ok(false);
        }
        let loaded = LoadedCredentials::parse(pems, source)?;
        let (CredentialSource::Files { cert: path, .. } | CredentialSource::Socket { path, .. }) = source;
        if loaded.leaf.holder != *self.identity() {
            let cause = CertificateError::WrongHolder { found: loaded.leaf.holder, expected: self.identity().clone() };
            return Err(TrustError::BadCertificate { path: path.clone(), cause });
        }
        if let CredentialSource::Files { ca, cert, .. } = source {
            // Write the CAs first, because the new certificate may need them. The key does not change, so each step
            // leaves a set of files that works.
            for (index, path) in [ca, cert].into_iter().enumerate() {
                if loaded.pems[index] != on_disk[index] {
                    replace_file(path, &loaded.pems[index])
                        .map_err(|cause| TrustError::Unwritable { path: path.clone(), cause })?;
                }
            }
        }
        self.0.current.send_replace(Arc::new(loaded));
        Ok(true)
    }

    /// Keeps loading files that something else has replaced, such as the site's own CA.
    pub async fn keep_reloading(&self) -> std::convert::Infallible {
        let mut last_warning = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match self.reload().await {
                Err(error) => {
                    let cause = error.to_string();
                    if last_warning.as_ref() != Some(&cause) {
                        tracing::warn!("{cause}; the certificate that was loaded before stays in use");
                        last_warning = Some(cause);
                    }
                }
                Ok(changed) => {
                    last_warning = None;
                    if changed {
                        tracing::info!("reloaded its certificate, which lasts until {}", self.current().leaf.expires);
                    }
                }
            }
        }
    }
}

/// Replaces a file atomically and durably. It follows symbolic links, and keeps the file's mode.
fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = path.canonicalize()?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()
}
