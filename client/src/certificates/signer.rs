//! Makes keys, CAs and certificates.

use std::net::IpAddr;

use berth_ledger::{InvalidName, NodeName, Span, Time, UserName};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SubjectPublicKeyInfo,
};
use time::OffsetDateTime;

use super::crypto::now;
use super::error::CertificateError;
use super::parse::{BACKDATING, CaBundle, CaCertificate, LeafCertificate, SERIAL_MARK, Voucher, certificates_from_pem};
use crate::identity::{CONTROLLER_DNS_NAME, Identity, Role};

const MAX_HOSTS: usize = 64;

/// A private key, which never leaves the machine that made it.
pub struct PrivateKey(KeyPair);

impl PrivateKey {
    pub fn generate() -> Self {
        // The default, P-384, makes a handshake about ten times as slow.
        Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("the kernel gives random bytes"))
    }

    pub fn from_pem(pem: &str) -> Result<Self, CertificateError> {
        KeyPair::from_pem(pem).map(Self).map_err(|_| CertificateError::NotPkcs8)
    }

    pub fn pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_key(&self) -> Vec<u8> {
        self.0.subject_public_key_info()
    }

    /// A certificate signing request, for a CA that keeps its own key.
    pub fn signing_request(&self, holder: &Identity, hosts: &[String]) -> Result<String, CertificateError> {
        Ok(holder_params(holder, hosts)?.serialize_request(&self.0)?.pem()?)
    }
}

/// What a certificate is to say.
pub struct CertificateSpec {
    pub holder: Identity,
    pub public_key: Vec<u8>,
    /// The further names and addresses at which stock gRPC clients dial a controller.
    pub hosts: Vec<String>,
    pub voucher: Option<Voucher>,
    pub enrolled: Time,
    pub lifetime: Span,
}

impl CertificateSpec {
    pub fn new(holder: Identity, public_key: Vec<u8>, lifetime: Span) -> Self {
        Self { holder, public_key, hosts: Vec::new(), voucher: None, enrolled: now(), lifetime }
    }
}

/// A CA with its key.
pub struct CertificateSigner {
    issuer: Issuer<'static, KeyPair>,
    ca: CaCertificate,
}

impl CertificateSigner {
    pub fn generate(lifetime: Span) -> Result<Self, CertificateError> {
        let mut params = CertificateParams::default();
        set_dates(&mut params, now() + lifetime)?;
        params.distinguished_name = DistinguishedName::new();
        // Unique, so that another cluster's certificate fails as one from an unknown issuer.
        params.distinguished_name.push(DnType::CommonName, format!("Berth CA {}", uuid::Uuid::new_v4()));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = PrivateKey::generate();
        Self::new(&params.self_signed(&key.0)?.pem(), key)
    }

    /// `certificates` may be a chain or a bundle. The one that matches the key is used.
    pub fn new(certificates: &str, key: PrivateKey) -> Result<Self, CertificateError> {
        let bundle = CaBundle::from_pem(certificates.as_bytes())?;
        let ca = bundle.certificates().iter().find(|ca| ca.public_key == key.public_key());
        let ca = ca.ok_or(CertificateError::WrongKey)?.clone();
        if !ca.is_ca {
            return Err(CertificateError::NotCa);
        }
        let issuer = Issuer::from_ca_cert_der(&ca.der, key.0)?;
        Ok(Self { issuer, ca })
    }

    /// Signs a trial certificate, to find now whatever would make this CA's certificates fail later.
    pub fn self_test(&self) -> Result<(), CertificateError> {
        let holder = Identity { role: Role::User, name: "trial".into() };
        let pem = self.sign(CertificateSpec::new(holder, PrivateKey::generate().public_key(), Span::from_secs(60)))?;
        let leaf = LeafCertificate::from_der(&certificates_from_pem(pem.as_bytes())?[0])?;
        if self.ca.has_signed(&leaf) { Ok(()) } else { Err(CertificateError::UnusableCaSubject) }
    }

    pub fn ca(&self) -> &CaCertificate {
        &self.ca
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Signs a certificate, and returns its PEM. It expires no later than the CA.
    pub fn sign(&self, spec: CertificateSpec) -> Result<String, CertificateError> {
        if self.ca.expires <= now() {
            return Err(CertificateError::CaExpired { at: self.ca.expires });
        }
        let mut params = holder_params(&spec.holder, &spec.hosts)?;
        set_dates(&mut params, (now() + spec.lifetime).min(self.ca.expires))?;
        if let Some(voucher) = spec.voucher {
            params.distinguished_name.push(DnType::LocalityName, voucher.encode());
        }
        let (enrolled, random) = (spec.enrolled.millis().to_be_bytes(), uuid::Uuid::new_v4().into_bytes());
        params.serial_number = Some(SerialNumber::from_slice(&[&SERIAL_MARK[..], &enrolled, &random[8..]].concat()));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let key = SubjectPublicKeyInfo::from_der(&spec.public_key).map_err(CertificateError::PublicKey)?;
        Ok(params.signed_by(&key, &self.issuer)?.pem())
    }
}

fn set_dates(params: &mut CertificateParams, expires: Time) -> Result<(), CertificateError> {
    let date = |millis: i64| OffsetDateTime::from_unix_timestamp(millis / 1000);
    params.not_before = date(now().millis() - BACKDATING.millis() as i64)?;
    params.not_after = date(expires.millis())?;
    Ok(())
}

fn holder_params(holder: &Identity, hosts: &[String]) -> Result<CertificateParams, CertificateError> {
    check_name(holder.role, &holder.name)?;
    let is_server = holder.role == Role::Controller;
    let names = if is_server { server_names(&holder.name, hosts)? } else { Vec::new() };
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationalUnitName, holder.role.as_str());
    params.distinguished_name.push(DnType::CommonName, &holder.name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend(is_server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
    Ok(params)
}

/// Checks that `name` is spelled as a holder with this role must be: as a node's name, or as a user's.
pub fn check_name(role: Role, name: &str) -> Result<(), InvalidName> {
    if role.is_machine() { name.parse::<NodeName>().map(drop) } else { name.parse::<UserName>().map(drop) }
}

fn server_names(name: &str, hosts: &[String]) -> Result<Vec<String>, CertificateError> {
    let mut names = Vec::new();
    for host in
        [CONTROLLER_DNS_NAME, name, "localhost", "127.0.0.1"].into_iter().chain(hosts.iter().map(String::as_str))
    {
        if host.parse::<IpAddr>().is_err() && host.parse::<NodeName>().is_err() {
            return Err(CertificateError::InvalidHost(host.to_owned()));
        }
        if !names.iter().any(|known| known == host) {
            names.push(host.to_owned());
        }
        if names.len() > MAX_HOSTS {
            return Err(CertificateError::TooManyHosts { max: MAX_HOSTS });
        }
    }
    Ok(names)
}
