//! Whose connection a call came by.

use std::net::SocketAddr;
use std::sync::Arc;

use berth_client::Role;
use berth_client::trust::LeafCertificate;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::allowances::Allowance;

pub struct Connection {
    pub from: SocketAddr,
    /// `None` if the caller showed no certificate. If it was refused, every call gets this error.
    pub certificate: Result<Option<LeafCertificate>, Status>,
    /// Daemons are not limited, so they have none.
    pub allowance: Option<Arc<Allowance>>,
    /// Counts against the user's limit on connections.
    pub _permit: Option<OwnedSemaphorePermit>,
}

impl Connection {
    pub fn leaf(&self) -> Option<&LeafCertificate> {
        self.certificate.as_ref().ok()?.as_ref()
    }

    pub fn is_daemon(&self) -> bool {
        self.leaf().is_some_and(|leaf| matches!(leaf.holder.role, Role::Controller | Role::Agent))
    }
}
