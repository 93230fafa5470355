//! Makes the leader's decisions: requests, reports and the passing of time go in, and ledger entries come out.
//!
//! `facade` has [`Scheduler`], which owns the parts below and hands each call the ones that it needs. To follow a new
//! request, read `requests/submit.rs`.
//!
//! | Part | What it owns |
//! |---|---|
//! | `view` | The committed ledger plus this leader's pending entries, and the indexes and to-do lists that follow from it |
//! | `queue` | The queued requests, in fair-share order, and in a `sieve` by what they need. The view keeps it up to date |
//! | `sessions` | Agents' sessions, their reports, and the timers that measure a node's silence |
//! | `timekeeping` | Ledger time |
//! | `tick` | The stages of the scheduler's own work, which share the `budget` of a turn |
//!
//! A stage keeps only its place, often as a `sweep`, so that it can go on in the next turn:
//!
//! | Stage | What it decides |
//! |---|---|
//! | `recovery` | What the nodes know after a restore |
//! | `liveness` | When a node is up, silent or lost |
//! | `repair` | Where a booking goes when it cannot stay as it is |
//! | `windows`, `launches`, `reservations`, `waiting` | What happens when a start, an end or a timeout comes |
//! | `retention` | When old keys and history are pruned |
//! | `preemption` | Which preempted jobs run on after all |
//! | `backfill` | Which bookings move earlier, and which queued requests are served |
//!
//! `requests` and `admin` have what users and operators ask for, and `idempotency` makes each write take effect once.
//! `lifecycle` has the steps that all of these share: book, start, stop, release and retry.

mod admin;
mod backfill;
mod budget;
mod facade;
mod idempotency;
mod launches;
mod lifecycle;
mod liveness;
mod node_condition;
mod preemption;
mod queue;
mod recovery;
mod repair;
mod requests;
mod reservations;
mod retention;
mod sessions;
mod sieve;
mod sweep;
mod tick;
pub(crate) mod timekeeping;
mod view;
mod waiting;
mod windows;

pub use admin::{NodeOperation, Progress, Task};
pub use budget::TURN_BUDGET;
pub use facade::Scheduler;
pub use idempotency::{WriteContext, WriteResult};
pub use requests::{NewEnd, RequeueInput};
pub use sessions::{Absence, AttemptReport, Ending, EndingCause, ExitReport, Inventory, LivenessTimeouts, RunRecord};
pub use timekeeping::{CLOCK_TOLERANCE, ClockReading, ClockSample, MajorityUtc};
