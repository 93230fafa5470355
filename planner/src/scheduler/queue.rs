//! The queued requests that could be booked, in a line for each user and account.
//!
//! Requests of one shape wait in one bucket, and only the bucket's first request is in the line. So a pass costs the same
//! whether a user has ten jobs waiting or a million. All of it follows from the ledger, so a new leader builds the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, ArrayProgress, IdMap, Ledger, Phase, Readiness, Resources, Span, Start, Time,
};

use super::sieve::{Class, Needs, Sieves};
use crate::share::{Owner, rank};

/// A request's place in its line: by its [`rank`], and then by age.
pub type Position = (i64, AllocationId);

/// Everything that decides where a request fits, except its time limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    resources: Arc<Resources>,
    start: Start,
    within: Option<AllocationId>,
    deadline: Option<Time>,
    preemptible: bool,
    least_time: Option<Span>,
    /// A request that waits out a dependency's delay has a start of its own, so it shares its shape with no other.
    delayed: Option<AllocationId>,
    /// Each array has its own throttle.
    array: Option<AllocationId>,
    is_job: bool,
}

impl Shape {
    pub fn of(allocation: &Allocation) -> Self {
        let request = allocation.request();
        let options = &request.options;
        Self {
            resources: request.resources.clone(),
            start: request.start,
            within: options.within,
            deadline: options.deadline,
            preemptible: options.preemptible,
            least_time: options.least_time,
            delayed: options.dependencies.delays().next().map(|_| allocation.id),
            array: options.task.map(|task| task.array),
            is_job: allocation.submission.kind.is_job(),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    lines: BTreeMap<Owner, Line>,
    members: IdMap<Arc<Member>>,
    /// The first request of each bucket, with the least that any in the bucket needs.
    sieves: Sieves<(Owner, Position)>,
}

type BucketKey = Arc<(Owner, Shape)>;

#[derive(Default)]
struct Line {
    /// The first request of each bucket.
    heads: BTreeSet<Position>,
    buckets: BTreeMap<BucketKey, Bucket>,
    /// How many buckets it has in each class.
    classes: BTreeMap<Arc<Class>, usize>,
}

struct Bucket {
    class: Arc<Class>,
    /// With no bound on the length, which each request's limit then gives.
    needs: Needs,
    by_rank: IdsByKey<i64>,
    by_limit: IdsByKey<Span>,
}

/// Where a request is filed. To save memory, requests that are alike share one of these.
struct Member {
    bucket: BucketKey,
    rank: i64,
    limit: Span,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn contains(&self, id: AllocationId) -> bool {
        self.members.get(id).is_some()
    }

    /// Each line, with its first request.
    pub fn heads(&self) -> impl Iterator<Item = (&Owner, Position)> {
        self.lines.iter().filter_map(|(owner, line)| Some((owner, *line.heads.first()?)))
    }

    pub fn sieves(&self) -> &Sieves<(Owner, Position)> {
        &self.sieves
    }

    pub fn classes_of(&self, owner: &Owner) -> Vec<Arc<Class>> {
        self.lines.get(owner).map(|line| line.classes.keys().cloned().collect()).unwrap_or_default()
    }

    /// The first request of the next bucket after `passed` in a line, among those of a class whose needs pass.
    pub fn first_passing(
        &self,
        owner: &Owner,
        class: &Class,
        passed: Option<Position>,
        passes: impl FnMut(&Needs) -> bool,
    ) -> Option<Position> {
        let after = (owner.clone(), passed.unwrap_or((i64::MIN, AllocationId(0))));
        let last = (owner.clone(), (i64::MAX, AllocationId(u64::MAX)));
        self.sieves.first_passing(class, (Excluded(&after), Included(&last)), passes).map(|&(_, position)| position)
    }

    /// The request with the shortest limit in this one's bucket.
    pub fn shortest_in_same_bucket(&self, id: AllocationId) -> Option<AllocationId> {
        let key = &self.members.get(id)?.bucket;
        let (_, shortest) = self.lines.get(&key.0)?.buckets.get(key)?.by_limit.first()?;
        Some(shortest)
    }

    /// Files the allocation as the ledger now has it. True if it is in the queue.
    pub fn refresh(&mut self, ledger: &Ledger, id: AllocationId) -> bool {
        self.remove(id);
        let eligible = ledger.allocation(id).filter(|allocation| is_eligible(ledger, allocation));
        if let Some(allocation) = eligible {
            self.insert(allocation, rank(ledger.policy(), allocation.request()));
        }
        eligible.is_some()
    }

    fn insert(&mut self, allocation: &Allocation, rank: i64) {
        let (id, limit) = (allocation.id, allocation.request().limit);
        let owner = Owner::of(&allocation.submission);
        let line = self.lines.entry(owner.clone()).or_default();
        let key = (owner, Shape::of(allocation));
        let (key, neighbour) = match line.buckets.get_key_value(&key) {
            Some((known, bucket)) => (known.clone(), bucket.by_limit.last_with(limit)),
            None => {
                let (key, needs) = (Arc::new(key), Needs::with_any_limit(allocation));
                let class = self.sieves.shared(Class::of(allocation, &needs));
                *line.classes.entry(class.clone()).or_default() += 1;
                let (by_rank, by_limit) = Default::default();
                line.buckets.insert(key.clone(), Bucket { class, needs, by_rank, by_limit });
                (key, None)
            }
        };
        let shared = neighbour.and_then(|id| self.members.get(id)).filter(|member| member.rank == rank).cloned();
        line.edit(&key, &mut self.sieves, |bucket| {
            bucket.by_rank.insert(rank, id);
            bucket.by_limit.insert(limit, id);
        });
        self.members.insert(id, shared.unwrap_or_else(|| Arc::new(Member { bucket: key, rank, limit })));
    }

    fn remove(&mut self, id: AllocationId) {
        let Some(member) = self.members.remove(id) else { return };
        let (owner, _) = &*member.bucket;
        let line = self.lines.get_mut(owner).expect("every member is in a line");
        line.edit(&member.bucket, &mut self.sieves, |bucket| {
            bucket.by_rank.remove(member.rank, id);
            bucket.by_limit.remove(member.limit, id);
        });
        if line.buckets.is_empty() {
            self.lines.remove(owner);
        }
    }
}

impl Line {
    /// Keeps `heads` and the sieves right, and drops the bucket if the edit empties it.
    fn edit(&mut self, key: &BucketKey, sieves: &mut Sieves<(Owner, Position)>, edit: impl FnOnce(&mut Bucket)) {
        let bucket = self.buckets.get_mut(key).expect("a bucket is made before it is edited");
        let old = bucket.head_and_shortest_limit();
        edit(bucket);
        let new = bucket.head_and_shortest_limit();
        if let Some((head, _)) = old.filter(|_| old != new) {
            self.heads.remove(&head);
            sieves.remove(&bucket.class, &(key.0.clone(), head));
        }
        if let Some((head, limit)) = new.filter(|_| old != new) {
            self.heads.insert(head);
            sieves.insert(&bucket.class, (key.0.clone(), head), bucket.needs.clone().with_limit(limit));
        }
        if new.is_none() {
            let buckets = self.classes.get_mut(&bucket.class).expect("every bucket is counted");
            *buckets -= 1;
            if *buckets == 0 {
                self.classes.remove(&bucket.class);
            }
            self.buckets.remove(key);
        }
    }
}

impl Bucket {
    fn head_and_shortest_limit(&self) -> Option<(Position, Span)> {
        Some((self.by_rank.first()?, self.by_limit.first()?.0))
    }
}

/// Whether it waits only for room: it is not held, its dependencies are met, and its throttle allows another task.
fn is_eligible(ledger: &Ledger, allocation: &Allocation) -> bool {
    let has_a_task_to_give = |progress: &ArrayProgress| {
        let throttle = allocation.request().options.throttle();
        !progress.waiting.is_empty() && throttle.is_none_or(|max| ledger.live_task_count(allocation.id) < max)
    };
    allocation.phase == Phase::Queued
        && allocation.held.is_none()
        && allocation.progress.as_deref().is_none_or(has_a_task_to_give)
        && matches!(ledger.readiness(allocation, ledger.next_task(allocation)), Readiness::Met(_))
}

/// Ids in the order of a key that most of them share, and then of age.
#[derive(Default)]
struct IdsByKey<K>(BTreeMap<K, BTreeSet<AllocationId>>);

impl<K: Copy + Ord> IdsByKey<K> {
    fn insert(&mut self, key: K, id: AllocationId) {
        self.0.entry(key).or_default().insert(id);
    }

    fn remove(&mut self, key: K, id: AllocationId) {
        let Some(ids) = self.0.get_mut(&key) else { return };
        ids.remove(&id);
        if ids.is_empty() {
            self.0.remove(&key);
        }
    }

    fn first(&self) -> Option<(K, AllocationId)> {
        let (&key, ids) = self.0.first_key_value()?;
        Some((key, *ids.first()?))
    }

    fn last_with(&self, key: K) -> Option<AllocationId> {
        self.0.get(&key)?.last().copied()
    }
}
