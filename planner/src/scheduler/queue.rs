//! The queued requests that could be booked, in a line for each user and account.
//!
//! Requests of one shape wait in one bucket, and only its first stands in the line. So a pass costs the same whether a
//! user has ten jobs waiting or a million. All of it follows from the ledger, so a new leader builds the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, Label, Ledger, Payer, Phase, Readiness, Resources, Span, Start, Time, UserName,
};

use crate::share::access::Access;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    user: UserName,
    account: Option<Label>,
}

/// A request's place in its line: by falling priority, then by age.
pub(crate) type Position = (i64, AllocationId);

/// All that decides where a request fits, but for its limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    resources: Resources,
    start: Start,
    within: Option<AllocationId>,
    deadline: Option<Time>,
    preemptible: bool,
    least_time: Option<Span>,
    /// A dependency's delay is each one's own.
    delayed: Option<AllocationId>,
    /// So is the throttle on an array's tasks.
    array: Option<AllocationId>,
    is_job: bool,
}

impl Shape {
    pub fn of(allocation: &Allocation) -> Self {
        let (request, terms) = (allocation.request(), &allocation.request().options);
        Self {
            resources: request.resources.clone(),
            start: request.start,
            within: terms.within,
            deadline: terms.deadline,
            preemptible: terms.preemptible,
            least_time: terms.least_time,
            delayed: terms.dependencies.delays().next().map(|_| allocation.id),
            array: terms.task.map(|task| task.array),
            is_job: allocation.submission.kind.is_job(),
        }
    }
}

/// Requests in the order of a key that most of them share, and then of age.
#[derive(Default)]
struct IdsByKey<K>(BTreeMap<K, BTreeSet<AllocationId>>);

impl<K: Copy + Ord> IdsByKey<K> {
    fn insert(&mut self, key: K, id: AllocationId) {
        self.0.entry(key).or_default().insert(id);
    }

    fn remove(&mut self, key: K, id: AllocationId) {
        if self.0.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.0.remove(&key);
        }
    }

    fn first(&self) -> Option<(K, AllocationId)> {
        self.0.first_key_value().and_then(|(&key, ids)| Some((key, *ids.first()?)))
    }

    fn last_with(&self, key: K) -> Option<&AllocationId> {
        self.0.get(&key)?.last()
    }
}

#[derive(Default)]
struct Bucket {
    by_turn: IdsByKey<i64>,
    by_limit: IdsByKey<Span>,
}

#[derive(Default)]
struct Line {
    heads: BTreeSet<Position>,
    buckets: BTreeMap<Arc<(Owner, Shape)>, Bucket>,
}

/// Where a request stands. Those of a sweep share one.
struct Member {
    place: Arc<(Owner, Shape)>,
    rank: i64,
    limit: Span,
}

#[derive(Default)]
pub(crate) struct Queue {
    lines: BTreeMap<Owner, Line>,
    members: BTreeMap<AllocationId, Arc<Member>>,
}

