//! The steps of an allocation's life: book, start, stop, release and retry.
//!
//! Each step adds changes to a transaction that its caller has begun, so several steps can share one entry.

pub(super) mod after_restore;
mod booking;
mod delays;
mod outcome;
mod release;
pub(super) mod renewals;
mod retry;
mod start;
mod steps;
mod stop;

pub(super) use booking::{
    MoveError, book, earliest_placement, plan_context, rebook_as_promised, split_task, start_if_due,
};
pub(super) use delays::{cause_of_unfit, fail_missed_window, start_cutoff, waive_promise_once};
pub(super) use outcome::reported_outcome;
pub(super) use release::{held_until, release_without_record};
pub(super) use retry::{retry_if_due, with_requeue};
pub(super) use start::{awaits_launch, first_unlaunched_node, is_ready_to_start, start, started_on};
pub(super) use stop::{apply_known_result, apply_reports, give_up_on_silent_nodes, stop, stop_job_inside};
