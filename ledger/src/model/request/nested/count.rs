//! The acceptable numbers of a resource in a nested request.

/// A set of acceptable numbers. The largest one that fits is granted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    /// From `min` on, each value made from the last by `step`. No `max` means no bound.
    Series { min: u64, max: Option<u64>, step: CountStep },
    /// Ascending runs that include both ends.
    OneOf(Vec<(u64, u64)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CountStep {
    Plus(u64),
    Times(u64),
    Power(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCount {
    #[error("a count may list up to {} values or runs", Count::MAX_RUNS)]
    TooManyRuns,
    #[error("a count must be at least 1")]
    Zero,
    #[error("a count's max is below its min")]
    MaxBelowMin,
    #[error("a count's operand must be at least 1")]
    AddsZero,
    #[error("a count's operand must be at least 2 for * and ^")]
    OperandBelowTwo,
    #[error("a count's min must be at least 2 for ^")]
    PowerOfOne,
    #[error("a count's values must ascend")]
    NotAscending,
}

impl Count {
    const MAX_RUNS: usize = 1024;

    pub fn exactly(count: u64) -> Self {
        Self::Series { min: count, max: Some(count), step: CountStep::Plus(1) }
    }

    pub fn validate(&self) -> Result<(), InvalidCount> {
        match self {
            Self::OneOf(runs) if runs.len() > Self::MAX_RUNS => Err(InvalidCount::TooManyRuns),
            _ => self.check_structure(),
        }
    }

    pub(super) fn check_structure(&self) -> Result<(), InvalidCount> {
        let ascends = |runs: &[(u64, u64)]| {
            runs.iter().all(|(first, last)| first <= last) && runs.is_sorted_by(|(_, last), (next, _)| last < next)
        };
        match *self {
            _ if self.min_value() == 0 => Err(InvalidCount::Zero),
            Self::Series { min, max: Some(max), .. } if max < min => Err(InvalidCount::MaxBelowMin),
            Self::Series { step: CountStep::Plus(0), .. } => Err(InvalidCount::AddsZero),
            Self::Series { step: CountStep::Times(0 | 1) | CountStep::Power(0 | 1), .. } => {
                Err(InvalidCount::OperandBelowTwo)
            }
            Self::Series { min: 1, step: CountStep::Power(_), .. } => Err(InvalidCount::PowerOfOne),
            Self::OneOf(ref runs) if !ascends(runs) => Err(InvalidCount::NotAscending),
            _ => Ok(()),
        }
    }

    pub fn min_value(&self) -> u64 {
        match self {
            Self::Series { min, .. } => *min,
            Self::OneOf(runs) => runs.first().map_or(0, |run| run.0),
        }
    }

    pub fn max_value(&self) -> u64 {
        self.largest_within(u64::MAX).unwrap_or(0)
    }

    pub fn is_exact(&self) -> bool {
        self.min_value() == self.max_value()
    }

    /// The largest acceptable number that is at most `available`. The count must be valid.
    pub fn largest_within(&self, available: u64) -> Option<u64> {
        match *self {
            Self::OneOf(ref runs) => runs.iter().rfind(|run| run.0 <= available).map(|run| run.1.min(available)),
            Self::Series { min, max, step } => {
                let ceiling = max.map_or(available, |max| max.min(available));
                let last = |next: &dyn Fn(u64) -> Option<u64>| {
                    std::iter::successors(Some(min), |&value| next(value)).take_while(|&value| value <= ceiling).last()
                };
                match step {
                    CountStep::Plus(operand) => ceiling.checked_sub(min).map(|room| ceiling - room % operand),
                    CountStep::Times(operand) => last(&|value| value.checked_mul(operand)),
                    CountStep::Power(operand) => last(&|value| value.checked_pow(operand)),
                }
            }
        }
    }
}
