//! Reads what a certificate says. TLS checks its signature and its dates.

use berth_ledger::{AllocationId, Span, Time};
use pem::{EncodeConfig, LineEnding, Pem};
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::error::CertificateError;
use crate::identity::Identity;

/// Certificates are valid from this long before they are signed, so that a machine whose clock is behind accepts them.
pub(super) const BACKDATING: Span = Span::from_days(1);
/// The first bytes of every serial number that Berth makes. The time of enrolment follows them.
pub(super) const SERIAL_MARK: &[u8; 4] = b"Brth";

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    let (_rest, certificate) = X509Certificate::from_der(der)?;
    Ok(certificate)
}

/// The certificates in a PEM file. It is an error if there is none.
pub(crate) fn certificates_from_pem(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err(CertificateError::NoCertificate) } else { Ok(all) }
}

fn time(at: x509_parser::time::ASN1Time) -> Time {
    Time::from_millis(at.timestamp().saturating_mul(1000))
}

/// Who asked for a short-lived certificate on its holder's behalf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voucher {
    pub by: Identity,
    /// For a job's certificate: the allocation and the attempt. The certificate is void once that attempt ends.
    pub job: Option<(AllocationId, u32)>,
}

impl Voucher {
    /// The text that is stored in the subject's locality field (L).
    pub(super) fn encode(&self) -> String {
        let job = self.job.map(|(id, attempt)| format!(":{id}:{attempt}")).unwrap_or_default();
        format!("{}:{}{job}", self.by.role, self.by.name)
    }

    fn decode(text: &str) -> Option<Self> {
        let (role, name, job) = match *text.split(':').collect::<Vec<_>>() {
            [role, name] => (role, name, None),
            [role, name, id, attempt] => (role, name, Some((AllocationId(id.parse().ok()?), attempt.parse().ok()?))),
            _ => return None,
        };
        Some(Self { by: Identity { role: role.parse().ok()?, name: name.to_owned() }, job })
    }
}

/// A holder's certificate.
#[derive(Clone, Debug)]
pub struct LeafCertificate {
    pub holder: Identity,
    pub voucher: Option<Voucher>,
    /// When the holder's first certificate was issued. Renewal keeps this time, so nobody escapes a revocation by
    /// renewing.
    pub enrolled: Time,
    pub signed: Time,
    pub expires: Time,
    pub public_key: Vec<u8>,
    pub hosts: Vec<String>,
    der: Vec<u8>,
}

impl LeafCertificate {
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        let certificate = parse(der)?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().find_map(|name| name.as_str().ok());
        let role = subject.iter_organizational_unit().find_map(|unit| unit.as_str().ok()?.parse().ok());
        let Some((role, name)) = role.zip(name) else {
            return Err(CertificateError::NoIdentity);
        };
        let begins = time(certificate.validity().not_before);
        let enrolled_ms = certificate.raw_serial().strip_prefix(SERIAL_MARK).and_then(<[u8]>::first_chunk);
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(host) => Some(host.to_owned()),
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(std::net::IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into))
                .ok()
                .map(|address| address.to_string()),
            _ => None,
        };
        let names = certificate.subject_alternative_name().ok().flatten();
        Ok(Self {
            holder: Identity { role, name: name.to_owned() },
            voucher: subject.iter_locality().find_map(|text| Voucher::decode(text.as_str().ok()?)),
            enrolled: enrolled_ms.map_or(begins, |&bytes| Time::from_millis(i64::from_be_bytes(bytes))),
            signed: if enrolled_ms.is_some() { begins + BACKDATING } else { begins },
            expires: time(certificate.validity().not_after),
            public_key: certificate.public_key().raw.to_vec(),
            hosts: names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect(),
            der: der.to_vec(),
        })
    }

    pub fn lifetime(&self) -> Span {
        self.expires.since(self.signed)
    }

    /// Renewal is due after half of the lifetime, which leaves the other half for outages and holidays.
    pub fn is_due_for_renewal(&self, now: Time) -> bool {
        now.since(self.signed).millis() >= self.lifetime().millis() / 2
    }
}

/// A CA's certificate.
#[derive(Clone, Debug)]
pub struct CaCertificate {
    pub subject: String,
    pub public_key: Vec<u8>,
    pub expires: Time,
    pub is_ca: bool,
    pub(super) der: CertificateDer<'static>,
}

impl CaCertificate {
    /// A hash of the public key, which stays the same when the CA's certificate is renewed.
    pub fn fingerprint(&self) -> String {
        digest(&self.public_key)
    }

    pub fn pem(&self) -> String {
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        pem::encode_config(&Pem::new("CERTIFICATE", self.der.to_vec()), config)
    }

    pub fn has_signed(&self, leaf: &LeafCertificate) -> bool {
        let (Ok(own), Ok(leaf)) = (parse(&self.der), parse(&leaf.der)) else { return false };
        leaf.issuer().as_raw() == own.subject().as_raw() && leaf.verify_signature(Some(own.public_key())).is_ok()
    }
}

/// The CAs that someone trusts: at least one.
#[derive(Clone, Debug)]
pub struct CaBundle {
    certificates: Vec<CaCertificate>,
    digest: String,
}

impl CaBundle {
    pub fn from_pem(pem: &[u8]) -> Result<Self, CertificateError> {
        let ca = |der: CertificateDer<'static>| {
            let certificate = parse(&der)?;
            Ok(CaCertificate {
                subject: certificate.subject().to_string(),
                public_key: certificate.public_key().raw.to_vec(),
                expires: time(certificate.validity().not_after),
                is_ca: certificate.is_ca(),
                der: der.clone(),
            })
        };
        let certificates =
            certificates_from_pem(pem)?.into_iter().map(ca).collect::<Result<Vec<_>, CertificateError>>()?;
        let all: Vec<u8> = certificates.iter().flat_map(|ca| ca.der.iter().copied()).collect();
        Ok(Self { digest: digest(&all), certificates })
    }

    pub fn certificates(&self) -> &[CaCertificate] {
        &self.certificates
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The fingerprint of the CA in this bundle that signed `leaf`.
    pub fn issuer_of(&self, leaf: &LeafCertificate) -> Option<String> {
        self.certificates.iter().find(|ca| ca.has_signed(leaf)).map(CaCertificate::fingerprint)
    }

    pub(crate) fn roots(&self) -> tokio_rustls::rustls::RootCertStore {
        let mut roots = tokio_rustls::rustls::RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates.iter().map(|ca| ca.der.clone()));
        roots
    }
}
