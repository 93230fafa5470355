//! The order in which queued requests are served: by priority, then by recent use, and then by age.

use berth_ledger::{AllocationId, Label, Ledger, Payer, Policy, Request, Submission, Time, UserName};

/// Each has a line of its own in the queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner {
    user: UserName,
    account: Option<Label>,
}

/// Lower goes first. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Precedence {
    /// The request's rank, less the priorities of its user and its account.
    rank: i64,
    account_use_per_share: u128,
    user_use_per_share: u128,
    user_bookings: u64,
    id: AllocationId,
}

/// Orders the requests within one line, lowest first: the nice value, less the highest priority of its partitions.
pub(crate) fn rank(policy: &Policy, request: &Request) -> i64 {
    let priority_of = |name| policy.sharing.partitions.get(name).map_or(0, |rules| rules.priority);
    let priority = request.resources.partitions.iter().map(priority_of).max().unwrap_or(0);
    i64::from(request.options.nice) - i64::from(priority)
}

impl Owner {
    pub fn of(submission: &Submission) -> Self {
        Self { user: submission.user.clone(), account: submission.request.options.account.clone() }
    }

    /// For the request at the head of this owner's line.
    pub fn precedence(&self, ledger: &Ledger, now: Time, rank: i64, id: AllocationId) -> Precedence {
        let user = Weight::of(ledger, &Payer::User(self.user.clone()), now);
        let account = self.account.clone().map(|account| Weight::of(ledger, &Payer::Account(account), now));
        Precedence {
            rank: rank - user.priority - account.as_ref().map_or(0, |account| account.priority),
            // A user without an account competes with the accounts.
            account_use_per_share: account.as_ref().unwrap_or(&user).use_per_share,
            user_use_per_share: user.use_per_share,
            user_bookings: user.bookings,
            id,
        }
    }
}

struct Weight {
    priority: i64,
    use_per_share: u128,
    bookings: u64,
}

impl Weight {
    /// What is booked or running counts as used, so that one pass does not give a single line everything.
    fn of(ledger: &Ledger, payer: &Payer, now: Time) -> Self {
        let (entitlement, usage) = (ledger.policy().sharing.entitlement(payer), ledger.quota_usage(payer));
        let used_gpu_ms = u128::from(ledger.charge(payer, now)) + usage.started_gpu_ms + usage.booked_gpu_ms;
        Self {
            priority: entitlement.priority.into(),
            use_per_share: used_gpu_ms / u128::from(entitlement.shares.max(1)),
            bookings: usage.bookings,
        }
    }
}
