//! What a user asks for: resources, for how long, and from when.

use std::sync::Arc;

use super::error::{InvalidRequest, MAX_START_AHEAD};
use super::layout::Distribution;
use super::nested::Constraint;
use super::options::JobOptions;
use super::resources::Resources;
use crate::base::{START_TOLERANCE, Span, Time};
use crate::model::policy::Policy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeLimit {
    #[default]
    Default,
    Longest,
    Exactly(Span),
    /// The window ends at this time, which also fixes its start.
    Until(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    #[default]
    Earliest,
    NotBefore(Time),
    At(Time),
}

/// A request as the user gave it, before the policy's defaults and the present time are filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestSpec {
    pub resources: Resources,
    pub limit: TimeLimit,
    pub start: Start,
    pub options: JobOptions,
}

/// A request whose time limit and start are filled in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// They may be large, so an array's tasks share them, and so do the versions of one request.
    pub resources: Arc<Resources>,
    pub limit: Span,
    pub start: Start,
    pub options: JobOptions,
}

impl Request {
    /// Roughly how much memory its lists take, beyond what any ordinary request's do.
    pub fn long_list_bytes(&self) -> u64 {
        const ORDINARY_BYTES: usize = 4096;
        const BYTES_PER_ITEM: usize = 64;
        let (resources, options) = (&self.resources, &self.options);
        let listed = if let Distribution::Arbitrary(list) = &resources.layout.distribution { list.bytes() } else { 0 };
        let constraint = resources.nested.as_ref().and_then(|nested| nested.constraint.as_ref());
        let nodes = resources.named_nodes.bytes() + resources.excluded_nodes.bytes() + listed;
        let items = options.dependencies.items.len()
            + options.array.as_ref().map_or(0, |array| array.indices.run_count())
            + resources.feature_choices.iter().map(Vec::len).sum::<usize>();
        (nodes + constraint.map_or(0, Constraint::bytes) + items * BYTES_PER_ITEM).saturating_sub(ORDINARY_BYTES) as u64
    }

    pub fn resources_mut(&mut self) -> &mut Resources {
        Arc::make_mut(&mut self.resources)
    }
}

impl RequestSpec {
    /// Refuses what no cluster would take.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        self.resources.validate()?;
        self.options.validate()?;
        if matches!(self.start, Start::At(_)) || matches!(self.limit, TimeLimit::Until(_)) {
            self.options.check_for_exact_start()?;
        }
        Ok(())
    }

    /// Fills in the time limit and the start. Admission later checks the limit against the policy.
    pub fn resolve(self, policy: &Policy, now: Time) -> Result<Request, InvalidRequest> {
        self.validate()?;
        let (start, limit) = match (self.limit, self.start) {
            (TimeLimit::Default, start) => (start, policy.default_limit),
            (TimeLimit::Longest, start) => (start, policy.max_limit),
            (TimeLimit::Exactly(limit), start) => (start, limit),
            (TimeLimit::Until(end), Start::At(start) | Start::NotBefore(start)) if end <= start => {
                return Err(InvalidRequest::EndsBeforeStart { start, end });
            }
            (TimeLimit::Until(end), _) if end <= now => return Err(InvalidRequest::InThePast { asked: end, now }),
            (TimeLimit::Until(end), Start::At(start)) => (Start::At(start), end.since(start)),
            (TimeLimit::Until(end), Start::NotBefore(start)) => (Start::At(start.max(now)), end.since(start.max(now))),
            (TimeLimit::Until(end), Start::Earliest) => (Start::At(now), end.since(now)),
        };
        match start {
            _ if limit == Span::ZERO => Err(InvalidRequest::ZeroLimit),
            _ if limit > Policy::MAX_TIME_LIMIT => {
                Err(InvalidRequest::LimitTooLong { asked: limit, most: Policy::MAX_TIME_LIMIT })
            }
            Start::At(asked) if asked + START_TOLERANCE.min(limit) <= now => {
                Err(InvalidRequest::InThePast { asked, now })
            }
            Start::At(asked) | Start::NotBefore(asked) if asked > now + MAX_START_AHEAD => {
                Err(InvalidRequest::TooFarAhead { asked })
            }
            _ => Ok(Request { resources: self.resources.into(), limit, start, options: self.options }),
        }
    }
}
