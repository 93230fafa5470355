//! Searches for a nested request's earliest window.

use std::ops::RangeInclusive;

use berth_ledger::{NestedRequest, Placement, Resources, Span, Time, Window};

use super::query::Query;
use super::shares::{Matched, MatchedVertex};
use super::{earliest_start, feasibility};
use crate::placement::context::{NodeFilter, PlanContext};
use crate::placement::error::NeverFitsError;

/// A nested request that the fleet could hold if it were idle and healthy.
pub(crate) struct NestedSearch<'a>(Query<'a>);

impl<'a> NestedSearch<'a> {
    pub fn new(
        context: PlanContext<'a>,
        resources: &'a Resources,
        nested: &'a NestedRequest,
    ) -> Result<Self, NeverFitsError> {
        let query = Query::new(context, resources, nested);
        feasibility::check(&query)?;
        Ok(Self(query))
    }

    pub fn earliest(
        &self,
        starts: RangeInclusive<Time>,
        length: Span,
        margin: Span,
        usable: NodeFilter,
    ) -> Option<Placement> {
        let (start, Matched { shares, claims, .. }) = earliest_start::earliest(&self.0, starts, length, usable)?;
        Some(Placement::new(self.0.context.fleet, Window::starting(start, length), margin, shares, claims))
    }

    /// The vertices of the fleet's graph that a match for this window names, as Fluxion would list them.
    pub fn listing(&self, window: Window) -> Vec<MatchedVertex> {
        let matched = earliest_start::earliest(&self.0, window.start..=window.start, window.length(), &|_| true);
        matched.map(|(_, matched)| matched.listed).unwrap_or_default()
    }
}
