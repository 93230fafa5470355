//! Places one request under all of its terms: inside its reservation, after its dependencies, by its deadline and
//! within its caps.

use std::ops::RangeInclusive;

use berth_ledger::{
    AllocationRecord, ApplyError, Ledger, Node, Placement, Readiness, Request, Scope, Share, Span, Start, Submission,
    Time, Window,
};

use crate::share::access::Access;
use crate::share::gpu_caps::{GpuCaps, find_within_gpu_cap};
use crate::{NeverFitsError, PlanContext, SchedulerError, Search};

/// Unless it says otherwise, a job whose window may be cut short starts for as little as this.
const DEFAULT_MIN_TIME: Span = Span::from_secs(5);

pub(crate) struct Placer<'a> {
    cluster: PlanContext<'a>,
    scope: Scope<'a>,
    submission: &'a Submission,
    caps: GpuCaps,
    access: Access<'a>,
    not_before: Time,
}

pub(crate) type NodeFilter<'a> = &'a dyn Fn(&Node) -> bool;

impl<'a> Placer<'a> {
    /// The allocation's own booking, if it has one, is not counted against its caps.
    pub fn new(cluster: PlanContext<'a>, allocation: &'a AllocationRecord) -> Result<Self, ApplyError> {
        let (ledger, submission) = (cluster.ledger, &*allocation.submission);
        let not_before = match ledger.readiness(allocation, ledger.next_task(allocation)) {
            Readiness::Met(time) => time,
            // A target may go back to the queue once this is booked. The delays are still owed, within any promise.
            _ if let Some(promise) = allocation.promise => {
                ledger.end_of_delays(allocation, cluster.now).min(promise.start_by())
            }
            _ if submission.request.options.dependencies.any => Time::MIN,
            _ => ledger.end_of_delays(allocation, cluster.now),
        };
        let (scope, caps) =
            (ledger.scope(submission.request.options.within)?, GpuCaps::of(ledger, allocation, cluster.now));
        Ok(Self { cluster, scope, submission, caps, access: Access::of(ledger, submission), not_before })
    }

    /// To find out whether a cap is what holds it back.
    pub fn ignoring_caps(self) -> Self {
        Self { caps: GpuCaps::default(), ..self }
    }

