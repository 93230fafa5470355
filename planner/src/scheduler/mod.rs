//! Makes the leader's decisions: requests, reports and the passing of time go in, and ledger entries come out.
//!
//! `facade` has [`Scheduler`], which owns the parts below and hands each call the ones that it needs. To follow a new
//! request, read `requests/submit.rs`.
//!
//! | Part | What it owns |
//! |---|---|
//! | `view` | The committed ledger plus this leader's pending entries, and the indexes and to-do lists that follow from it |
//! | `queue` | The queued requests, in fair-share order. The view keeps it up to date |
//! | `sessions` | Agents' sessions, their reports, and the timers that measure a node's silence |
//! | `timekeeping` | Ledger time |
//! | `backfill` | The pass that moves bookings earlier and serves the queue |
//! | `preemption` | The pass that lets preempted jobs run on after all |
//! | `recovery` | The progress of reconciling nodes after a restore |
//! | `retention` | When old keys and history are next pruned |
//!
//! The other modules keep no state of their own:
//!
//! | Module | What it decides |
//! |---|---|
//! | `requests`, `admin` | What users and operators ask for. `idempotency` makes each write take effect once |
//! | `liveness` | When a node is up, silent or lost |
//! | `windows`, `launches`, `reservations`, `waiting` | What happens when a start, an end or a timeout comes |
//! | `repair` | Where a booking goes when it cannot stay as it is |
//! | `lifecycle` | The steps that all of these share: book, start, stop, release and retry |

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
