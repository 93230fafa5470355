//! What the checks remember of a run.

mod attempts;
mod clock;
mod milestones;
mod requests;

pub use attempts::{Attempt, Key, NodeHistory, attempt_of, key_of};
pub use clock::TimeHistory;
pub use milestones::{Milestones, Reached};
pub use requests::{AtBackup, PromisedWindow, Restores, Writes};
