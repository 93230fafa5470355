//! Who may use a partition, an account or a reservation.
//!
//! This is asked again until a job starts. So users who lose access find their waiting jobs held back, and find them
//! going on if they regain it.

use std::collections::BTreeSet;
use std::fmt;

use berth_ledger::{AllocationId, AllocationRecord, Kind, Label, Ledger, NodeSpec, Placement, Submission, UserName};

use crate::wording::joined;

pub(crate) fn may_enter(reservation: &AllocationRecord, user: &UserName) -> bool {
    reservation.submission.user == *user || reservation.request().options.shared_with.contains(user)
}

/// What a submission's user may no longer use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Denied {
    Account(Label),
    Reservation(AllocationId),
    Partitions(BTreeSet<Label>),
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(name) => write!(f, "account {name}"),
            Self::Reservation(id) => write!(f, "reservation {id}"),
            Self::Partitions(names) => {
                let plural = if names.len() == 1 { "" } else { "s" };
                write!(f, "partition{plural} {}", joined(names, ", "))
            }
        }
    }
}

/// The nodes that one submission may use at present.
pub(crate) struct Access<'a> {
    /// The partitions that it asked for. Empty means any.
    asked: &'a [Label],
    pub denied: Option<Denied>,
}

impl<'a> Access<'a> {
    pub fn of(ledger: &Ledger, submission: &'a Submission) -> Self {
        Self { asked: &submission.request.resources.partitions, denied: what_is_denied(ledger, submission) }
    }

    pub fn allows(&self, node: &NodeSpec) -> bool {
        match &self.denied {
            None => true,
            Some(Denied::Account(_) | Denied::Reservation(_)) => false,
            Some(Denied::Partitions(closed)) => {
                let is_open =
                    |name: &Label| !closed.contains(name) && (self.asked.is_empty() || self.asked.contains(name));
                node.partitions.is_empty() || node.partitions.iter().any(is_open)
            }
        }
    }
}

fn what_is_denied(ledger: &Ledger, submission: &Submission) -> Option<Denied> {
    let (sharing, user, options) = (&ledger.policy().sharing, &submission.user, &submission.request.options);
    if submission.kind == Kind::Maintenance {
        return None;
    }
    if let Some(account) = &options.account
        && sharing.accounts.get(account).is_some_and(|rules| !rules.is_open_to(user))
    {
        return Some(Denied::Account(account.clone()));
    }
    if let Some(id) = options.within {
        let is_shut_out = ledger.allocation(id).is_some_and(|reservation| !may_enter(reservation, user));
        return is_shut_out.then_some(Denied::Reservation(id));
    }
    let asked = &submission.request.resources.partitions;
    let wanted = sharing.partitions.iter().filter(|(name, _)| asked.is_empty() || asked.contains(*name));
    let closed = wanted.filter(|(_, rules)| !rules.is_open_to(user, options.account.as_ref()));
    let names = BTreeSet::from_iter(closed.map(|(name, _)| name.clone()));
    (!names.is_empty()).then_some(Denied::Partitions(names))
}

/// What its user may no longer use, if that keeps the allocation off a node of `placement`.
pub(crate) fn denied_access(ledger: &Ledger, allocation: &AllocationRecord, placement: &Placement) -> Option<Denied> {
    let access = Access::of(ledger, &allocation.submission);
    let is_kept_off =
        access.denied.is_some() && placement.nodes_taken(ledger.fleet()).any(|(node, _)| !access.allows(node));
    access.denied.filter(|_| is_kept_off)
}
