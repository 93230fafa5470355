//! A cluster's certificate authority: a folder with `ca.pem` and `ca.key`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use berth_ledger::{NodeName, UserName};
use berth_proto::{CONTROLLER_DNS_NAME, Identity, Role};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::{Duration, OffsetDateTime};

use crate::failure::{Context, Failure, Result};
use crate::files::{self, PRIVATE, PUBLIC, SETTINGS_MIB};

pub const CA_DAYS: u16 = 3650;
pub const CA_CERT: &str = "ca.pem";
const CA_KEY: &str = "ca.key";

/// Where a certificate and its key are kept.
pub struct Pair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Pair {
    pub fn of_authority(folder: &Path) -> Self {
        Self { cert: folder.join(CA_CERT), key: folder.join(CA_KEY) }
    }

    pub fn of(holder: &Identity, folder: &Path) -> Self {
        Self { cert: folder.join(file_name(holder, "pem")), key: folder.join(file_name(holder, "key")) }
    }

    fn write(&self, cert: &str, key: &KeyPair) -> Result<()> {
        [&self.cert, &self.key].into_iter().try_for_each(|path| refuse_to_replace(path))?;
        self.key.parent().map(files::make_folder).transpose()?;
        files::create(&self.key, &key.serialize_pem(), PRIVATE)?;
        files::create(&self.cert, cert, PUBLIC)
    }
}

/// With the role, since one machine may be both a controller and a node.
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
    issuer: Issuer<'static, KeyPair>,
    pub pem: String,
}

impl Authority {
    pub fn create(folder: &Path) -> Result<Self> {
        let mut params = valid_for(CA_DAYS);
        // Unique, so that another cluster's certificate fails as one from an unknown issuer.
        params.distinguished_name.push(DnType::CommonName, format!("Berth CA {}", uuid::Uuid::new_v4()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().context("cannot make a key")?;
        let pem = params.self_signed(&key).context("cannot make the CA's certificate")?.pem();
        Pair::of_authority(folder).write(&pem, &key)?;
        Ok(Self { issuer: Issuer::new(params, key), pem })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let Pair { cert, key: key_path } = Pair::of_authority(folder);
        if !cert.exists() {
            let folder = folder.display();
            return Err(Failure::failed(format_args!(
                "{folder} has no CA; make one with `berth cert init`, or give --dir"
            )));
        }
        let pem = files::read_text(&cert, SETTINGS_MIB)?;
        let key = KeyPair::from_pem(&files::read_text(&key_path, SETTINGS_MIB)?).malformed(key_path.display())?;
        let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).malformed(cert.display())?;
        if block.parse_x509().malformed(cert.display())?.public_key().raw != key.subject_public_key_info() {
            return Err(Failure::usage(format_args!("{} is not the key of {}", key_path.display(), cert.display())));
        }
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&pem, key).malformed(cert.display())?, pem })
    }

    /// `hosts` are the further names and addresses at which stock gRPC clients dial a controller.
    pub fn issue(&self, holder: &Identity, hosts: &[String], days: u16, folder: &Path) -> Result<Pair> {
        match holder.role {
            Role::Controller | Role::Agent => holder.name.parse::<NodeName>().map(drop),
            Role::Operator | Role::User => holder.name.parse::<UserName>().map(drop),
        }
        .map_err(Failure::usage)?;
        let mut params = valid_for(days);
        params.distinguished_name.push(DnType::OrganizationalUnitName, holder.role.as_str());
        params.distinguished_name.push(DnType::CommonName, &holder.name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if holder.role == Role::Controller {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            let names = server_names(&holder.name, hosts)?;
            params.subject_alt_names = CertificateParams::new(names).malformed("--host")?.subject_alt_names;
        }
        let key = KeyPair::generate().context("cannot make a key")?;
        let pair = Pair::of(holder, folder);
        pair.write(&params.signed_by(&key, &self.issuer).context("cannot sign the certificate")?.pem(), &key)?;
        Ok(pair)
    }
}

fn valid_for(days: u16) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    // A machine whose clock is a little behind must accept it too.
    params.not_before = now - Duration::DAY;
    params.not_after = now + Duration::days(days.into());
    params
}

fn server_names(name: &str, hosts: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for host in
        [CONTROLLER_DNS_NAME, name, "localhost", "127.0.0.1"].into_iter().chain(hosts.iter().map(String::as_str))
    {
        if host.parse::<IpAddr>().is_err() && host.parse::<NodeName>().is_err() {
            return Err(Failure::usage(format_args!(
                "--host: {host:?} is not a host name or an IP address, without a port"
            )));
        }
        if !names.iter().any(|known| known == host) {
            names.push(host.to_owned());
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use berth_proto::Credentials;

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
        let first = Authority::create(folder.path()).unwrap().pem;
        assert!(Authority::create(folder.path()).is_err());
        assert_eq!(Authority::open(folder.path()).unwrap().pem, first);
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
        let (authority, out) = (Authority::create(folder.path()).unwrap(), folder.path().join("out"));
        for (role, name, host) in
            [(Role::User, "../ana", "a"), (Role::Agent, "a@b", "a"), (Role::Controller, "c", "c:1")]
        {
            assert_eq!(authority.issue(&holder(role, name), &[host.into()], 1, &out).err().unwrap().status(), 2);
        }
        assert!(!out.exists());
    }
}
