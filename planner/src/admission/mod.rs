//! Judges whatever a user asks for: a submit, an update, an extension or a requeue.
//!
//! `draft` fills in the policy's defaults, `admit` refuses what may not or cannot ever run, and `first_booking` judges
//! the window that a new request would get. A restore, a migration and Berth's own requeues keep the admission that a
//! job had.

mod admit;
mod draft;
mod first_booking;
mod partitions;

pub(crate) use admit::{admit, check_options_suit_kind, check_script_quota, request_mut};
pub use draft::SubmissionDraft;
pub(crate) use first_booking::{check_booking_limits, first_placement};
