//! The CAs to trust, and the certificate and key to present. They can change while they are in use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig};

use super::socket::SocketError;
use super::{
    Address, CaBundle, CertificateError, Identity, LeafCertificate, Role, certificate, controllers_of, crypto_provider,
    socket,
};
use berth_proto::v1;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("{} is not a usable certificate: {cause}", path.display())]
    BadCertificate { path: PathBuf, cause: CertificateError },
    #[error("the key {} cannot be used with the certificate {}: {cause}", key.display(), cert.display())]
    BadKey { key: PathBuf, cert: PathBuf, cause: CertificateError },
    #[error("this needs a certificate with the role {needed}, but that of {:?} has the role {}", found.name, found.role)]
    WrongRole { needed: Role, found: Identity },
    #[error("{} gave no certificate: {cause}", path.display())]
    Socket { path: PathBuf, cause: SocketError },
}

#[derive(Clone)]
pub enum CredentialSource {
    Files {
        ca: PathBuf,
        cert: PathBuf,
        key: PathBuf,
    },
    /// A login node's or an agent's. `job` is the allocation that this process is in, or 0.
    Socket {
        path: PathBuf,
        job: u64,
    },
}

/// The PEM of the CAs, the certificate and the key.
type Pems = [Vec<u8>; 3];

/// Credentials at one instant.
pub struct LoadedCredentials {
    pub bundle: CaBundle,
    pub leaf: LeafCertificate,
    /// The fingerprint of the CA in the bundle that signed the certificate.
    pub issuer: Option<String>,
    /// Lets a client come with no certificate, for `Join`. Whoever serves with it must refuse that client all else.
    pub acceptor: TlsAcceptor,
    pems: Pems,
}

impl LoadedCredentials {
    fn parse(pems: Pems, source: &CredentialSource) -> Result<Self, TrustError> {
        let (ca, cert, key) = match source {
            CredentialSource::Files { ca, cert, key } => (ca, cert, key),
            CredentialSource::Socket { path, .. } => (path, path, path),
        };
        let bad = |path: &Path, cause| TrustError::BadCertificate { path: path.into(), cause };
        let bad_key = |cause| TrustError::BadKey { key: key.clone(), cert: cert.clone(), cause };
        let bundle = CaBundle::from_pem(&pems[0]).map_err(|cause| bad(ca, cause))?;
        let chain = certificate::from_pem(&pems[1]).map_err(|cause| bad(cert, cause))?;
        let leaf = LeafCertificate::from_der(&chain[0]).map_err(|cause| bad(cert, cause))?;
        let private = PrivateKeyDer::from_pem_slice(&pems[2]).map_err(|error| bad_key(error.into()))?;
        let provider = Arc::new(crypto_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(bundle.roots().into(), provider.clone());
        let verifier = verifier.allow_unauthenticated().build().map_err(|error| bad(ca, error.into()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_client_cert_verifier(verifier).with_single_cert(chain, private))
            .map_err(|error| bad_key(error.into()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the certificate's dates.
        config.session_storage = Arc::new(tokio_rustls::rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { issuer: bundle.issuer_of(&leaf), bundle, leaf, acceptor: Arc::new(config).into(), pems })
    }

    fn client_tls_config(&self) -> ClientTlsConfig {
        let [ca, cert, key] = &self.pems;
        let own = transport::Identity::from_pem(cert, key);
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).identity(own)
    }
}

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

impl CredentialSource {
    fn fetch(&self) -> Result<(Pems, Vec<Address>), TrustError> {
        let read = |path: &Path| match fs::read(path) {
            Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.as_bytes().to_vec()),
            Err(cause) => Err(TrustError::Unreadable { path: path.into(), cause }),
        };
        match self {
            Self::Files { ca, cert, key } => Ok(([read(ca)?, read(cert)?, read(key)?], Vec::new())),
            Self::Socket { path, job } => {
                let (grant, key) = socket::request_certificate(path, *job)
                    .map_err(|cause| TrustError::Socket { path: path.clone(), cause })?;
                let controllers = controllers_of(&grant);
                Ok(([grant.authorities, grant.certificate, key.pem()].map(String::into_bytes), controllers))
            }
        }
    }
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

/// A connection to one controller, which is made anew when the credentials change.
pub struct ControllerConnection {
    pub address: Address,
    cached: Mutex<Option<(Arc<LoadedCredentials>, Channel)>>,
}

impl ControllerConnection {
    pub fn new(address: Address) -> Self {
        Self { address, cached: Mutex::default() }
    }

    pub fn channel(&self, credentials: &Credentials) -> Channel {
        let (current, mut made) = (credentials.current(), self.cached.lock().expect("no panic under this lock"));
        made.take_if(|(material, _)| !Arc::ptr_eq(material, &current));
        made.get_or_insert_with(|| (current.clone(), self.address.channel(current.client_tls_config()))).1.clone()
    }
}
