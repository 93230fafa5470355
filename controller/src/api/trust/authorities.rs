//! The CAs that the cluster signs with.

use berth_client::Role;
use berth_client::trust::{CaBundle, CertificateError, CertificateSigner, CertificateSpec, PrivateKey};
use berth_ledger::{Span, Time};
use berth_proto::refusal::Reason;
use tonic::Status;

use crate::schema::store::{Authority, Signing};

/// The registry holds only CAs that have been checked, so a failure to use one is no fault of the caller.
fn internal(error: CertificateError) -> Status {
    Status::internal(error.to_string())
}

impl Authority {
    pub fn expires(&self) -> Result<Time, Status> {
        Ok(CaBundle::from_pem(self.certificate.as_bytes()).map_err(internal)?.certificates()[0].expires)
    }
}

impl Signing {
    pub fn require(&self) -> Result<&Authority, Status> {
        self.current.as_ref().ok_or_else(|| {
            Reason::WrongState.status("the controllers cannot sign; an operator lets them with `berth cert entrust`")
        })
    }

    /// The CAs to trust, the newest first.
    pub fn pem(&self) -> String {
        self.current.iter().chain(&self.previous).map(|authority| authority.certificate.as_str()).collect()
    }

    pub fn bundle(&self) -> Result<CaBundle, Status> {
        CaBundle::from_pem(self.pem().as_bytes()).map_err(internal)
    }

    /// Controllers move to a new CA last, once everyone who dials them trusts it.
    pub fn authority_for(&self, role: Role) -> Result<&Authority, Status> {
        let previous = self.previous.as_ref().filter(|_| role == Role::Controller && !self.controllers_moved);
        previous.map_or_else(|| self.require(), Ok)
    }

    pub fn lifetime(&self) -> Span {
        Span::from_millis(self.lifetime_ms)
    }

    pub fn sign(&self, spec: CertificateSpec) -> Result<String, Status> {
        let Authority { certificate, key, .. } = self.authority_for(spec.holder.role)?;
        if key.is_empty() {
            return Err(
                Reason::WrongState.status("no controller's certificate can be signed until the rotation is finished")
            );
        }
        let signer =
            PrivateKey::from_pem(key).and_then(|key| CertificateSigner::new(certificate, key)).map_err(internal)?;
        signer.sign(spec).map_err(|cause| Reason::Malformed.status(cause))
    }
}
