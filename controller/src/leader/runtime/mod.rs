//! Drives the leader's core in a controller: with real clocks, on a thread of its own, and against openraft.

mod commit_loop;
mod handle;
mod rejection;
mod scheduler_loop;
mod session_links;
mod stop_reason;
mod term;

pub use handle::{AgentReply, Leadership, Leaderships};
pub use rejection::rejection_status;
pub use session_links::LinkEvent;
pub use term::keep_leading;
