//! Names the cap or the bound that is in a request's way.

use std::fmt;

use berth_ledger::{Payer, Span};

use crate::wording::counted;

/// Each variant has the limit's value, and its payer unless it is the cluster's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitViolation {
    Gpus(Payer, u64),
    GpuHoursAhead(Payer, u64),
    WaitingJobs(Payer, u64),
    ExactWindows(Payer, u64),
    UserBookings(Payer, u64),
    UserGpuHours(Payer, u64),
    AllBookings(u64),
    Horizon(Span),
    /// `total` is what the user's windows would come to, as time of the whole fleet.
    ReservedTime {
        user: Payer,
        max: Span,
        total: Span,
    },
}

impl fmt::Display for LimitViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpus(payer, max) => write!(f, "{payer} may hold {} at once", counted(*max, "GPU")),
            Self::GpuHoursAhead(payer, max) => write!(f, "{payer} may have {max} GPU-hours booked ahead"),
            Self::UserGpuHours(payer, max) => write!(f, "{payer} has large jobs of {max} GPU-hours or more booked"),
            Self::WaitingJobs(payer, max) => write!(f, "{payer} may have {max} jobs waiting"),
            Self::ExactWindows(payer, max) => write!(f, "{payer} may have {max} future windows at an exact time"),
            Self::UserBookings(payer, max) => write!(f, "{payer} may have {max} future bookings"),
            Self::AllBookings(max) => write!(f, "the cluster keeps {max} future bookings"),
            Self::Horizon(max) => write!(f, "no start is promised more than {max} ahead"),
            Self::ReservedTime { user, max, total } => write!(
                f,
                "what is left of the reservations and set start times of {user} may come to {max} of the whole fleet \
                 (bounds.reserved_per_user_s), and would come to {total}, counting the gaps between windows"
            ),
        }
    }
}

impl LimitViolation {
    /// Whose limit it is, its key in the policy, and its value there.
    pub fn rule(&self) -> (Option<&Payer>, &'static str, u64) {
        match self {
            Self::Gpus(payer, max) => (Some(payer), "caps.gpus", *max),
            Self::GpuHoursAhead(payer, max) => (Some(payer), "caps.gpu_hours_ahead", *max),
            Self::WaitingJobs(payer, max) => (Some(payer), "caps.waiting_jobs", *max),
            Self::ExactWindows(payer, max) => (Some(payer), "bounds.exact_windows_per_user", *max),
            Self::UserBookings(payer, max) => (Some(payer), "bounds.bookings_per_user", *max),
            Self::UserGpuHours(payer, max) => (Some(payer), "bounds.gpu_hours_per_user", *max),
            Self::AllBookings(max) => (None, "bounds.bookings", *max),
            Self::Horizon(max) => (None, "bounds.horizon_s", max.millis() / 1000),
            Self::ReservedTime { user, max, .. } => (Some(user), "bounds.reserved_per_user_s", max.millis() / 1000),
        }
    }

    /// Whether it is one of the bounds that one booking at a time may pass, so that nothing starves. A cap is never
    /// passed. The bound on GPU-hours needs no such exception, since it always admits a user's first large booking.
    pub fn is_bound(&self) -> bool {
        matches!(self, Self::UserBookings(..) | Self::AllBookings(_) | Self::Horizon(_))
    }
}