    fn request(&self) -> &'a Request {
        &self.submission.request
    }

    /// Where it is placed.
    pub fn context(&self) -> PlanContext<'_> {
        match self.scope {
            Scope::Cluster(_) => self.cluster,
            Scope::Inside { .. } => {
                PlanContext { fleet: self.scope.fleet(), calendar: self.scope.calendar(), ..self.cluster }
            }
        }
    }

    pub fn search(&self) -> Result<Search<'_>, NeverFitsError> {
        Search::new(self.context(), &self.submission.kind, self.request())
    }

    /// Also works out what would fit instead, for the user who asked.
    pub fn search_with_advice(&self) -> Result<Search<'_>, SchedulerError> {
        self.search().map_err(|never| {
            let never = never.with_advice(self.context(), &self.request().resources);
            match self.request().options.within {
                Some(reservation) => SchedulerError::NotInReservation { reservation, cause: never.to_string() },
                None => never.into(),
            }
        })
    }

    /// The starts that its terms allow. Empty if it can no longer run.
    pub fn starts(&self) -> RangeInclusive<Time> {
        let (Request { limit, start, options: terms, .. }, now) = (self.request(), self.cluster.now);
        let mut first = match *start {
            Start::Earliest => now,
            Start::NotBefore(time) => time.max(now),
            Start::At(time) => time,
        };
        let mut last = terms.deadline.map_or(Time::MAX, |deadline| deadline - *limit);
        if let Some(outer) = self.scope.reservation() {
            // An exact start may lie a moment in the past, and the reservation have ended since.
            first = first.max(if outer.work_end() <= now { now } else { outer.window.start });
            let least = terms.least_time.unwrap_or(*limit).min(*limit);
            last = last.min(outer.window.end - least).min(outer.work_end() - Span::from_secs(1));
        }
        first.max(self.not_before)..=last
    }

    /// Whether a dependency's delay decides its first start.
    pub fn waits_out_a_delay(&self) -> bool {
        self.not_before == *self.starts().start()
    }

    /// The earliest placement that starts by `latest`. A preemptible job starts now or not at all.
    pub fn earliest(&self, search: &Search, latest: Time, usable: NodeFilter) -> Option<Placement> {
        let (first, last) = self.starts().into_inner();
        let (length, margin) = self.window_shape();
        if !self.request().options.preemptible {
            return self.under_caps(search, first..=last.min(latest), length, margin, usable);
        }
        let now = first..=last.min(latest).min(self.cluster.now);
        let least =
            self.request().options.least_time.unwrap_or(DEFAULT_MIN_TIME + self.request().options.preemption_notice()?)
                + margin;
        let whole = self.under_caps(search, now.clone(), length, margin, usable);
        whole.or_else(|| Some(self.stretched(self.under_caps(search, now, least.min(length), margin, usable)?, length)))
    }

    /// What it would take, if that is past a cap even on the idle and healthy fleet.
    pub fn smallest_placement_over_caps(&self, search: &Search) -> Option<Placement> {
        let (most, fleet) = (Some(self.caps.most()?), self.cluster.fleet);
        // A whole node has more GPUs once its faulty ones return.
        let cannot_grow = |share: &Share| {
            !self.request().resources.exclusive
                || fleet.node(share.node.as_str()).is_some_and(|node| node.spec.gpus.len() == share.gpus.len())
        };
        let as_things_are = find_within_gpu_cap(most, fleet, |small| search.earliest(Time::MAX, small));
        if as_things_are.is_ok_and(|placement| placement.shares.iter().all(cannot_grow)) {
            return None;
        }
        let (fleet, calendar) = &self.ledger().idle_cluster();
        let at_rest =
            Search::new(PlanContext { fleet, calendar, ..self.cluster }, &self.submission.kind, self.request()).ok()?;
        find_within_gpu_cap(most, fleet, |small| at_rest.earliest(Time::MAX, small)).err()?
    }

    /// Other devices for a window that must not move.
    pub fn same_window(&self, search: &Search, old: &Placement, usable: NodeFilter) -> Option<Placement> {
        self.under_caps(search, old.window.start..=old.window.start, old.window.length(), old.margin, usable)
    }

    /// Whether anything is free from now until `end`, or for the whole window if that is over sooner.
    pub fn has_room_until(&self, search: &Search, end: Time, usable: NodeFilter) -> bool {
        let (now, (length, margin)) = (self.cluster.now, self.window_shape());
        self.starts().contains(&now) && search.within(now..=now, length.min(end.since(now)), margin, usable).is_some()
    }

    /// Inside a reservation a job needs no longer margin than the reservation keeps for itself.
    fn window_shape(&self) -> (Span, Span) {
        let limit = self.request().limit;
        match self.scope.reservation() {
            Some(outer) => (limit + outer.margin, outer.margin),
            None => self.submission.kind.window_length_and_margin(limit, self.cluster.policy),
        }
    }

    fn under_caps(
        &self,
        search: &Search,
        starts: RangeInclusive<Time>,
        length: Span,
        margin: Span,
        usable: NodeFilter,
    ) -> Option<Placement> {
        let (mut first, last) = starts.into_inner();
        let usable = &|node: &Node| usable(node) && self.access.allows(&node.spec);
        loop {
            let find =
                |small: NodeFilter| search.within(first..=last, length, margin, &|node| small(node) && usable(node));
            let mut placement = find_within_gpu_cap(self.caps.most(), self.cluster.fleet, find).ok()?;
            if let Some(outer) = self.scope.reservation() {
                placement.window.end = placement.window.end.min(outer.window.end);
            }
            let allowed = self.caps.first_allowed(placement.window, &placement)?;
            if allowed == placement.window.start {
                return Some(self.minimize_victims(search, placement, usable));
            }
            // On nodes that have no GPUs, a job that holds none keeps none from anybody.
            let apart = |node: &Node| node.spec.gpus.is_empty() && usable(node);
            let sooner = first..=last.min(allowed);
            let apart = (placement.gpu_count() == 0).then(|| search.within(sooner, length, margin, &apart)).flatten();
            if let Some(apart) = apart.filter(|it| it.kept_milli_gpus() == 0) {
                return Some(apart);
            }
            first = allowed;
        }
    }

    fn minimize_victims(&self, search: &Search, placement: Placement, usable: NodeFilter) -> Placement {
        match self.scope {
            Scope::Cluster(_) => search.with_fewest_victims(self.submission, placement, usable),
            Scope::Inside { .. } => placement,
        }
    }

    fn ledger(&self) -> &'a Ledger {
        self.cluster.ledger
    }

    /// The longest window on the same devices, up to `longest`.
    fn stretched(&self, placement: Placement, longest: Span) -> Placement {
        let (site, start) = (self.cluster, placement.window.start);
        let fits = |length| {
            let window = Window::starting(start, Span::from_millis(length));
            crate::explain::conflicting_holds(site, &placement, window).is_empty()
                && self.caps.violation(window, &placement).is_none()
        };
        let length = largest_satisfying(placement.window.length().millis()..=longest.millis(), fits);
        Placement { window: Window::starting(start, Span::from_millis(length)), ..placement }
    }
}

/// The first value must hold, and no value after one that does not.
pub(crate) fn largest_satisfying(values: RangeInclusive<u64>, mut holds: impl FnMut(u64) -> bool) -> u64 {
    let (mut good, mut last) = values.into_inner();
    while good < last {
        let middle = good + (last - good).div_ceil(2);
        if holds(middle) { good = middle } else { last = middle - 1 }
    }
    good
}
