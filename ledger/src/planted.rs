//! Faults that tests plant, to show that each check can fail.
//!
//! Only `make planted-faults-test` turns on the `planted-faults` feature. Without it nothing can be planted, and every
//! `if is_planted(..)` is compiled away.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The planner treats every GPU as free.
    BadPlan,
    /// The calendar records each hold without its GPUs, so `apply` finds no overlap when a GPU is booked twice.
    HoldsWithoutGpus,
    /// The log reports an append as done before it has been synced.
    ReplyBeforeSync,
    /// Snapshots leave out the request keys.
    KeysLeftOut,
    /// The leader assumes that a node has released its devices, without waiting for it to confirm.
    FalseRelease,
    /// The agent launches without asking whether the devices are free.
    OpenGate,
    /// Only a new request is admitted: an update, an extension and a requeue pass unchecked.
    AdmittedOnce,
    /// A job is preempted even if the booking that needed its devices has gone.
    NoPreemptionReview,
    /// A reservation ends once one of its nodes has lost it.
    NoRenewal,
    /// Resuming a node ends its GPUs' own drains.
    ResumeReturnsGpus,
    /// A replica refuses the committed entry that submits an allocation named `odd`.
    OtherRules,
    /// The scheduler's thread hangs once it is given an allocation named `stall`.
    StalledScheduler,
}

#[cfg(not(feature = "planted-faults"))]
pub const fn is_planted(_: Fault) -> bool {
    false
}

#[cfg(feature = "planted-faults")]
pub use switchboard::{is_planted, plant};

#[cfg(feature = "planted-faults")]
mod switchboard {
    use std::cell::RefCell;
    use std::sync::LazyLock;

    use super::Fault;

    /// For a whole process: `BERTH_PLANTED=BadPlan,HoldsWithoutGpus`.
    static IN_PROCESS: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("BERTH_PLANTED").ok());

    thread_local! {
        static IN_THREAD: RefCell<Vec<Fault>> = RefCell::default();
    }

    /// Replaces the faults that are planted for this thread alone.
    pub fn plant(faults: &[Fault]) {
        IN_THREAD.set(faults.to_vec());
    }

    pub fn is_planted(fault: Fault) -> bool {
        IN_THREAD.with_borrow(|planted| planted.contains(&fault))
            || IN_PROCESS.as_ref().is_some_and(|names| names.split(',').any(|name| name == format!("{fault:?}")))
    }
}
