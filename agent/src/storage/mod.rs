//! The agent's data folder.
//!
//! ```text
//! lock         held by the running agent
//! state.json   the format, the agent's identity, the version of its orders, the controllers it has learnt of
//! clock        the last ledger time that it was told, with the boot and the boot clock then
//! faults.json  the GPUs that have had a fatal event since the node booted
//! logins       the socket on which the agent hears of a user who logs in
//! jobs.sock    the socket from which a job gets its certificate
//! attempts/    a folder for each attempt that had a step, kept for a while after it has ended
//! results/     the last report of each attempt that has ended, for a ledger that is restored from a backup
//! scripts/     running batch scripts: the only part that a job's user can reach
//! locks/       a simulated node's GPU locks
//! ```

mod attempt_folder;
mod attempt_store;
mod data_folder;
mod instance;
mod launch_plan;
mod results;
mod retention;
pub mod spool;

pub use attempt_folder::{AttemptFolder, OutputSource};
pub use attempt_store::AttemptStore;
pub use data_folder::{AgentState, DataFolder, is_running, known_controllers, logins_socket};
pub use launch_plan::{LaunchPlan, NamedGpu};
pub use retention::DEFAULT_RETENTION;
