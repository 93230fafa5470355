//! The CAs to trust, and the certificate and key to present. They can change while they are in use.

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

/// Cheap to clone; clones change together.
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    source: CredentialSource,
    /// It never changes.
    identity: Identity,
    current: watch::Sender<Arc<LoadedCredentials>>,
    /// Held through a reload or an install, so that older files never replace newer ones in memory.
    changing: Mutex<()>,
}

impl Credentials {
    /// Reads three PEM files, and checks that TLS can use them.
    pub fn load(ca: &Path, cert: &Path, key: &Path) -> Result<Self, TrustError> {
        Ok(Self::open(CredentialSource::Files { ca: ca.into(), cert: cert.into(), key: key.into() })?.0)
    }

    /// A socket also names the controllers.
    pub fn open(source: CredentialSource) -> Result<(Self, Vec<Address>), TrustError> {
        let (pems, controllers) = source.fetch()?;
        let material = LoadedCredentials::parse(pems, &source)?;
        let (identity, current) = (material.leaf.holder.clone(), watch::Sender::new(Arc::new(material)));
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

    /// A connection of its own, made on first use and again when lost, with the credentials as they are now.
    pub fn channel(&self, controller: &Address) -> Channel {
        controller.channel(self.current().client_tls_config())
    }

    /// The same without pings, for a stream whose own messages show that the controller lives.
    pub fn channel_without_pings(&self, controller: &Address) -> Channel {
        controller.endpoint(self.current().client_tls_config()).connect_lazy()
    }

    /// Reads the source again, and then stores what the cluster has granted. True if anything changed.
    /// After an error, what was in use stays in use.
    pub async fn update(&self, grant: v1::Grant) -> Result<bool, TrustError> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.update_blocking(grant)).await.unwrap_or(Ok(false))
    }

    pub async fn reload(&self) -> Result<bool, TrustError> {
        self.update(v1::Grant::default()).await
    }

    fn update_blocking(&self, grant: v1::Grant) -> Result<bool, TrustError> {
        let (_alone, source) = (self.0.changing.lock().expect("no panic under this lock"), &self.0.source);
        let (found, _) = source.fetch()?;
        let mut pems = found.clone();
        for (pem, granted) in pems.iter_mut().zip([grant.authorities, grant.certificate]) {
            if !granted.is_empty() {
                *pem = granted.into_bytes();
            }
        }
        if pems == self.current().pems && pems == found {
            return Ok(false);
        }
        let material = LoadedCredentials::parse(pems, source)?;
        let (CredentialSource::Files { cert: path, .. } | CredentialSource::Socket { path, .. }) = source;
        if material.leaf.holder != *self.identity() {
            let cause =
                CertificateError::WrongHolder { found: material.leaf.holder, expected: self.identity().clone() };
            return Err(TrustError::BadCertificate { path: path.clone(), cause });
        }
        if let CredentialSource::Files { ca, cert, .. } = source {
            // The CAs first: the new certificate may need them. The key stays, so each step leaves a working set.
            for ((path, pem), _) in [ca, cert].into_iter().zip(&material.pems).zip(&found).filter(|((_, a), b)| a != b)
            {
                replace_file(path, pem).map_err(|cause| TrustError::Unwritable { path: path.clone(), cause })?;
            }
        }
        self.0.current.send_replace(Arc::new(material));
        Ok(true)
    }

    /// Takes up files that someone else has replaced, such as the site's own CA.
    pub async fn keep_reloading(&self) -> std::convert::Infallible {
        let mut complaint = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match self.reload().await.map_err(|error| error.to_string()) {
                Err(cause) if complaint.replace(cause.clone()).as_ref() != Some(&cause) => {
                    tracing::warn!("{cause}; the certificate that was loaded before stays in use");
                }
                Err(_) => {}
                Ok(changed) => {
                    complaint = None;
                    if changed {
                        tracing::info!("reloaded its certificate, which lasts until {}", self.current().leaf.expires);
                    }
                }
            }
        }
    }
}

/// Whole and durable, through any link, and with the mode that the file had.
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
