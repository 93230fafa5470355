//! Who may use a partition, an account or a reservation. It is asked again until a job starts, so whoever loses access
//! finds their waiting jobs held back, and whoever regains it finds them going on.

use std::collections::BTreeSet;
use std::fmt;

use berth_ledger::{AllocationId, AllocationRecord, Kind, Label, Ledger, NodeSpec, Placement, Submission, UserName};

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
                write!(f, "partition{plural} {}", Vec::from_iter(names.iter().map(Label::as_str)).join(", "))
            }
        }
    }
}

pub(crate) struct Access<'a> {
    /// The partitions that it asked for. Empty means any.
    asked: &'a [Label],
    pub denied: Option<Denied>,
}

impl<'a> Access<'a> {
    pub fn of(ledger: &Ledger, submission: &'a Submission) -> Self {
        let (sharing, user, terms) = (&ledger.policy().sharing, &submission.user, &submission.request.options);
        let asked = &submission.request.resources.partitions;
        let is_barred_from = |name: &&Label| sharing.accounts.get(*name).is_some_and(|it| !it.is_open_to(user));
        let closed = match (terms.account.as_ref().filter(is_barred_from), terms.within) {
            _ if submission.kind == Kind::Maintenance => None,
            (Some(account), _) => Some(Denied::Account(account.clone())),
            (None, Some(id)) => {
                ledger.allocation(id).filter(|it| !may_enter(it, user)).map(|_| Denied::Reservation(id))
            }
            (None, None) => {
                let wanted = sharing.partitions.iter().filter(|(name, _)| asked.is_empty() || asked.contains(*name));
                let closed = wanted.filter(|(_, rules)| !rules.is_open_to(user, terms.account.as_ref()));
                let names = BTreeSet::from_iter(closed.map(|(name, _)| name.clone()));
                (!names.is_empty()).then_some(Denied::Partitions(names))
            }
        };
        Self { asked, denied: closed }
    }

    pub fn allows(&self, node: &NodeSpec) -> bool {
        match &self.denied {
            None => true,
            Some(Denied::Account(_) | Denied::Reservation(_)) => false,
            Some(Denied::Partitions(closed)) => {
                let is_way_in =
                    |name: &Label| !closed.contains(name) && (self.asked.is_empty() || self.asked.contains(name));
                node.partitions.is_empty() || node.partitions.iter().any(is_way_in)
            }
        }
    }
}

/// What its user may no longer use, if that keeps the allocation off a node of `placement`.
pub(crate) fn denied_access(ledger: &Ledger, allocation: &AllocationRecord, placement: &Placement) -> Option<Denied> {
    let access = Access::of(ledger, &allocation.submission);
    access.denied.as_ref()?;
    placement.nodes_taken(ledger.fleet()).find(|(node, _)| !access.allows(node))?;
    access.denied
}
