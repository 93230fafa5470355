//! What goes into the leader, and what comes back.

use berth_planner::SchedulerError;
use berth_proto::v1;

use super::agents::AgentCommand;
use super::users::{Outcome, UserCommand};

/// Commands are boxed, since a batch of submissions keeps a thousand of them waiting in futures.
pub enum Command {
    User(Box<UserCommand>),
    Agent(Box<AgentCommand>),
}

impl From<UserCommand> for Command {
    fn from(command: UserCommand) -> Self {
        Self::User(Box::new(command))
    }
}

impl From<AgentCommand> for Command {
    fn from(command: AgentCommand) -> Self {
        Self::Agent(Box::new(command))
    }
}

/// `T` is the driver's address for the reply. The leader only hands it back.
pub struct Request<T> {
    pub command: Command,
    /// The operator's action that this command carries out. It is recorded in the command's first entry, so the record
    /// exists if and only if the change does.
    pub action: Option<Box<v1::Action>>,
    pub reply_to: T,
}

pub struct Reply<T> {
    pub reply_to: T,
    pub result: Result<Outcome, SchedulerError>,
    /// The command made no entry, so no commit has shown that this controller still led when it decided. The driver
    /// must confirm that with a quorum before it passes the result on.
    pub needs_leadership_check: bool,
}
