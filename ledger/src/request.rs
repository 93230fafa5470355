//! What a user asks for: resources, for how long, and from when.

use crate::{Policy, Resources, START_TOLERANCE, Span, Terms, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limit {
    #[default]
    Default,
    Longest,
    Exactly(Span),
    /// Fixes both ends of the window.
    Until(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    #[default]
    Earliest,
    NotBefore(Time),
    At(Time),
}

/// A request as the user put it, before the policy and the time of day fill it in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub resources: Resources,
    pub limit: Limit,
    pub start: Start,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub resources: Resources,
    pub limit: Span,
    pub start: Start,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error("{what} must be between 1 and {most}, not {found}")]
    Count { what: &'static str, found: u64, most: u64 },
    #[error("the node range {min}-{max} runs backwards")]
    BackwardsRange { min: u32, max: u32 },
    #[error("{0}")]
    Contradiction(String),
    #[error("the time limit must be longer than zero")]
    NoTime,
    #[error("the end, {end}, is not after the start, {start}")]
    EndsBeforeStart { start: Time, end: Time },
    #[error("a time limit of {asked} is more than this cluster allows; ask for {most} or less")]
    LimitTooLong { asked: Span, most: Span },
    #[error("{asked} is in the past (it is now {now}); ask for a later time")]
    InThePast { asked: Time, now: Time },
    #[error("{asked} is too far ahead: bookings may start up to {} from now", Wish::HORIZON)]
    TooFarAhead { asked: Time },
}

impl BadRequest {
    /// True if no cluster at any time would take it.
    pub fn is_malformed(&self) -> bool {
        !matches!(self, Self::LimitTooLong { .. } | Self::InThePast { .. } | Self::TooFarAhead { .. })
    }
}

impl Wish {
    const HORIZON: Span = Span::from_days(3650);

    /// Refuses what no cluster would take.
    pub fn validate(&self) -> Result<(), BadRequest> {
        self.resources.validate()?;
        self.terms.validate().map_err(BadRequest::Contradiction)?;
        let Terms { preemptible, array, dependencies, hold, .. } = &self.terms;
        let is_exact = matches!(self.start, Start::At(_)) || matches!(self.limit, Limit::Until(_));
        let loose = [(*preemptible, "be preemptible"), (array.is_some(), "be an array"), (*hold, "be held")];
        match loose.into_iter().chain([(!dependencies.items.is_empty(), "depend on another")]).find(|it| it.0) {
            Some((_, what)) if is_exact => {
                Err(BadRequest::Contradiction(format!("a job with an exact start cannot {what}")))
            }
            _ => Ok(()),
        }
    }

    /// Admission judges its limit.
    pub fn resolve(self, policy: &Policy, now: Time) -> Result<Request, BadRequest> {
        self.validate()?;
        let (start, limit) = match (self.limit, self.start) {
            (Limit::Default, start) => (start, policy.default_limit),
            (Limit::Longest, start) => (start, policy.max_limit),
            (Limit::Exactly(limit), start) => (start, limit),
            (Limit::Until(end), Start::At(start) | Start::NotBefore(start)) if end <= start => {
                return Err(BadRequest::EndsBeforeStart { start, end });
            }
            (Limit::Until(end), _) if end <= now => return Err(BadRequest::InThePast { asked: end, now }),
            (Limit::Until(end), Start::At(start)) => (Start::At(start), end.since(start)),
            (Limit::Until(end), Start::NotBefore(start)) => (Start::At(start.max(now)), end.since(start.max(now))),
            (Limit::Until(end), Start::Earliest) => (Start::At(now), end.since(now)),
        };
        match start {
            _ if limit == Span::ZERO => Err(BadRequest::NoTime),
            _ if limit > Policy::LONGEST_LIMIT => {
                Err(BadRequest::LimitTooLong { asked: limit, most: Policy::LONGEST_LIMIT })
            }
            Start::At(asked) if asked + START_TOLERANCE.min(limit) <= now => Err(BadRequest::InThePast { asked, now }),
            Start::At(asked) | Start::NotBefore(asked) if asked > now + Self::HORIZON => {
                Err(BadRequest::TooFarAhead { asked })
            }
            _ => Ok(Request { resources: self.resources, limit, start, terms: self.terms }),
        }
    }
}
