//! The CAs that the cluster signs with.

use berth_ledger::{Span, Time};
use berth_proto::Role;
use berth_proto::refusal::Reason;
use berth_proto::trust::{Bundle, Key, Order, Signer};
use tonic::Status;

use crate::schema::store::{Authority, Signing};

impl Authority {
    pub(super) fn expires(&self) -> Result<Time, Status> {
        Ok(Bundle::from_pem(self.certificate.as_bytes()).map_err(Status::internal)?.anchors()[0].expires)
    }
}

impl Signing {
    pub(super) fn require(&self) -> Result<&Authority, Status> {
        self.current.as_ref().ok_or_else(|| {
            Reason::WrongState.because("the controllers cannot sign; an operator lets them with `berth cert entrust`")
        })
    }

    /// The CAs to trust, the newest first.
    pub(super) fn pem(&self) -> String {
        self.current.iter().chain(&self.previous).map(|authority| authority.certificate.as_str()).collect()
    }

    pub(super) fn bundle(&self) -> Result<Bundle, Status> {
        Bundle::from_pem(self.pem().as_bytes()).map_err(Status::internal)
    }

    /// Controllers move to a new CA last, once everyone who dials them trusts it.
    pub(super) fn authority_for(&self, role: Role) -> Result<&Authority, Status> {
        let previous = self.previous.as_ref().filter(|_| role == Role::Controller && !self.controllers_moved);
        previous.map_or_else(|| self.require(), Ok)
    }

    pub(super) fn lifetime(&self) -> Span {
        Span::from_millis(self.lifetime_ms)
    }

    pub(super) fn sign(&self, order: Order) -> Result<String, Status> {
        let Authority { certificate, key, .. } = self.authority_for(order.holder.role)?;
        if key.is_empty() {
            return Err(
                Reason::WrongState.because("no controller's certificate can be signed until the rotation is finished")
            );
        }
        let signer = Key::from_pem(key).and_then(|key| Signer::new(certificate, key)).map_err(Status::internal)?;
        signer.sign(order).map_err(|cause| Reason::Malformed.because(cause))
    }
}
