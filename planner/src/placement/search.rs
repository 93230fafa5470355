//! Searches for the earliest window in which the fleet has room for a request, whether that is flat or nested.

use std::ops::RangeInclusive;

use berth_ledger::{Claims, Kind, Placement, Request, Resources, Span, Start, Time, Window};

use super::context::{NodeFilter, PlanContext};
use super::error::NeverFitsError;
use super::flat::{self, SearchPlan};
use super::nested::{self, NestedSearch};

/// A request that the fleet could hold if it were idle and healthy.
pub struct Search<'a> {
    pub(super) context: PlanContext<'a>,
    pub(super) kind: &'a Kind,
    pub(super) request: &'a Request,
    length: Span,
    margin: Span,
    strategy: Strategy<'a>,
}

enum Strategy<'a> {
    /// In order of preference: a later plan wins only by starting sooner.
    Flat(Vec<SearchPlan<'a>>),
    Nested(NestedSearch<'a>),
}

impl<'a> Search<'a> {
    pub fn new(context: PlanContext<'a>, kind: &'a Kind, request: &'a Request) -> Result<Self, NeverFitsError> {
        let (length, margin) = kind.window_length_and_margin(request.limit, context.policy);
        let strategy = match &request.resources.nested {
            Some(tree) => Strategy::Nested(NestedSearch::new(context, &request.resources, tree)?),
            None => Strategy::Flat(flat::search_plans(context, &request.resources)?),
        };
        Ok(Self { context, kind, request, length, margin, strategy })
    }

    /// The earliest placement that starts by `latest`, on nodes that pass `usable`. Of the request's options, only its
    /// start time is applied.
    pub fn earliest(&self, latest: Time, usable: NodeFilter) -> Option<Placement> {
        let first = first_asked_start(self.request, self.context.now);
        self.within(first..=latest, self.length, self.margin, usable)
    }

    /// The earliest placement whose window has this length, and begins at one of the `starts`.
    pub(super) fn within(
        &self,
        starts: RangeInclusive<Time>,
        length: Span,
        margin: Span,
        usable: NodeFilter,
    ) -> Option<Placement> {
        let plans = match &self.strategy {
            Strategy::Nested(_) if starts.is_empty() => return None,
            Strategy::Nested(search) => return search.earliest(starts, length, margin, usable),
            Strategy::Flat(plans) => plans,
        };
        let (first, mut latest) = starts.into_inner();
        let mut best = None;
        for plan in plans {
            if latest < first {
                break;
            }
            if let Some((start, shares)) = flat::earliest(self.context, plan, first..=latest, length, usable) {
                // From here on, only an earlier start is of interest.
                latest = start - Span::from_millis(1);
                let window = Window::starting(start, length);
                best = Some(Placement::new(self.context.fleet, window, margin, shares, Claims::default()));
            }
        }
        best
    }
}

/// The first start that the request's own start time allows.
pub(super) fn first_asked_start(request: &Request, now: Time) -> Time {
    match request.start {
        Start::Earliest => now,
        Start::NotBefore(time) => time.max(now),
        Start::At(time) => time,
    }
}

/// Adds the changes with which the request would fit. That takes some dozens of checks, so it is done for the user who
/// asked, and not in each pass of the scheduler.
pub(crate) fn with_advice(error: NeverFitsError, context: PlanContext, resources: &Resources) -> NeverFitsError {
    if !matches!(error, NeverFitsError::TooLarge { .. } | NeverFitsError::NamedNodeUnsuitable { .. }) {
        return error;
    }
    let changes = match &resources.nested {
        Some(tree) => nested::what_would_fit(context, resources, tree),
        None => flat::what_would_fit(context, resources),
    };
    if changes.is_empty() { error } else { NeverFitsError::FitsIfChanged { cause: Box::new(error), changes } }
}
