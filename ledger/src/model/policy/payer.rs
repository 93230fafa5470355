//! Whom GPU time is charged to, and how that charge decays.

use std::fmt;

use crate::base::{Label, Span, Time, UserName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    User(UserName),
    Account(Label),
}

impl fmt::Display for Payer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name}"),
            Self::Account(name) => write!(f, "account {name}"),
        }
    }
}

/// The GPU time that a payer has used. It decays by half in each half-life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub gpu_ms: u64,
    pub at: Time,
}

impl Charge {
    /// The charge as it is at `now`. The arithmetic uses only integers, so that every replica stores the same value.
    pub fn decayed_to(self, now: Time, half_life: Span) -> Self {
        const FRACTION_BITS: u32 = 16;
        let ticks = |time: Time| (i128::from(time.millis()) << FRACTION_BITS) / i128::from(half_life.millis().max(1));
        let elapsed = (ticks(now) - ticks(self.at)).max(0);
        let halvings = u32::try_from(elapsed >> FRACTION_BITS).unwrap_or(u32::MAX);
        let mut left = u128::from(self.gpu_ms.checked_shr(halvings).unwrap_or(0));
        // The first bit of the fraction multiplies by the square root of 1/2, and each later bit by the square root of
        // the factor before it. Factors are in units of 2^-48.
        let mut factor: u128 = 1 << 47;
        for bit in (0..FRACTION_BITS).rev() {
            factor = (factor << 48).isqrt();
            left = if elapsed >> bit & 1 == 1 { (left * factor) >> 48 } else { left };
        }
        Self { gpu_ms: left as u64, at: now.max(self.at) }
    }
}
