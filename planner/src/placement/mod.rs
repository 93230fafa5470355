//! Finds where and when one request fits.
//!
//! The stages for a flat request:
//!
//! 1. `demand` does the request's arithmetic, and `offer` and `room` say how much of it one node can take.
//! 2. `feasibility` checks it against the idle fleet. If that fails, `never_fits` says why and `advice` what would fit.
//! 3. `sweep` moves through time until `select` finds enough nodes, and `prefer` looks for better ones close by.
//! 4. `distribute` spreads the GPUs and tasks over them.
//! 5. `pick` names each node's `gpus` and `cores`, and `bind` gives each task its own.
//!
//! Where preemptible jobs would have to give way, `victims` then repeats the search to stop fewer of them.

pub mod flat;
pub mod nested;
pub mod placer;
pub mod step_layout;
pub(crate) mod topology;
mod victims;

use std::ops::RangeInclusive;

use berth_ledger::{
    Calendar, Claims, Devices, Fleet, IsSpared, Kind, Ledger, Node, Placement, Policy, Request, Span, Start, Time,
    Timeline, Window,
};
use flat::feasibility::SearchPlan;
pub(crate) use flat::feasibility::check_names;
pub use flat::never_fits::NeverFitsError;
pub(crate) use flat::never_fits::counted;

/// What a placement is made against.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub fleet: &'a Fleet,
    pub calendar: &'a Calendar,
    pub policy: &'a Policy,
    pub now: Time,
    /// For who has what. Its fleet and calendar are the cluster's, which the two above need not be.
    pub ledger: &'a Ledger,
    pub(crate) spares: IsSpared<'a>,
}

impl<'a> PlanContext<'a> {
    pub fn of(ledger: &'a Ledger, now: Time) -> Self {
        Self {
            fleet: ledger.fleet(),
            calendar: ledger.calendar(),
            policy: ledger.policy(),
            now,
            ledger,
            spares: &|_| false,
        }
    }

    pub(crate) fn free_during(&self, timeline: &Timeline, window: Window) -> Devices {
        timeline.free_during_sparing(window, self.now, self.spares)
    }
}

/// A request that the fleet could hold if it were idle and healthy.
pub struct Search<'a> {
    context: PlanContext<'a>,
    kind: &'a Kind,
    request: &'a Request,
    length: Span,
    margin: Span,
    strategy: Strategy<'a>,
}

enum Strategy<'a> {
    /// In order of preference: a later one wins only by starting sooner.
    Flat(Vec<SearchPlan<'a>>),
    Nested(nested::NestedSearch<'a>),
}

impl<'a> Search<'a> {
    pub fn new(site: PlanContext<'a>, kind: &'a Kind, request: &'a Request) -> Result<Self, NeverFitsError> {
        let (length, margin) = kind.window_length_and_margin(request.limit, site.policy);
        let strategy = match &request.resources.nested {
            Some(tree) => Strategy::Nested(nested::NestedSearch::new(site, &request.resources, tree)?),
            None => Strategy::Flat(flat::feasibility::search_plans(site, &request.resources)?),
        };
        Ok(Self { context: site, kind, request, length, margin, strategy })
    }

    /// The first start that the request allows.
    pub fn first_start(&self) -> Time {
        match self.request.start {
            Start::Earliest => self.context.now,
            Start::NotBefore(time) => time.max(self.context.now),
            Start::At(time) => time,
        }
    }

    /// The earliest placement that starts by `latest`, on nodes that pass `usable`.
    pub fn earliest(&self, latest: Time, usable: &dyn Fn(&Node) -> bool) -> Option<Placement> {
        self.within(self.first_start()..=latest, self.length, self.margin, usable)
    }

    pub(crate) fn within(
        &self,
        starts: RangeInclusive<Time>,
        length: Span,
        margin: Span,
        usable: &dyn Fn(&Node) -> bool,
    ) -> Option<Placement> {
        let layouts = match &self.strategy {
            Strategy::Nested(_) if starts.is_empty() => return None,
            Strategy::Nested(search) => return search.earliest(starts, (length, margin), usable),
            Strategy::Flat(layouts) => layouts,
        };
        let (first, mut latest) = starts.into_inner();
        let mut best = None;
        for layout in layouts {
            if latest < first {
                break;
            }
            if let Some((start, shares)) = flat::sweep::earliest(self.context, layout, first..=latest, length, usable) {
                latest = start - Span::from_millis(1);
                let window = Window::starting(start, length);
                best = Some(Placement::new(self.context.fleet, window, margin, shares, Claims::default()));
            }
        }
        best
    }
}
