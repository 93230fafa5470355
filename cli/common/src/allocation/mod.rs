//! Reads and describes an allocation as the API returns it.

mod describe;
mod minimum;
mod state;

pub use self::describe::{id, node_list, progress, situation, task_name, title};
pub use self::minimum::Asked;
pub use self::state::{could_never_run, has_ended, is_waiting, of};
