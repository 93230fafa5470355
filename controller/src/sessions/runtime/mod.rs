//! Drives the sessions' core in a controller: a task for each agent, and one for each end of a link.

mod held;
mod leader_end;
mod task;
mod uplink;

pub use held::HeldSessions;
pub use leader_end::serve_link;
pub use task::spawn_session;
pub use uplink::keep_relaying;