/// Lower goes first: by priority, then by the account's and the user's use for each share, then by age.
pub(crate) type Precedence = (i64, u128, u128, u64, AllocationId);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn contains(&self, id: AllocationId) -> bool {
        self.members.contains_key(&id)
    }

    /// Takes in the allocation as the ledger now has it. True if it stands in the queue.
    pub fn refresh(&mut self, ledger: &Ledger, id: AllocationId) -> bool {
        self.remove(id);
        let Some(allocation) = ledger.allocation(id).filter(|allocation| is_eligible(ledger, allocation)) else {
            return false;
        };
        let (request, partitions) = (allocation.request(), &ledger.policy().sharing.partitions);
        let asked =
            request.resources.partitions.iter().map(|name| partitions.get(name).map_or(0, |rules| rules.priority));
        let (lowness, limit) = (i64::from(request.options.nice) - i64::from(asked.max().unwrap_or(0)), request.limit);
        let owner = Owner { user: allocation.submission.user.clone(), account: request.options.account.clone() };
        let (line, place) = (self.lines.entry(owner.clone()).or_default(), (owner, Shape::of(allocation)));
        let place = line.buckets.get_key_value(&place).map_or_else(|| Arc::new(place), |(known, _)| known.clone());
        let like = line.buckets.get(&place).and_then(|bucket| self.members.get(bucket.by_limit.last_with(limit)?));
        let like = like.filter(|like| like.rank == lowness).cloned();
        line.edit(&place, |bucket| {
            bucket.by_turn.insert(lowness, id);
            bucket.by_limit.insert(limit, id);
        });
        self.members.insert(id, like.unwrap_or_else(|| Arc::new(Member { place, rank: lowness, limit })));
        true
    }

    fn remove(&mut self, id: AllocationId) {
        let Some(member) = self.members.remove(&id) else { return };
        let Member { place, rank: lowness, limit } = &*member;
        let line = self.lines.get_mut(&place.0).expect("every member is in a line");
        line.edit(place, |bucket| {
            bucket.by_turn.remove(*lowness, id);
            bucket.by_limit.remove(*limit, id);
        });
        if line.buckets.is_empty() {
            self.lines.remove(&place.0);
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.lines.keys()
    }

    /// The first of the next bucket in a line.
    pub fn next_after(&self, owner: &Owner, passed: Option<Position>) -> Option<Position> {
        self.lines.get(owner)?.heads.range((passed.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }

    /// The request with the shortest limit in this one's bucket.
    pub fn shortest_like(&self, id: AllocationId) -> Option<AllocationId> {
        let place = &self.members.get(&id)?.place;
        Some(self.lines.get(&place.0)?.buckets.get(place)?.by_limit.first()?.1)
    }
}

impl Line {
    fn edit(&mut self, place: &Arc<(Owner, Shape)>, edit: impl FnOnce(&mut Bucket)) {
        let bucket = self.buckets.entry(place.clone()).or_default();
        bucket.by_turn.first().map(|head| self.heads.remove(&head));
        edit(bucket);
        match bucket.by_turn.first() {
            Some(head) => drop(self.heads.insert(head)),
            None => drop(self.buckets.remove(place)),
        }
    }
}

fn is_eligible(ledger: &Ledger, allocation: &Allocation) -> bool {
    let has_a_task_to_give = |progress: &berth_ledger::ArrayProgress| {
        let throttle = allocation.request().options.throttle();
        !progress.waiting.is_empty() && throttle.is_none_or(|most| ledger.live_task_count(allocation.id) < most)
    };
    allocation.phase == Phase::Queued
        && allocation.held.is_none()
        && allocation.progress.as_deref().is_none_or(has_a_task_to_give)
        && matches!(ledger.readiness(allocation, ledger.next_task(allocation)), Readiness::Met(_))
}

impl Owner {
    /// What is booked or running counts as used, so that one pass does not give a single line everything.
    pub fn precedence(&self, ledger: &Ledger, now: Time, (lowness, id): Position) -> Precedence {
        let weigh = |payer: Payer| {
            let (entitlement, standing) = (ledger.policy().sharing.entitlement(&payer), ledger.quota_usage(&payer));
            let used = u128::from(ledger.charge(&payer, now)) + standing.started_gpu_ms + standing.booked_gpu_ms;
            (i64::from(entitlement.priority), used / u128::from(entitlement.shares.max(1)), standing.bookings)
        };
        let (own_priority, own_use, bookings) = weigh(Payer::User(self.user.clone()));
        // A user without an account competes with the accounts.
        let (priority, used, _) =
            self.account.clone().map_or((0, own_use, 0), |account| weigh(Payer::Account(account)));
        (lowness - own_priority - priority, used, own_use, bookings, id)
    }
}

/// Whether a place that is no use to it may suit another request of its shape.
pub(crate) fn has_limits_of_its_own(ledger: &Ledger, queued: &Allocation) -> bool {
    let is_capped = |payer| ledger.policy().sharing.entitlement(&payer).caps.gpus.is_some();
    queued.submission.payers().any(is_capped)
        || !queued.submission.kind.is_job()
        || Access::of(ledger, &queued.submission).denied.is_some()
}
