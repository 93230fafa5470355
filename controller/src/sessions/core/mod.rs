//! The pure part of sessions.
//!
//! A controller has one [`Relay`], and a [`Session`] for each agent. Its driver gives each heartbeat to the session, and
//! the resulting [`Update`] to the relay. It carries the relay's batches to the leader and the replies back, and gives
//! each session that the relay wakes its [`Mail`]. After any input, a session's [`Step`] says whether to reply.
//!
//! At the leader, [`parse_news`] turns what a batch brings into commands.

mod attempt_id;
mod error;
mod intake;
mod leader_contact;
mod node_query;
mod orders;
mod recovery;
mod relay;
mod reports;
mod resumed_gpus;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use attempt_id::attempt_id;
pub use error::SessionError;
pub use intake::{LINK_QUIET_AFTER, LINK_TIMEOUT, Receipt, add_records, needs_records, parse_news, status};
pub use leader_contact::LeaderStatus;
pub use node_query::{NodeQuery, NodeState};
pub use orders::Assignments;
pub use relay::{Mail, Relay, Update};
pub use reports::{parse_attempts, parse_inventory};
pub use session::{Session, Step};

pub use crate::schema::peer::session_notice::Notice;
pub use crate::schema::peer::{RelayBatch, RelayReply, SessionNotice};
