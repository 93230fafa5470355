//! Reads and describes an allocation as the API returns it.

mod describe;
mod minimum;
mod state;

pub use self::describe::{describe_state, display_id, node_list, status_sentence, task_name, title};
pub use self::minimum::MinimumSize;
pub use self::state::{could_never_run, has_ended, is_waiting, job_options};
