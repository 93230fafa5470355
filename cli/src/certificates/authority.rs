//! A cluster's certificate authority: a folder with `ca.pem` and `ca.key`.

use std::path::{Path, PathBuf};

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_SETTINGS_MIB, PRIVATE_MODE, PUBLIC_MODE};
use berth_client::Identity;
use berth_client::trust::{CertificateSigner, CertificateSpec, PrivateKey};
use berth_daemon::private_folder;
use berth_ledger::Span;
use berth_proto::v1;

pub const CA_DAYS: u16 = 3650;
pub const CA_CERT: &str = "ca.pem";
const CA_KEY: &str = "ca.key";

/// Where a certificate and its key are kept.
pub struct KeyPairFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl KeyPairFiles {
    pub fn of_authority(folder: &Path) -> Self {
        Self { cert: folder.join(CA_CERT), key: folder.join(CA_KEY) }
    }

    pub fn of(holder: &Identity, folder: &Path) -> Self {
        Self { cert: folder.join(file_name(holder, "pem")), key: folder.join(file_name(holder, "key")) }
    }

    pub fn write(&self, cert: &str, key: &str) -> Result<()> {
        refuse_to_replace(&self.cert)?;
        refuse_to_replace(&self.key)?;
        if let Some(folder) = self.key.parent() {
            make_key_folder(folder)?;
        }
        files::create(&self.key, key, PRIVATE_MODE)?;
        files::create(&self.cert, cert, PUBLIC_MODE)
    }
}

/// Makes a private folder for keys. An existing folder keeps its mode, since it may hold other things, and the key file
/// is private anyway.
pub fn make_key_folder(path: &Path) -> Result<()> {
    private_folder::create_if_missing(path).context(format_args!("cannot make the folder {}", path.display()))
}

/// The name includes the role, because one machine may be both a controller and a node.
pub fn file_name(holder: &Identity, extension: &str) -> String {
    format!("{}-{}.{extension}", holder.role, holder.name)
}

pub fn refuse_to_replace(path: &Path) -> Result<()> {
    if path.exists() {
        return Err(Failure::failed(format_args!(
            "{} exists, and is never overwritten; move it first",
            path.display()
        )));
    }
    Ok(())
}

pub struct Authority {
    pub signer: CertificateSigner,
}

impl Authority {
    pub fn create(folder: &Path) -> Result<Self> {
        Self::save(CertificateSigner::generate(Span::from_days(CA_DAYS.into())).context("cannot make the CA")?, folder)
    }

    /// Imports an intermediate CA that the site's own CA has signed. Berth trusts only the intermediate, and not its
    /// parent.
    pub fn import(from: &KeyPairFiles, folder: &Path) -> Result<Self> {
        let signer = read(from)?;
        signer.self_test().malformed(from.cert.display())?;
        Self::save(signer, folder)
    }

    fn save(signer: CertificateSigner, folder: &Path) -> Result<Self> {
        KeyPairFiles::of_authority(folder).write(&signer.ca().pem(), &signer.key_pem())?;
        Ok(Self { signer })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let pair = KeyPairFiles::of_authority(folder);
        if !pair.cert.exists() {
            let folder = folder.display();
            return Err(Failure::failed(format_args!(
                "{folder} has no CA; make one with `berth cert init`, or give --dir"
            )));
        }
        read(&pair).map(|signer| Self { signer })
    }

    pub fn entrust_request(&self) -> v1::EntrustRequest {
        v1::EntrustRequest { certificate: self.signer.ca().pem(), key: self.signer.key_pem(), ..Default::default() }
    }

    /// `hosts` are the further names and addresses at which stock gRPC clients dial a controller.
    pub fn issue(&self, holder: &Identity, hosts: &[String], days: u16, folder: &Path) -> Result<KeyPairFiles> {
        let key = PrivateKey::generate();
        let pair = KeyPairFiles::of(holder, folder);
        let order = CertificateSpec::new(holder.clone(), key.public_key(), Span::from_days(days.into()));
        pair.write(
            &self.signer.sign(CertificateSpec { hosts: hosts.into(), ..order }).map_err(Failure::usage)?,
            &key.pem(),
        )?;
        Ok(pair)
    }
}

fn read(KeyPairFiles { cert, key }: &KeyPairFiles) -> Result<CertificateSigner> {
    let private = PrivateKey::from_pem(&files::read_text(key, MAX_SETTINGS_MIB)?).malformed(key.display())?;
    let both = format!("{} with {}", cert.display(), key.display());
    CertificateSigner::new(&files::read_text(cert, MAX_SETTINGS_MIB)?, private).malformed(both)
}

pub const DEFAULT_FOLDER: &str = "certs";

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use berth_client::{Credentials, Role};

    use super::*;

    fn holder(role: Role, name: &str) -> Identity {
        Identity { role, name: name.to_owned() }
    }

    #[test]
    fn each_role_loads_with_its_name_and_only_a_controller_can_serve() {
        let folder = tempfile::tempdir().unwrap();
        Authority::create(folder.path()).unwrap();
        let authority = Authority::open(folder.path()).unwrap();
        for role in Role::ALL {
            let pair = authority.issue(&holder(role, "same"), &[], 1, folder.path()).unwrap();
            let credentials = Credentials::load(&folder.path().join(CA_CERT), &pair.cert, &pair.key).unwrap();
            assert_eq!(*credentials.identity(), holder(role, "same"));
            assert_eq!(fs::metadata(&pair.key).unwrap().permissions().mode() & 0o777, 0o600);

            let (_, block) = x509_parser::pem::parse_x509_pem(&fs::read(&pair.cert).unwrap()).unwrap();
            let certificate = block.parse_x509().unwrap();
            let usage = certificate.extended_key_usage().unwrap().unwrap().value;
            assert_eq!((usage.client_auth, usage.server_auth), (true, role == Role::Controller));
            assert_eq!(certificate.subject_alternative_name().unwrap().is_some(), role == Role::Controller);
        }
    }

    #[test]
    fn a_ca_is_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let first = Authority::create(folder.path()).unwrap().signer.ca().pem();
        assert!(Authority::create(folder.path()).is_err());
        assert_eq!(Authority::open(folder.path()).unwrap().signer.ca().pem(), first);
    }

    #[test]
    fn another_cas_key_signs_nothing() {
        let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        Authority::create(ours.path()).and(Authority::create(theirs.path())).unwrap();
        fs::copy(theirs.path().join(CA_KEY), ours.path().join(CA_KEY)).unwrap();
        assert!(Authority::open(ours.path()).err().unwrap().message.contains("is not the key of"));
    }

    #[test]
    fn a_bad_name_or_host_writes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::create(folder.path()).unwrap();
        let out = folder.path().join("out");
        for (role, name, host) in
            [(Role::User, "../ana", "a"), (Role::Agent, "a@b", "a"), (Role::Controller, "c", "c:1")]
        {
            assert_eq!(authority.issue(&holder(role, name), &[host.into()], 1, &out).err().unwrap().status(), 2);
        }
        assert!(!out.exists());
    }
}
