//! The pure part of a session. A driver gives a [`Session`] one input at a time, and follows each [`Step`] that it
//! returns until it has sent a reply.

mod attempt_id;
mod node_query;
mod orders;
mod recovery;
mod reports;
mod resumed_gpus;
mod session;

pub(crate) use attempt_id::attempt_id;
pub use node_query::{NodeQuery, NodeState};
pub use orders::Assignments;
pub use reports::{parse_attempts, parse_inventory};
pub use session::{LeaderStatus, RecordLookup, Session, SessionError, Step};
