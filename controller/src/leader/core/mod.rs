//! The pure part of the leader. A driver makes one [`Leader`] and one [`CommitQueue`] for each Raft term that it leads.
//!
//! 1. It gives each [`Request`] to [`Leader::enqueue`], and calls [`Leader::take_turn`].
//! 2. It passes each [`CommitItem`] of the turn to [`CommitQueue::push`], and does what that returns.
//! 3. It reports Raft's result for each proposal, in order, to [`CommitQueue::on_result`], and does likewise.
//!
//! The two are apart so that a commit can release its replies while the next turn is under way. When either fails, or
//! the term ends, the driver drops both. The replies that they still hold are then of unknown outcome.

mod agents;
mod command;
mod commit_queue;
mod moves;
mod turn;
mod user_lines;
mod users;

pub use agents::{AgentCommand, AgentNews, SessionEvent, SessionId};
pub use command::{Command, Reply, Request};
pub use commit_queue::{CommitAction, CommitError, CommitItem, CommitQueue, CommitResult};
pub use moves::{Followers, LinkId};
pub use turn::{Leader, MAX_COMMANDS_PER_TURN, TurnOutput};
pub use users::{DependencyResults, Outcome, UserCommand};
