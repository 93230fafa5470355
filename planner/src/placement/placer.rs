//! Places one request under all of its options: inside its reservation, after its dependencies, by its deadline and
//! within its caps.

use std::ops::RangeInclusive;

use berth_ledger::work::Budget;
use berth_ledger::{
    AllocationRecord, ApplyError, DerivedFleet, GpuAmount, Node, Placement, Readiness, Request, Scope, Share, Span,
    Submission, Time, Window,
};

use super::conflicts::holds_on_share;
use super::context::{NodeFilter, PlanContext};
use super::effort::SEARCH_BUDGET;
use super::error::NeverFitsError;
use super::gpu_cap::{CappedSearch, find_within_gpu_cap};
use super::search::{Search, first_asked_start};
use super::victims::with_fewest_victims;
use crate::bisect::largest_satisfying;
use crate::share::{Access, GpuCaps, LimitViolation};

/// A preemptible job starts if it can run for this long before its notice begins, unless it sets its own minimum.
const DEFAULT_MIN_TIME: Span = Span::from_secs(5);

/// However costly a search is, it is repeated this often from the next start that the caps allow.
const MIN_ROUNDS: u32 = 2;

pub(crate) struct Placer<'a> {
    cluster: PlanContext<'a>,
    /// The whole cluster, or the request's reservation.
    scope: Scope<'a>,
    submission: &'a Submission,
    caps: GpuCaps,
    access: Access<'a>,
    /// When its dependencies let it start.
    not_before: Time,
}

impl<'a> Placer<'a> {
    /// The allocation's own booking, if it has one, is not counted against its caps.
    pub fn new(cluster: PlanContext<'a>, allocation: &'a AllocationRecord) -> Result<Self, ApplyError> {
        let (PlanContext { ledger, now, .. }, submission) = (cluster, &*allocation.submission);
        let not_before = match (ledger.readiness(allocation, ledger.next_task(allocation)), allocation.promise) {
            (Readiness::Met(time), _) => time,
            // A job that it depends on may be requeued after this one is booked. Its delays still apply, but they may
            // not break the promise.
            (_, Some(promise)) => ledger.end_of_delays(allocation, now).min(promise.start_by()),
            (_, None) if submission.request.options.dependencies.any => Time::MIN,
            (_, None) => ledger.end_of_delays(allocation, now),
        };
        Ok(Self {
            cluster,
            scope: ledger.scope(submission.request.options.within)?,
            submission,
            caps: GpuCaps::of(ledger, allocation, now),
            access: Access::of(ledger, submission),
            not_before,
        })
    }

