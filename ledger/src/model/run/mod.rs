//! An allocation while it runs: its attempt, its steps, and how it ended.

mod attempt;
mod outcome;
mod renewal;
mod step;
mod usage;

pub use attempt::Run;
pub use outcome::{EndState, Exit, Outcome};
pub use renewal::{GpuSwap, Renewal};
pub use step::{Step, StepShare};
pub use usage::Usage;
