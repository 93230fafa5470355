//! Whether a certificate that TLS has accepted still counts.

use berth_client::trust::{LeafCertificate, REMOVED_METADATA_KEY};
use berth_client::{Identity, Role};
use berth_ledger::{AllocationId, Phase};
use berth_proto::convert::time;
use berth_proto::refusal::Reason;
use tonic::Status;

use crate::group::Controller;
use crate::state::registry::Registry;

pub fn stored_time(at: Option<berth_proto::convert::Timestamp>) -> berth_ledger::Time {
    at.and_then(|at| time("at", at).ok()).unwrap_or_default()
}

pub fn check_revocations(registry: &Registry, leaf: &LeafCertificate) -> Result<(), Status> {
    let role = if leaf.holder.role == Role::Job { Role::User } else { leaf.holder.role };
    let holder = Identity { role, name: leaf.holder.name.clone() };
    for who in [&holder].into_iter().chain(leaf.voucher.as_ref().map(|voucher| &voucher.by)) {
        if let Some(revocation) = registry.revocation(who)
            && leaf.enrolled <= stored_time(revocation.at)
        {
            let (operator, at) = (&revocation.operator, stored_time(revocation.at));
            let revoked = format!("the certificates of {who} were revoked by {operator} at {at}");
            return Err(match revocation.removed {
                true => Reason::BadCertificate.status_with_metadata(
                    format!("{revoked}: it has been removed, and can return with a new token"),
                    [(REMOVED_METADATA_KEY, who.to_string())],
                ),
                false => Reason::BadCertificate.status(revoked),
            });
        }
    }
    Ok(())
}

/// A job's certificate also ends with the attempt that it was made for.
pub async fn check_certificate_valid(controller: &Controller, leaf: &LeafCertificate) -> Result<(), Status> {
    check_revocations(&controller.replica.registry().borrow(), leaf)?;
    if leaf.holder.role != Role::Job {
        return Ok(());
    }
    let (id, attempt) = leaf.voucher.as_ref().and_then(|voucher| voucher.job).unwrap_or((AllocationId(0), 0));
    let live = controller.read(move |committed, _| Ok(committed.state.ledger.allocation(id).cloned())).await?;
    // A job that is being stopped may still tidy up.
    let runs = live.is_some_and(|job| {
        job.attempt == attempt
            && job.submission.user.as_str() == leaf.holder.name
            && matches!(job.phase, Phase::Running(..) | Phase::Releasing(..))
    });
    let ended = || Reason::BadCertificate.status(format!("this certificate ended with allocation {id}"));
    runs.then_some(()).ok_or_else(ended)
}