    fn request(&self) -> &'a Request {
        &self.submission.request
    }

    /// The context that the request is placed in. Inside a reservation, it has the reservation's fleet and calendar.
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

    /// The starts that its options allow. The range is empty if it can no longer run.
    pub fn starts(&self) -> RangeInclusive<Time> {
        let (&Request { limit, ref options, .. }, now) = (self.request(), self.cluster.now);
        let mut first = first_asked_start(self.request(), now).max(self.not_before);
        let mut last = options.deadline.map_or(Time::MAX, |deadline| deadline - limit);
        if let Some(reservation) = self.scope.reservation() {
            // An exact start may lie a moment in the past, and the reservation may have ended since.
            first = first.max(if reservation.work_end() <= now { now } else { reservation.window.start });
            let min_time = options.least_time.unwrap_or(limit).min(limit);
            last = last.min(reservation.window.end - min_time).min(reservation.work_end() - Span::from_secs(1));
        }
        first..=last
    }

    pub fn first_start(&self) -> Time {
        *self.starts().start()
    }

    /// Whether a dependency's delay decides its first start.
    pub fn waits_out_a_delay(&self) -> bool {
        self.not_before == self.first_start()
    }

    /// The earliest placement that starts by `latest`. A preemptible job starts now or not at all.
    pub fn earliest(&self, search: &Search, latest: Time, usable: NodeFilter) -> Option<Placement> {
        let options = &self.request().options;
        let (first, last) = self.starts().into_inner();
        let (length, margin) = self.window_length_and_margin();
        if !options.preemptible {
            return self.under_caps(search, first..=last.min(latest), length, margin, usable);
        }
        let right_now = first..=last.min(latest).min(self.cluster.now);
        let min_length = options.least_time.unwrap_or(DEFAULT_MIN_TIME + options.preemption_notice()?) + margin;
        // If its whole window is not free, it takes the shortest that it accepts, and lengthens that as far as it can.
        self.under_caps(search, right_now.clone(), length, margin, usable).or_else(|| {
            let shortest = self.under_caps(search, right_now, min_length.min(length), margin, usable)?;
            Some(self.stretched(shortest, length))
        })
    }

    /// The placement that it would get on the idle and healthy fleet, if even that is over a cap.
    pub fn smallest_placement_over_caps(&self, search: &Search) -> Option<Placement> {
        let (cap, fleet) = (self.caps.lowest_cap()?, self.cluster.fleet);
        // A whole node has more GPUs once its faulty ones return.
        let cannot_grow = |share: &Share| {
            !self.request().resources.exclusive
                || fleet.node(share.node.as_str()).is_some_and(|node| node.spec.gpus.len() == share.gpus.len())
        };
        // The idle fleet may spread the GPUs over the nodes differently, and that can keep up to about twice as many.
        let spread_may_pass_cap = |placement: &Placement| {
            placement.shares.len() > 1 && placement.kept_gpus() + placement.kept_gpus() > GpuAmount::most_under_cap(cap)
        };
        let as_things_are = find_within_gpu_cap(Some(cap), fleet, |filter| search.earliest(Time::MAX, filter));
        if let CappedSearch::Within(placement) = as_things_are
            && placement.shares.iter().all(cannot_grow)
            && !spread_may_pass_cap(&placement)
        {
            return None;
        }
        let DerivedFleet { fleet, calendar } = self.cluster.ledger.idle_cluster();
        let idle = PlanContext { fleet, calendar, ..self.cluster };
        let idle_search = Search::new(idle, &self.submission.kind, self.request()).ok()?;
        match find_within_gpu_cap(Some(cap), fleet, |filter| idle_search.earliest(Time::MAX, filter)) {
            CappedSearch::OverCap(placement) => Some(placement),
            CappedSearch::Within(_) | CappedSearch::NothingFound => None,
        }
    }

    /// Finds other devices for a window that must not move.
    pub fn same_window(&self, search: &Search, old: &Placement, usable: NodeFilter) -> Option<Placement> {
        self.under_caps(search, old.window.start..=old.window.start, old.window.length(), old.margin, usable)
    }

    /// Whether enough is free from now until `end`, or for the whole window if that is over sooner.
    pub fn has_room_until(&self, search: &Search, end: Time, usable: NodeFilter) -> bool {
        let (now, (length, margin)) = (self.cluster.now, self.window_length_and_margin());
        self.starts().contains(&now) && search.within(now..=now, length.min(end.since(now)), margin, usable).is_some()
    }

    /// Inside a reservation, a job needs no longer margin than the reservation keeps for itself.
    fn window_length_and_margin(&self) -> (Span, Span) {
        let limit = self.request().limit;
        match self.scope.reservation() {
            Some(reservation) => (limit + reservation.margin, reservation.margin),
            None => self.submission.kind.window_length_and_margin(limit, self.cluster.policy),
        }
    }

    /// Searches again from a later start for as long as the caps forbid what it finds.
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
        let (budget, mut rounds) = (Budget::of(SEARCH_BUDGET), 0);
        loop {
            let find =
                |filter: NodeFilter| search.within(first..=last, length, margin, &|node| filter(node) && usable(node));
            let found = find_within_gpu_cap(self.caps.lowest_cap(), self.cluster.fleet, find);
            let CappedSearch::Within(mut placement) = found else { return None };
            if let Some(reservation) = self.scope.reservation() {
                placement.window.end = placement.window.end.min(reservation.window.end);
            }
            let allowed = self.caps.first_allowed(placement.window, &placement)?;
            if allowed == placement.window.start {
                return Some(match self.scope {
                    Scope::Cluster(_) => with_fewest_victims(search, self.submission, placement, usable),
                    Scope::Inside { .. } => placement,
                });
            }
            // A job without GPUs can still count against a cap, for the GPUs that it leaves unusable. On nodes that have
            // no GPUs it does not, so it may start sooner there.
            let has_no_gpus = |node: &Node| node.spec.gpus.is_empty() && usable(node);
            if placement.gpu_count() == 0
                && let Some(elsewhere) = search.within(first..=last.min(allowed), length, margin, &has_no_gpus)
                && elsewhere.kept_gpus() == GpuAmount::ZERO
            {
                return Some(elsewhere);
            }
            // The calendar and a cap may take turns to forbid every start, so a long search skips to where no cap does.
            rounds += 1;
            let skips = rounds >= MIN_ROUNDS && budget.is_spent();
            first = if skips { allowed.max(self.caps.always_allowed_from(&placement)) } else { allowed };
        }
    }

    /// The longest window on the same devices, up to `max_length`.
    fn stretched(&self, placement: Placement, max_length: Span) -> Placement {
        let window_of = |length_ms| Window::starting(placement.window.start, Span::from_millis(length_ms));
        let (PlanContext { fleet, calendar, now, .. }, shortest) = (self.cluster, placement.window.length().millis());
        // Each node is searched only if it is in the way of the window that those before it allow.
        let mut longest = max_length.millis();
        let mut shorten_until = |fits: &dyn Fn(Window) -> bool| {
            if !fits(window_of(longest)) {
                longest = largest_satisfying(shortest..=longest, |length_ms| fits(window_of(length_ms)));
            }
        };
        for share in &placement.shares {
            shorten_until(&|window| holds_on_share(self.cluster, share, window).is_empty());
        }
        shorten_until(&|window| calendar.conflicting_holds(fleet, &placement.claims, window, now).is_empty());
        shorten_until(&|window| self.caps.violation(window, &placement).is_none());
        let window = window_of(longest);
        Placement { window, ..placement }
    }
}

/// The cap that forbids the earliest placement, by `latest`, that the allocation would have without caps.
pub(crate) fn blocking_cap(
    context: PlanContext,
    allocation: &AllocationRecord,
    latest: Time,
) -> Option<LimitViolation> {
    let mut placer = Placer::new(context, allocation).ok()?;
    let caps = std::mem::take(&mut placer.caps);
    caps.lowest_cap()?;
    let uncapped = placer.earliest(&placer.search().ok()?, latest, &|_| true)?;
    caps.violation(uncapped.window, &uncapped)
}
