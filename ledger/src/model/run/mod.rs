//! An allocation while it runs: its attempt, its steps, and how it ended.

mod attempt;
mod outcome;
mod releases;
mod renewal;
mod step;
mod usage;

pub use attempt::Run;
pub use outcome::{EndState, Exit, Outcome};
pub use releases::Releases;
pub use renewal::{GpuSwap, Renewal, Renewals};
pub use step::{Step, StepShare};
pub use usage::Usage;
