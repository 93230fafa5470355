//! A number of GPUs that need not be whole.

use std::iter::Sum;
use std::ops::{Add, Sub};

use super::time::Span;

/// It is counted in thousandths of a GPU, so that many small parts add up exactly. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuAmount(u64);

impl GpuAmount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1000);

    pub const fn whole(gpus: u64) -> Self {
        Self(gpus.saturating_mul(Self::ONE.0))
    }

    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    /// The most that a cap of this many GPUs allows. A part is rounded down, so a small CPU job fits even under a cap
    /// of zero.
    pub fn most_under_cap(cap: u64) -> Self {
        Self::whole(cap) + Self(Self::ONE.0 - 1)
    }

    pub const fn thousandths(self) -> u64 {
        self.0
    }

    pub const fn rounded_down(self) -> u64 {
        self.0 / Self::ONE.0
    }

    /// The GPU-milliseconds that it adds up to over `length`.
    pub fn gpu_ms(self, length: Span) -> u128 {
        u128::from(self.0) * u128::from(length.millis()) / u128::from(Self::ONE.0)
    }
}

impl Add for GpuAmount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for GpuAmount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for GpuAmount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
